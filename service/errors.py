"""Every failure of a request, in one JSON form or as a page."""

import errno
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from ..models.errors import BadInput, TiletuneError
from ..models.wire import ErrorBody, Problem
from ..tuner.jobs.request import QueueFull
from .dashboard.rendering import page, wants_page

HANDLED = (
    BadInput,
    TiletuneError,
    HTTPException,
    RequestValidationError,
    OSError,
    OperationalError,
)
RETRY_AFTER_S = {429: 30, 503: 5}
_CAUSES: dict[int | str, str] = {
    "4XX": "The request is at fault.",
    422: "A field is wrong, or over its limit.",
    "5XX": "The database is away, or the disk is full.",
}
# Spelled out, because errors are JSON also on routes whose answers are not.
_AS_JSON = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorBody, "description": cause, "content": _AS_JSON}
    for status, cause in _CAUSES.items()
}


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(status, message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        self.field = field


def error_response(request: Request, error: Exception) -> Response:
    status, problem = _describe(error)
    headers: Mapping[str, str] | None = getattr(error, "headers", None)
    if status in RETRY_AFTER_S:
        headers = {"Retry-After": str(RETRY_AFTER_S[status])}
    if wants_page(request):
        template = "sign_in.html" if status == 401 else "error.html"
        shown = page(request, template, status, problem=problem, destination=_address(request))
        shown.headers.update(headers or {})
        return shown
    return Response(ErrorBody(error=problem).model_dump_json(), status, headers, "application/json")


def _address(request: Request) -> str:
    """The page to return to after signing in."""
    path, query = request.scope["path"], request.scope["query_string"].decode(errors="replace")
    return quote(path) + f"?{query}" * bool(query) if request.method == "GET" else "/"


def _describe(error: BaseException) -> tuple[int, Problem]:
    match error:
        case HTTPException(__cause__=OSError() as cause):
            return _describe(cause)  # An upload that could not be spooled.
        case HTTPException():
            field = getattr(error, "field", None)
            return error.status_code, Problem(message=error.detail, field=field)
        case RequestValidationError():
            return 422, _first_problem(error)
        case BadInput():
            return 422, Problem(message=_printable(str(error)), field=error.field)
        case QueueFull():
            return 429, Problem(message=str(error))
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return 507, Problem(message="the service's disk is full")
        case OperationalError() if "full" in str(error.orig) or "No space" in str(error.orig):
            return 507, Problem(message="the database's disk is full")
        case OperationalError():
            return 503, Problem(message="the database is not available; try again")
        case _:
            return 500, Problem(message=str(error))


def _first_problem(error: RequestValidationError) -> Problem:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return Problem(message=f"the body is not valid JSON: {first['ctx']['error']}", field="body")
    # Pydantic also lists the member of a union that it tried, in brackets.
    parts = [str(part) for part in first["loc"][1:] if "[" not in str(part)]
    field = _printable(".".join(parts)) or "body"
    message = _printable(first["msg"].removeprefix("Value error, "))
    if isinstance(first.get("input"), bytes):
        message = "send JSON, with the header Content-Type: application/json"
    return Problem(message=f"{field}: {message}", field=field)


def _printable(text: str) -> str:
    """Replaces half surrogate pairs, which JSON may hold and UTF-8 cannot."""
    return text.encode(errors="replace").decode()
