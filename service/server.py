"""`tiletune serve`."""

import gc
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec

import uvicorn

from ..db.store import Store
from ..models.errors import BadInput, TiletuneError, missing_extra
from ..models.wire import Addressed
from ..system import launch_token, sandbox
from .app import create_app
from .guard import is_loopback
from .state import Service


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.streams.close()
        await super().shutdown(sockets)


def serve(
    store: Store, host: str, port: int, names: Sequence[str], broker: str | None, use_sandbox: bool
) -> None:
    public = not is_loopback(host)
    if public and not store.tokens.all():
        raise BadInput(
            f"the service compiles and runs what it is sent, so listening on {host} needs a "
            "token: run `tiletune token create NAME` first"
        )
    if broker:
        if find_spec("celery") is None:
            raise missing_extra("A fleet", "fleet")
        from .fleet.broker import require_redis_url

        require_redis_url(broker)
    service = Service(store, broker, public=public, use_sandbox=use_sandbox)
    if service.needs_sandbox and (why := sandbox.obstacle()):
        print(f"tiletune: uploads are refused, for want of a sandbox: {why}", file=sys.stderr)
    service.advisors.get(service.platform(Addressed()), "auto")  # So the first query is quick too.
    app = create_app(service, [*names, host, socket.gethostname()] if public else names, public)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    with _listen(host, port) as listener, ExitStack() as stack:
        port = listener.getsockname()[1]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        print(f"tiletune: serving on {url}", file=sys.stderr)
        if service.wants_launch_token():
            stack.enter_context(launch_token.published(service.launch_token, host, port))
            why = sandbox.obstacle() if use_sandbox else "--no-sandbox"
            print(
                f"tiletune: models run with no sandbox ({why}), so sending one needs a token.\n"
                f"tiletune: sign in at {url}/sign-in?token={service.launch_token}",
                file=sys.stderr,
            )
        gc.freeze()  # Or each full collection walks all that was imported, and stalls a query.
        try:
            _Server(config, service).run([listener])
        finally:
            gc.unfreeze()  # Or IREE's bindings list what was frozen as leaks, on exit.


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise TiletuneError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
