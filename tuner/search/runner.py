"""What measures a job's work: this process, or a fleet of workers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from ...models.work import Outcome, Work
from ...system.machine_lock import machine_lock
from ...system.module_cache import ModuleCache
from ..targets.target import Target


class Runner(Protocol):
    @property
    def source(self) -> Literal["measured", "simulated"]: ...

    def slots(self) -> int:
        """Returns how many calls of `run` are worth having open at once, each in a thread."""
        ...

    def waiting_for(self) -> str | None:
        """Returns what is missing, while no work can be done."""
        ...

    def unfinished(self) -> list[Work]:
        """Returns work that this job sent out before a restart. `run` collects its outcomes."""
        ...

    def run(self, work: Work) -> Iterator[Outcome]:
        """Yields one outcome for each candidate, as it ends. A failure is an outcome too."""
        ...


@dataclass(frozen=True)
class LocalRunner:
    target: Target
    modules: ModuleCache

    @property
    def source(self) -> Literal["measured", "simulated"]:
        return self.target.source

    def slots(self) -> int:
        return 1

    def waiting_for(self) -> str | None:
        return None

    def unfinished(self) -> list[Work]:
        return []

    def run(self, work: Work) -> Iterator[Outcome]:
        with machine_lock():
            yield from self.target.measure(work, self.modules)
