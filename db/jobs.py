"""Jobs, and the lease by which one process at a time holds each."""

import time
import uuid
from collections.abc import Collection
from typing import Any

from sqlalchemy import delete, func, select, update

from ..models.job import Progress, Report, State
from .database import Database, touched
from .tables import Batch, Job, Upload

_OPEN = Job.state.in_(("queued", "running"))


class Jobs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def submit(self, key: str, **values: Any) -> Job:
        """Returns the open job with this key, which is created if there is none."""
        while True:
            self._db.change(self._db.insert_new(Job, id=uuid.uuid4().hex, open_key=key, **values))
            if job := self.open_with(key):
                return job

    def get(self, job: str) -> Job | None:
        return self._db.get(Job, job)

    def get_many(self, jobs: Collection[str]) -> list[Job]:
        return self._db.all(select(Job).where(Job.id.in_(jobs)))

    def open_with(self, key: str) -> Job | None:
        return self._db.first(select(Job).where(Job.open_key == key))

    def open_for_service(self) -> list[Job]:
        return self._db.all(select(Job).where(_OPEN, Job.for_service).order_by(Job.created))

    def open_count(self) -> int:
        return self._db.count(select(Job.id).where(_OPEN, Job.for_service))

    def counts(self) -> dict[State, int]:
        with self._db.transaction() as session:
            rows = session.execute(select(Job.state, func.count()).group_by(Job.state))
            return {row[0]: row[1] for row in rows}

    def add_upload(self, upload: Upload) -> None:
        values = {"name": upload.name, "size": upload.size}
        self._db.change(self._db.insert_new(Upload, id=upload.id, **values))

    def note(self, job: Job, progress: Progress) -> None:
        """Stores the progress of a job that no process holds, such as what it waits for."""
        if job.progress != progress.to_json():
            self._db.change(update(Job).where(Job.id == job.id).values(progress=progress.to_json()))

    def latest_done(self, subject: str) -> Job | None:
        """The latest finished job on this model and platform."""
        query = select(Job).where(Job.subject == subject, Job.state == "done")
        return self._db.first(query.order_by(Job.created.desc()))

    def done_on_models(self, platform_key: str, most: int) -> list[Job]:
        """The latest finished jobs on any model for this platform, the newest first."""
        here = (Job.is_model, Job.platform_key == platform_key, Job.state == "done")
        return self._db.all(select(Job).where(*here).order_by(Job.created.desc()).limit(most))

    def take(self, job: Job, holder: str) -> bool:
        """Takes the lease, unless it has changed hands or been renewed since `job` was read."""
        unchanged = (Job.id == job.id, _OPEN, Job.heartbeat == job.heartbeat)
        taken = {"state": "running", "holder": holder, "heartbeat": time.time()}
        return self._db.change(update(Job).where(*unchanged).values(taken))

    def renew(self, job: str, holder: str, **values: Any) -> bool:
        """Extends the lease. Returns False if the job was cancelled, or another process has it."""
        held = update(Job).where(Job.id == job, Job.holder == holder, Job.state == "running")
        return self._db.change(held.values(heartbeat=time.time(), **values))

    def count_crash(self, job: str) -> None:
        self._db.change(update(Job).where(Job.id == job, _OPEN).values(crashes=Job.crashes + 1))

    def end(
        self,
        job: str,
        state: State,
        *,
        holder: str | None = None,
        report: Report | None = None,
        error: str | None = None,
    ) -> bool:
        """Ends a job. Returns False if it had ended already, or `holder` no longer holds it."""
        values: dict[str, Any] = {"state": state, "open_key": None, "error": error}
        if report:
            speedup = report.timing.speedup if report.timing else None
            values |= {"report": report.to_json(), "speedup": speedup, "draft": None}
        held = [Job.holder == holder] if holder else []
        with self._db.transaction() as session:
            ended = touched(session, update(Job).where(Job.id == job, _OPEN, *held).values(values))
            if ended:
                session.execute(delete(Batch).where(Batch.job_id == job))
            return ended

    def keep_partial(self, job: str, report: Report) -> None:
        """Stores the best result so far as the report of a cancelled job."""
        cancelled = update(Job).where(Job.id == job, Job.state == "cancelled")
        self._db.change(cancelled.values(report=report.to_json(), draft=None))
