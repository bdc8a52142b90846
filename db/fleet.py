"""The workers that have announced themselves, and the batches that are out with them."""

import time

from sqlalchemy import delete, select, update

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

    def open(self, batch: str, job: str, work: Json) -> None:
        self._db.change(self._db.insert_new(Batch, id=batch, job_id=job, work=work))

    def get(self, batch: str) -> Batch | None:
        return self._db.get(Batch, batch)

    def of_job(self, job: str) -> list[Batch]:
        return self._db.all(select(Batch).where(Batch.job_id == job))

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
            held = held.values(outcomes=outcomes, done=done)
        return self._db.change(held.values(heartbeat=time.time()))

    def presume_dead(self, batch: Batch) -> bool:
        """Frees a batch for another worker, unless its own has been heard from since."""
        silent = (Batch.id == batch.id, Batch.heartbeat == batch.heartbeat, ~Batch.done)
        return self._db.change(
            update(Batch).where(*silent).values(worker=None, deaths=Batch.deaths + 1)
        )

    def close(self, batch: str) -> None:
        self._db.change(delete(Batch).where(Batch.id == batch))
