"""Streams of a job's status. All share one poll of the database, however many are open."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError

from ..db.store import Store
from ..db.tables import Job
from ..db.tokens import Rights
from ..models.job import ENDED
from ..models.wire import JobStatus
from ..tuner.jobs.lease import is_free

_POLL_S = 0.5
# Over all streams. Beyond it each is served less often, so that queries keep their share.
_MOST_EVENTS_A_SECOND = 150


def status_of(job: Job) -> JobStatus:
    return JobStatus.model_validate(job, from_attributes=True)


def is_stopping(store: Store, job: Job) -> bool:
    """Whether a cancelled job's process has yet to store the best that it found."""
    if job.state != "cancelled" or job.report is not None:
        return False
    # The process may have stored its report and exited since `job` was read.
    return not is_free(job) or (store.jobs.get(job.id) or job).report is not None


@dataclass(frozen=True)
class _Event:
    json: str
    is_last: bool


class EventStreams:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers = Counter[str]()
        self._latest: dict[str, _Event] = {}
        self._rights: Rights | None = None
        self._next_poll, self._closed = 0.0, False

    def close(self) -> None:
        """Ends every stream, because a server that shuts down waits for its open responses."""
        self._closed = True

    async def follow(self, job: Job, secret: str | None) -> AsyncIterator[str]:
        """Yields the status as JSON on each change, until the job ends or the token is revoked."""
        sent = status_of(job).model_dump_json()
        if job.state not in ENDED:
            yield sent
        elif not await run_in_threadpool(is_stopping, self._store, job):
            yield sent
            return
        self._readers[job.id] += 1
        try:
            async for event in self._events(job.id, secret):
                if event.json != sent or event.is_last:
                    yield (sent := event.json)
                if event.is_last:
                    return
        finally:
            self._readers -= Counter([job.id])

    async def _events(self, job: str, secret: str | None) -> AsyncIterator[_Event]:
        while True:
            pause = max(_POLL_S, self._readers.total() / _MOST_EVENTS_A_SECOND)
            # At random, so that streams that were opened together do not all write together.
            wake = time.monotonic() + pause * random.uniform(1, 1.5)
            while not self._closed and (left := wake - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 1))
            if self._closed:
                return
            await self._poll_if_due()
            if self._rights and self._rights.access(secret) == "none":
                return
            if event := self._latest.get(job):
                yield event

    async def _poll_if_due(self) -> None:
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = float("inf")
        try:
            with suppress(OperationalError):  # Streams outlast a restart of the database.
                self._rights, self._latest = await run_in_threadpool(self._read, [*self._readers])
        finally:
            self._next_poll = time.monotonic() + _POLL_S / 2

    def _read(self, jobs: list[str]) -> tuple[Rights, dict[str, _Event]]:
        events = {
            job.id: _Event(status_of(job).model_dump_json(), job.state in ENDED)
            for job in self._store.jobs.get_many(jobs)
            if not is_stopping(self._store, job)
        }
        return self._store.tokens.rights(), events
