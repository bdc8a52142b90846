"""The sign-in. Its cookie holds the token itself, so revoking the token ends it at once."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from ..errors import Refusal
from ..guard import COOKIE
from ..state import Serving

router = APIRouter()


@router.post("/sign-in")
def sign_in(request: Request, service: Serving, token: Annotated[str, Form()] = "") -> Response:
    if service.store.tokens.access(token.strip()) == "none":
        raise Refusal(401, "the token is unknown or revoked", "token")
    response = RedirectResponse("/", 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, token.strip(), httponly=True, samesite="strict", secure=secure)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response
