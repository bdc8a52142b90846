"""Keeps the sessions' background work from harming the application when it forks or exits."""

import atexit
import fcntl
import os
import subprocess
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

from .cache import cache_folder, make_folder

_POLL_S = 0.1
_EXIT_S = 5


class _Exclusive:
    """Held while a model is loaded or timed, and while descriptors change hands.

    A fork and the exit wait for it, so neither meets a thread of ours inside a library.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


exclusive = _Exclusive()
exiting = threading.Event()
children: dict[subprocess.Popen[bytes], int] = {}
"""Each supervisor with our end of its lifeline, a pipe that it watches for our end."""
_private: set[int] = set()


def keep_private(descriptor: int) -> int:
    """A forked child closes it, or it would hold our locks and lifelines. Needs `exclusive`."""
    _private.add(descriptor)
    return descriptor


def close_private(descriptor: int) -> None:
    with exclusive:
        if descriptor in _private:
            _private.remove(descriptor)
            os.close(descriptor)


@contextmanager
def cache_lock(name: str, give_up: Callable[[], bool]) -> Generator[int | None]:
    """Takes turns with all who share the cache. Gives the lock's descriptor, or None."""
    make_folder(cache_folder())
    with exclusive:
        descriptor = keep_private(
            os.open(cache_folder() / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o666)
        )
    try:
        while not (taken := _try_lock(descriptor)) and not give_up():
            time.sleep(_POLL_S)
        yield descriptor if taken else None
    finally:
        close_private(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _after_fork() -> None:
    exclusive.lock = threading.RLock()
    children.clear()
    while _private:
        os.close(_private.pop())


@atexit.register
def _end_children() -> None:  # pyright: ignore[reportUnusedFunction]
    exiting.set()
    with exclusive:
        running = dict(children)
    for child, lifeline in running.items():
        close_private(lifeline)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_S)


os.register_at_fork(
    before=exclusive.__enter__, after_in_parent=exclusive.__exit__, after_in_child=_after_fork
)
