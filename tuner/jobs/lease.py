"""Holding a job: a heartbeat that also saves its progress and hears a cancel."""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import Self

import psutil
from sqlalchemy.exc import DBAPIError

from ...db.store import Store
from ...db.tables import Job
from ...models.job import Listener, Progress
from ...models.values import Json
from ..system.children import Stopped, stopping
from ..system.settings import Settings

_BEAT_S = 0.5


def is_free(job: Job) -> bool:
    """Whether nobody holds it, or its holder has died."""
    host, _, pid = (job.holder or "").rpartition(":")
    silent = time.time() - job.heartbeat > Settings().missed_heartbeats_s
    return (
        job.holder is None or silent or (host == socket.gethostname() and not _is_alive(int(pid)))
    )


def _is_alive(pid: int) -> bool:
    try:
        return pid != os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Lease:
    def __init__(self, store: Store, job: Job, listener: Listener, head_start_s: float = 0):
        """`head_start_s` is what the command used before it got here."""
        self.store, self.job, self._listener = store, job, listener
        self.holder = f"{socket.gethostname()}:{os.getpid()}"
        self._start = time.monotonic() - job.spent_s - head_start_s
        self._progress = Progress()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def take(self) -> bool:
        return is_free(self.job) and self.store.jobs.take(self.job, self.holder)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        stopping.clear()

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._start

    def seconds_left(self) -> float:
        return (self.job.budget_s or float("inf")) - self.spent_s

    def report(self, progress: Progress) -> None:
        self._progress = progress

    def save_plan(self, plan: Json) -> None:
        if not self.store.jobs.renew(self.job.id, self.holder, plan=plan):
            raise Stopped

    def _beat(self) -> None:
        while not self._ended.is_set():
            if self._progress.waiting_for:
                self._start += _BEAT_S  # Waiting for a worker uses none of the budget.
            self._listener(
                self._progress, max(self.seconds_left(), 0) if self.job.budget_s else None
            )
            values = {"spent_s": self.spent_s, "progress": self._progress.to_json()}
            # The job itself finds out if the database stays away.
            with suppress(DBAPIError):
                if not self.store.jobs.renew(self.job.id, self.holder, **values):
                    stopping.set()
            self._ended.wait(_BEAT_S)
