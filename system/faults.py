"""Faults of the machine, which say nothing about the scheme or dispatch that met them."""

import errno
import os
import shutil
import signal
import tempfile
from collections.abc import Iterable
from pathlib import Path

# A program that cannot write may crash with no message, and it frees its own drafts as it ends.
_LEAST_FREE_BYTES = 8 * 2**20
_NO_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_NO_MEMORY = (os.strerror(errno.ENOMEM), "MemoryError")


class MachineFault(OSError):
    """The disk is full, memory ran out, or something killed a child. No result may be stored."""


def names_machine_fault(text: str) -> bool:
    """Returns whether a failure's message blames the disk, the memory or a kill."""
    return any(sign in text for sign in (*_NO_SPACE, *_NO_MEMORY, signal.SIGKILL.name))


def raise_machine_fault(program: str, code: int, output: str, folders: Iterable[Path]) -> None:
    """Raises MachineFault if that is why a child failed. `folders` are those that it wrote to."""
    free = {f: shutil.disk_usage(f).free for f in (*folders, Path(tempfile.gettempdir()))}
    fullest = min(free, key=lambda folder: free[folder])
    if free[fullest] < _LEAST_FREE_BYTES or any(sign in output for sign in _NO_SPACE):
        raise MachineFault(f"{fullest}: {_NO_SPACE[0]}")
    if any(sign in output for sign in _NO_MEMORY):
        raise MachineFault(f"this machine has too little free memory for {program}")
    if code == -signal.SIGKILL:
        raise MachineFault(f"{program} was killed from outside, perhaps for lack of memory")
