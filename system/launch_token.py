"""The token that a service with no sandbox makes as it starts, and wants with every model.

It lies in a file that only its user can read, so that user's own commands need not be told it.
"""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from .files import replacing
from .settings import Settings


@contextmanager
def published(token: str, host: str, port: int) -> Generator[None]:
    path = _path(host, port)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(token)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def find(host: str, port: int | None) -> str | None:
    """Returns the token of this user's service at that address, if there is one."""
    try:
        return _path(host, port).read_text()
    except (OSError, ValueError):
        return None


def _path(host: str, port: int | None) -> Path:
    address = "127.0.0.1" if host == "localhost" else host
    return Settings().data / "serving" / f"{address}-{port}.token"
