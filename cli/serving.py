"""`serve`, `worker`, `workers` and `token`."""

import socket
from typing import Annotated

import typer

from ..models.errors import BadInput, TiletuneError, missing_extra
from .options import Checkout, Db, open_store, option

token = typer.Typer(help="Manage the service's access tokens.", no_args_is_help=True)

TokenName = Annotated[str, typer.Argument(help="Whose it is.")]
NoSandbox = Annotated[
    bool, option("--no-sandbox", "Compile and run uploads with all the rights of this process.")
]


def serve(
    port: Annotated[int, option("--port", "0 picks a free one.", min=0, max=65535)] = 8000,
    host: Annotated[str, option("--host", "Any but loopback needs a token.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, option("--allow-host", "Another name by which clients call the service.")
    ] = None,
    broker: Annotated[
        str | None, option("--broker", "Send work to the fleet at this Redis.", metavar="URL")
    ] = None,
    no_sandbox: NoSandbox = False,
    db: Db = None,
) -> None:
    """Run the HTTP API and the dashboard."""
    from ..service.server import serve

    serve(open_store(db), host, port, allow_host or (), broker, not no_sandbox)


def worker(
    broker: Annotated[str, option("--broker", "The fleet's Redis.", metavar="URL")],
    server: Annotated[str, option("--server", "The tiletune service.", metavar="URL")],
    target: Annotated[str, option("--target", "What this machine measures.")] = "cpu",
    device: Annotated[str | None, option("--device", "By default, this machine's.")] = None,
    quidditch: Checkout = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Join a fleet, and measure for it."""
    from ..tuner.api import Tuner

    try:
        from ..service.fleet.worker import FleetWorker
    except ModuleNotFoundError:
        raise missing_extra("A worker", "fleet") from None
    tuner = Tuner(target, device, quidditch=quidditch)
    tuner.target.require_timing()
    FleetWorker(tuner.target, tuner.options, broker, server, not no_sandbox).run()


def workers(
    server: Annotated[str, option("--server", "The tiletune service.", metavar="URL")],
    here: Annotated[
        bool, typer.Option("--here", help="Fail unless one runs on this host.")
    ] = False,
) -> None:
    """List a fleet's living workers."""
    from ..tuner.client import Client
    from .printing import print_table

    found = Client(server).workers()
    print_table(["worker", "platform", "source"], ([w.name, w.platform, w.source] for w in found))
    if here and not any(w.name.startswith(f"{socket.gethostname()}:") for w in found):
        raise TiletuneError("the service has not heard from a worker on this host")


@token.command()
def create(
    name: TokenName,
    read_only: Annotated[bool, typer.Option("--read-only", help="It may not start jobs.")] = False,
    secret: Annotated[
        str | None, option("--secret", "Use this one, of 32 characters or more.")
    ] = None,
    db: Db = None,
) -> None:
    """Make a token and print it, once. From then on, every request needs one."""
    if secret is not None and len(secret) < 32:
        raise BadInput("a secret needs 32 characters or more")
    made = open_store(db).tokens.create(name, not read_only, secret)
    print(f"{name} has the secret that you gave" if secret else made)


@token.command()
def revoke(name: TokenName, db: Db = None) -> None:
    """End a token's access at once."""
    open_store(db).tokens.revoke(name)


@token.command("list")
def list_tokens(db: Db = None) -> None:
    """Show the tokens' names and rights."""
    from .printing import print_table

    rights = {True: "read-write", False: "read-only"}
    tokens = open_store(db).tokens.all()
    rows = ([t.name, "revoked" if t.revoked else rights[t.can_write]] for t in tokens)
    print_table(["name", "rights"], rows)
