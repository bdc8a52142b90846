"""Holding a job: a heartbeat that also saves its progress and hears a cancel."""

import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

import psutil
from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError

from ...db.store import Store
from ...db.tables import Job
from ...models.job import Listener, Progress, Report
from ...models.values import Json
from ...system.settings import Settings
from ...system.stopping import Stopped, stopped_by

_BEAT_S = 0.5


def is_free(job: Job) -> bool:
    """Returns whether nobody holds the job, or its holder has died."""
    host, _, pid = (job.holder or "").rpartition(":")
    silent = time.time() - job.heartbeat > Settings().missed_heartbeats_s
    return (
        job.holder is None or silent or (host == socket.gethostname() and not _is_alive(int(pid)))
    )


def release_abandoned(store: Store) -> None:
    """Marks the jobs of killed commands as queued again. The same command still resumes them."""
    others = (Job.for_service.is_(False), Job.holder != _this_process())
    running = select(Job).where(Job.state == "running", *others)
    for job in filter(is_free, store.database.all(running)):
        unchanged = (Job.id == job.id, Job.state == "running", Job.heartbeat == job.heartbeat)
        store.database.change(update(Job).where(*unchanged).values(state="queued", holder=None))


def _this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _is_alive(pid: int) -> bool:
    try:
        return pid != os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Lease:
    """One process's hold on a job. Inside `with`, `stopping` is this job's signal alone."""

    def __init__(self, store: Store, job: Job, listener: Listener, head_start_s: float = 0):
        """`head_start_s` is what the command used before it got here."""
        self.store, self.job, self._listener = store, job, listener
        self.holder = _this_process()
        self._start = time.monotonic() - job.spent_s - head_start_s
        self._progress = Progress()
        self.draft = Report.model_validate(job.draft) if job.draft else None
        self._ended, self._stop, self._scope = threading.Event(), threading.Event(), ExitStack()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def take(self) -> bool:
        return is_free(self.job) and self.store.jobs.take(self.job, self.holder)

    def __enter__(self) -> Self:
        self._scope.enter_context(stopped_by(self._stop))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._scope.close()

    @property
    def budget_s(self) -> float:
        return self.job.budget_s or float("inf")

    @property
    def plan(self) -> Json | None:
        return self.job.plan

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._start

    def seconds_left(self) -> float:
        return self.budget_s - self.spent_s

    def report(self, progress: Progress) -> None:
        self._progress = progress

    def warn(self, message: str) -> None:
        self._listener(self._progress.model_copy(update={"warning": message}), None)

    def save_plan(self, plan: Json) -> None:
        if not self.store.jobs.renew(self.job.id, self.holder, plan=plan):
            raise Stopped

    def save_draft(self, draft: Report) -> None:
        self.draft = draft
        if not self.store.jobs.renew(self.job.id, self.holder, draft=draft.to_json()):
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
                    self._stop.set()
            self._ended.wait(_BEAT_S)
