"""Which workers there are, and which of them can measure for a platform."""

from typing import Literal

from ...db.store import Store
from ...models.platform import PartialPlatform, Platform
from ...models.values import digest
from ...models.wire import WorkerInfo
from ...system.settings import Settings

Source = Literal["measured", "simulated"]


def pool_of(platform: Platform, source: Source) -> str:
    """The name of the group of workers whose timings are interchangeable."""
    return f"tiletune.{platform.target}.{digest({**platform.to_json(), 'threads': None}, source)}"


def queue_of(platform: Platform, source: Source, threads: int) -> str:
    """The name of a pool's queue for a thread count. A worker reads those up to its cores."""
    return f"{pool_of(platform, source)}.{threads}"


class Roster:
    def __init__(self, store: Store) -> None:
        self._fleet, self._silence_s = store.fleet, Settings().missed_heartbeats_s

    def alive(self) -> list[WorkerInfo]:
        workers = self._fleet.workers(self._silence_s)
        return [WorkerInfo.model_validate(worker, from_attributes=True) for worker in workers]

    def count(self, platform: Platform, source: Source) -> int:
        return self._fleet.count(pool_of(platform, source), platform.threads, self._silence_s)

    def source(self, platform: Platform) -> Source:
        """Returns `measured`, unless the only workers for the platform are simulators."""
        simulated = not self.count(platform, "measured") and self.count(platform, "simulated")
        return "simulated" if simulated else "measured"

    def waiting_for(self, platform: Platform, source: Source | None = None) -> str | None:
        present = self.count(platform, source or self.source(platform))
        if present:
            return None
        others = (w.platform for w in self.alive() if w.platform.generator != platform.generator)
        outdated = any((x.target, x.device) == (platform.target, platform.device) for x in others)
        return f"a worker for {platform}" + " with the service's version of tiletune" * outdated

    def adapt(self, platform: Platform, asked: PartialPlatform) -> Platform:
        """Takes the hardware from a worker with that device, which its name does not tell."""
        if asked.hardware:
            return platform
        for worker in self.alive():
            theirs = worker.platform
            same_device = (theirs.target, theirs.device) == (platform.target, platform.device)
            if same_device and asked.compiler in (None, theirs.compiler):
                threads = platform.threads if asked.threads else theirs.threads
                ours = {"threads": threads, "flags": asked.flags, "generator": platform.generator}
                return Platform.model_validate(theirs.to_json() | ours)
        return platform
