"""Refuses a system on which tiletune cannot work, before anything else goes wrong there."""

import sys

from ..models.errors import TiletuneError


def require_posix() -> None:
    """Every compile and timing is a child process, under a POSIX shell and in a process group."""
    if sys.platform == "win32":
        raise TiletuneError("tiletune needs Linux or macOS; on Windows, run it under WSL 2")
