"""The signal that tells one job's threads and child processes to end."""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

# Work outside any job, such as a fleet worker's one batch at a time, shares the default.
_signal = ContextVar("stop_signal", default=threading.Event())  # noqa: B039


class Stopped(BaseException):
    """The user or the service wants this work to end now."""


class _CurrentSignal:
    """The `threading.Event` of the job that the calling thread works for."""

    def set(self) -> None:
        _signal.get().set()

    def clear(self) -> None:
        _signal.get().clear()

    def is_set(self) -> bool:
        return _signal.get().is_set()

    def wait(self, seconds: float) -> bool:
        return _signal.get().wait(seconds)


stopping = _CurrentSignal()


@contextmanager
def stopped_by(signal: threading.Event) -> Generator[None]:
    """Makes `signal` the one that `stopping` stands for, in this thread and its `thread_pool`s."""
    token = _signal.set(signal)
    try:
        yield
    finally:
        _signal.reset(token)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Returns a pool whose threads stop with the caller's job. Those of a plain pool would not."""
    return ThreadPoolExecutor(threads, initializer=_signal.set, initargs=(_signal.get(),))
