"""Checks the host, origin, token and size of every request, before any route sees it."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from fastapi import Request
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..db.tokens import Tokens
from .errors import Refusal, error_response
from .limits import ServiceLimits

COOKIE = "tiletune"
_PUBLIC = ("/healthz", "/static", "/docs", "/openapi.json", "/sign-in", "/sign-out")
_UPLOADS = ("/v1/models", "/jobs", "/jobs/model")
_QUERIES, _FOR_WORKERS = "/v1/tiles/", "/v1/batches/"


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" or (address is not None and address.is_loopback)


def require_write(request: Request, field: str | None = None) -> None:
    if request.state.access != "write":
        raise Refusal(403, "this token is read-only", field)


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        limits: ServiceLimits,
        names: Collection[str],
        public: bool,
    ) -> None:
        """`public` says that the service listens beyond loopback."""
        self._app, self._tokens, self._limits, self._public = app, tokens, limits, public
        self._names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            self._check_host(request)
            self._check_origin(request)
            self._check_access(request)
            receive = self._limited(request, receive)
        except (Refusal, OperationalError) as error:
            return await error_response(request, error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_host(self, request: Request) -> None:
        """Refuses unknown host names, because any web page can point a name of its own at us."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in self._names or (self._public and _address(host))):
            raise Refusal(403, f"the service is not known as {host!r}; see --allow-host", "Host")

    def _check_origin(self, request: Request) -> None:
        """Refuses other origins, and a post by cookie with none: browsers always state it."""
        origin, host = request.headers.get("origin"), request.headers.get("host")
        posted_by_cookie = request.method != "GET" and COOKIE in request.cookies
        if (origin or posted_by_cookie) and origin not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "requests from other sites are refused", "Origin")

    def _check_access(self, request: Request) -> None:
        path: str = request.scope["path"]
        if path.startswith(_PUBLIC):
            return
        kind, _, bearer = request.headers.get("authorization", "").partition(" ")
        secret = bearer.strip() if kind.lower() == "bearer" else request.cookies.get(COOKIE)
        request.state.secret = secret
        request.state.access = self._tokens.access(secret)
        if request.state.access == "none":
            message = "the token is unknown or revoked" if secret else "this service needs a token"
            raise Refusal(401, message, "Authorization")
        reads = request.method in ("GET", "HEAD") or path.startswith(_QUERIES)
        if not reads or path.startswith(_FOR_WORKERS):
            require_write(request, "Authorization")

    def _limited(self, request: Request, receive: Receive) -> Receive:
        is_upload = request.scope["path"] in _UPLOADS
        limit = self._limits.max_upload_bytes if is_upload else self._limits.max_body_bytes
        received = 0

        def check(size: int) -> None:
            if size > limit:
                raise Refusal(413, f"the body is over the limit of {limit} bytes", "body")

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        check(int(request.headers.get("content-length", 0)))
        return counting


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
