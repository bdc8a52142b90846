"""The sign-in. Its cookie holds the token itself, so revoking the token ends it at once."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from ...models.wire import Problem
from ..guard import COOKIE
from ..state import Serving
from .rendering import page

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, service: Serving, token: str = "") -> Response:
    """With `token`, this is the link that a service with no sandbox prints."""
    if token and service.wants_launch_token():
        return sign_in(request, service, token)
    if not service.store.tokens.all() and service.is_sandboxed:
        return RedirectResponse("/", 303)  # There is nothing to sign in to.
    problem = Problem(message="this service needs a token")
    return page(request, "sign_in.html", problem=problem, destination="/")


@router.post("/sign-in")
def sign_in(
    request: Request,
    service: Serving,
    token: Annotated[str, Form()] = "",
    destination: Annotated[str, Form()] = "/",
) -> Response:
    """Goes on to the page that was asked for, if that is one of this service's."""
    destination = destination if re.fullmatch(r"/[a-z?][!-~]*", destination) else "/"
    token = token.strip()
    is_stale = service.wants_launch_token() and not service.is_launch_token(token)
    if is_stale or service.store.tokens.access(token) == "none":
        problem = Problem(message="the token is unknown or revoked")
        return page(request, "sign_in.html", 401, problem=problem, destination=destination)
    response = RedirectResponse(destination, 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, token, httponly=True, samesite="strict", secure=secure)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response
