"""The workers that have announced themselves, and the batches that are out with them."""

import time

from sqlalchemy import case, delete, select, update
from sqlalchemy.orm import defer

from ..models.values import Json
from .database import Database
from .tables import Batch, Worker


class Fleet:
    def __init__(self, database: Database) -> None:
        self._db = database

    def announce(self, worker: Worker) -> None:
        worker.heartbeat = time.time()
        with self._db.transaction() as session:
            session.merge(worker)

    def workers(self, heard_within_s: float) -> list[Worker]:
        alive = Worker.heartbeat > time.time() - heard_within_s
        return self._db.all(select(Worker).where(alive).order_by(Worker.name))

    def count(self, pool: str, least_cores: int, heard_within_s: float) -> int:
        alive = Worker.heartbeat > time.time() - heard_within_s
        able = (Worker.queue == pool, Worker.cores >= least_cores)
        return self._db.count(select(Worker.name).where(alive, *able))

    def open(self, batch: str, job: str, work: Json) -> None:
        self._db.change(self._db.insert_new(Batch, id=batch, job_id=job, work=work))

    def get(self, batch: str) -> Batch | None:
        return self._db.get(Batch, batch)

    def of_job(self, job: str) -> list[Batch]:
        """Without their work, which is large and never changes."""
        return self._db.all(select(Batch).where(Batch.job_id == job).options(defer(Batch.work)))

    def open_work(self, job: str) -> list[Json]:
        return self._db.all(select(Batch.work).where(Batch.job_id == job))

    def claim(self, batch: str, worker: str) -> Batch | None:
        """One worker wins, however often the broker delivers the message."""
        free = (Batch.id == batch, ~Batch.done, Batch.worker.is_(None) | (Batch.worker == worker))
        claimed = self._db.change(
            update(Batch).where(*free).values(worker=worker, heartbeat=time.time())
        )
        return self.get(batch) if claimed else None

    def report(self, batch: str, worker: str, outcomes: list[Json] | None, done: bool) -> bool:
        """A heartbeat, with all outcomes so far if there are new ones. False means: give up."""
        held = update(Batch).where(Batch.id == batch, Batch.worker == worker)
        if outcomes is not None:
            # Whichever candidate is next has killed nobody yet.
            suspicion = case((Batch.deaths > 0, 1), else_=0)
            held = held.values(outcomes=outcomes, done=done, deaths=suspicion)
        return self._db.change(held.values(heartbeat=time.time()))

    def presume_dead(self, batch: Batch, given_up: Json | None = None) -> bool:
        """Frees a batch for another worker, unless its own has been heard from since."""
        silent = (Batch.id == batch.id, Batch.heartbeat == batch.heartbeat, ~Batch.done)
        freed = update(Batch).where(*silent, Batch.worker.is_not(None)).values(worker=None)
        if given_up:
            return self._db.change(freed.values(deaths=1, outcomes=[*batch.outcomes, given_up]))
        return self._db.change(freed.values(deaths=Batch.deaths + 1))

    def close(self, batch: str) -> None:
        self._db.change(delete(Batch).where(Batch.id == batch))
