"""A file lock that makes all processes on a machine take turns at compiling and timing."""

from collections.abc import Generator
from contextlib import contextmanager

from filelock import BaseFileLock, FileLock, Timeout

from .settings import Settings
from .stopping import Stopped, stopping


@contextmanager
def machine_lock() -> Generator[None]:
    path = Settings().lock
    machine, next_in_line = (FileLock(f"{path}{end}", mode=0o666) for end in ("", ".next"))
    # Whoever waits holds `next_in_line`, so a long job cannot take the machine twice in a row.
    _acquire(next_in_line)
    try:
        _acquire(machine)
    finally:
        next_in_line.release()
    try:
        yield
    finally:
        machine.release()


def _acquire(lock: BaseFileLock) -> None:
    while not stopping.is_set():
        try:
            lock.acquire(timeout=0.2, poll_interval=0.01)
        except Timeout:
            continue
        return
    raise Stopped
