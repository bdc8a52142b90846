"""Runs each open job in a process of its own. A restart finds them all in the database."""

import logging
import os
import subprocess
import sys
import threading
from collections import Counter
from typing import Self

from sqlalchemy.exc import DBAPIError

from ..db.store import Store
from ..db.tables import Job
from ..models.job import Progress
from ..models.platform import Platform
from ..system import children, sandbox
from ..tuner.jobs.lease import is_free
from ..tuner.measuring.disturbance import SERVICE_PID
from ..tuner.targets.registry import with_own_generator
from .fleet.roster import Roster

_LOOK_EVERY_S = 1.0
_MOST_CRASHES = 3
_SHORT_BUDGET_S, _SHORT_TRIALS = 120, 200
_log = logging.getLogger("uvicorn.error")


class Supervisor:
    def __init__(self, store: Store, slots: int, broker: str | None, use_sandbox: bool) -> None:
        self._use_sandbox = use_sandbox
        self._store, self._slots, self._broker = store, slots, broker
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._woken, self._ending = threading.Event(), False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Kills the jobs' processes. The jobs stay open, and go on at the next start."""
        self._ending = True
        self.wake()
        self._thread.join()
        for child in self._running.values():
            children.end(child)

    def wake(self) -> None:
        self._woken.set()

    def _watch(self) -> None:
        while not self._ending:
            self._woken.clear()
            try:
                self._reap()
                self._start_due()
            except (DBAPIError, OSError) as error:
                _log.warning("jobs have to wait: %s", getattr(error, "orig", error))
            self._woken.wait(_LOOK_EVERY_S)

    def _reap(self) -> None:
        for job, child in list(self._running.items()):
            if child.poll() is not None:
                children.end(self._running.pop(job))
                if child.returncode not in (os.EX_OK, os.EX_TEMPFAIL):
                    self._store.jobs.count_crash(job)

    def _start_due(self) -> None:
        """Starts open jobs while slots are free. They share the machine batch by batch."""
        jobs = self._store.jobs.open_for_service()
        busy = Counter(
            job.platform["target"]
            for job in jobs
            if job.id in self._running and not (job.progress or {}).get("waiting_for")
        )
        for job in (job for job in jobs if job.id not in self._running and is_free(job)):
            platform = with_own_generator(Platform.model_validate(job.platform))
            missing = Roster(self._store).waiting_for(platform) if self._broker else None
            if job.crashes >= _MOST_CRASHES:
                error = f"its process crashed {job.crashes} times; the service's log has the cause"
                self._store.jobs.end(job.id, "failed", error=error)
            elif missing:
                self._store.jobs.note(job, Progress(phase="waiting", waiting_for=missing))
            elif busy[platform.target] < self._slots * (2 if _is_short(job) else 1):
                busy[platform.target] += 1
                self._running[job.id] = self._spawn(job)

    def _spawn(self, job: Job) -> subprocess.Popen[bytes]:
        # Addresses hold passwords, so they stay off the command line.
        variables = {
            "TILETUNE_DB": self._store.database.engine.url.render_as_string(hide_password=False),
            "TILETUNE_BROKER": self._broker or "",
            SERVICE_PID: str(os.getpid()),
        }
        command = [sys.executable, "-P", "-m", f"{__package__}.job_process", job.id]
        if job.is_model and self._use_sandbox and not sandbox.obstacle():
            command.append("--sandbox")
        return children.spawn(command, env={**os.environ, **variables})


def _is_short(job: Job) -> bool:
    if job.budget_s:
        return job.budget_s <= _SHORT_BUDGET_S
    trials = job.request["effort"]["trials"] * len(job.request["dispatches"])
    return not job.is_model and trials <= _SHORT_TRIALS
