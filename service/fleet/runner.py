"""The runner that sends a job's batches to the fleet."""

import logging
import threading
import time
from collections.abc import Iterator

from kombu.exceptions import OperationalError as BrokerDown
from pydantic import TypeAdapter

from ...db.store import Store
from ...db.tables import Batch
from ...models.values import digest
from ...models.work import Outcome, Work
from ...system.module_cache import ModuleCache
from ...system.settings import Settings
from ...system.stopping import Stopped, stopping
from ...tuner.targets.target import Target
from .broker import TASK, celery_app
from .roster import Roster, Source, queue_of

_POLL_S = 0.05
_RETRY_SEND_S = 1
# The first death may be any candidate's doing. After it, workers take them one at a time.
_MOST_DEATHS = 3
_WORK = TypeAdapter[Work](Work)
_log = logging.getLogger(__name__)


class FleetRunner:
    def __init__(self, store: Store, broker: str, job: str, target: Target, _: ModuleCache) -> None:
        self._fleet, self._job, self._platform = store.fleet, job, target.platform
        self._roster, self._celery = Roster(store), celery_app(broker)
        self._silence_s = Settings().missed_heartbeats_s
        self._looking, self._looked_at, self._batches = threading.Lock(), 0.0, dict[str, Batch]()
        self.source: Source = self._roster.source(target.platform)

    def slots(self) -> int:
        """Half as many again as there are workers, so that none waits for its next batch."""
        return 1 + self._roster.count(self._platform, self.source) * 3 // 2

    def waiting_for(self) -> str | None:
        return self._roster.waiting_for(self._platform, self.source)

    def unfinished(self) -> list[Work]:
        return [_WORK.validate_python(work) for work in self._fleet.open_work(self._job)]

    def run(self, work: Work) -> Iterator[Outcome]:
        """Yields the outcomes. The batch stays in the database until the caller has them all."""
        key, taken = digest(self._job, work.to_json()), 0
        self._fleet.open(key, self._job, work.to_json())
        for batch in self._follow(key, work):
            yield from map(Outcome.model_validate, batch.outcomes[taken:])
            taken = len(batch.outcomes)
        self._fleet.close(key)

    def _follow(self, key: str, work: Work) -> Iterator[Batch]:
        """Yields the batch's row at each poll, and sends it again if its worker falls silent.

        Silence counts from our own last poll, so that an outage of the service blames no worker.
        """
        opened = heard_at = time.monotonic()
        heartbeat, send_at = 0.0, self._send(key)
        while not stopping.wait(_POLL_S):
            if (batch := self._look(key, opened)) is None:
                continue
            yield batch
            if batch.done:
                return
            now = time.monotonic()
            if batch.heartbeat != heartbeat:
                heartbeat, heard_at = batch.heartbeat, now
            if batch.worker and now - heard_at > self._silence_s:
                self._presume_dead(batch, work)
                opened, send_at = time.monotonic(), 0
            elif batch.worker is None and now > send_at:
                send_at = self._send(key)
        raise Stopped

    def _presume_dead(self, batch: Batch, work: Work) -> None:
        ended = {outcome["trial"] for outcome in batch.outcomes}
        suspect = next((c.trial for c in work.candidates if c.trial not in ended), None)
        if suspect is None or batch.deaths + 1 < _MOST_DEATHS:
            self._fleet.presume_dead(batch)
            return
        detail = f"{_MOST_DEATHS} workers died on it, so it was given up"
        outcome = Outcome(trial=suspect, status="crash", source=self.source, detail=detail)
        self._fleet.presume_dead(batch, given_up=outcome.to_json())

    def _send(self, key: str) -> float:
        """Sends a batch's id, and returns when to send it again: Redis may lose a message."""
        queue = queue_of(self._platform, self.source, self._platform.threads)
        try:
            self._celery.send_task(TASK, [key], queue=queue)
        except BrokerDown as error:
            _log.warning("the broker takes no work: %s; trying again", error)
            return time.monotonic() + _RETRY_SEND_S
        return time.monotonic() + self._silence_s

    def _look(self, key: str, since: float) -> Batch | None:
        """Returns the batch's row as read after `since`. One query serves all open batches."""
        with self._looking:
            if time.monotonic() - self._looked_at > _POLL_S:
                self._looked_at = time.monotonic()
                self._batches = {batch.id: batch for batch in self._fleet.of_job(self._job)}
            return self._batches.get(key) if self._looked_at > since else None
