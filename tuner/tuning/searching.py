"""The searching step of a job, here or through a service."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...models.dispatch import Dispatch, by_signature
from ...models.job import Row
from ...models.roofline import Rates
from ...models.signature import Signature
from ...models.tiles import Pick
from ...system.machine_lock import machine_lock
from ..measuring import rates
from ..search.loop import Allowance, tune
from ..search.recovery import forget_doubtful_failures
from ..search.runner import LocalRunner, Runner
from ..search.search import Search, SearchContext
from .job import RunningJob
from .limits import OVERRUN, require_timeable
from .request import Effort

# A shorter search would not win back the time that measuring the limits takes.
_SEARCH_OVER_RATES = 10


@dataclass(frozen=True)
class SearchOutcome:
    """What the search of one signature has to show."""

    pick: Pick | None
    trials: int = 0
    study: str | None = None
    exact: bool = False
    baseline_seconds: float | None = None
    """The time of one call with default tiles."""


class Searcher(Protocol):
    def run(
        self, dispatches: Sequence[Dispatch], exact_only: bool, left: Callable[[], float]
    ) -> None:
        """Searches while `left` gives a positive number of seconds."""
        ...

    def findings(self) -> dict[Signature, SearchOutcome]:
        """Returns the best so far, also after `run` was interrupted."""
        ...

    def confirm(self, kept: Sequence[str]) -> None:
        """Stores that a whole model kept the winners of these signature keys.

        What a model took back is in its own report alone, as other models may gain from it.
        """
        ...


@dataclass
class LocalSearcher:
    context: SearchContext
    runner: Runner
    job: RunningJob
    effort: Effort
    _searches: list[Search] = field(default_factory=list[Search])

    def run(
        self, dispatches: Sequence[Dispatch], exact_only: bool, left: Callable[[], float]
    ) -> None:
        if isinstance(self.runner, LocalRunner) and self.context.target.unit == "seconds":
            require_timeable(dispatches)
        is_long = self.effort.trials is None and left() > _SEARCH_OVER_RATES * rates.SECONDS
        measured = self._rates(dispatches) if is_long else None
        context = replace(self.context, exact_only=exact_only, rates=measured)
        groups = by_signature(list(dispatches))
        self._searches = [Search(context, signature, group) for signature, group in groups.items()]
        for search in self._searches:
            forget_doubtful_failures(search)
        overrun_s = OVERRUN / 2 * self.job.budget_s
        allowance = Allowance(left, self.effort.trials, self.effort.search_on, overrun_s)
        tune(self._searches, self.runner, allowance, self.job.report)

    def findings(self) -> dict[Signature, SearchOutcome]:
        return {search.signature: finding_of(search) for search in self._searches}

    def confirm(self, kept: Sequence[str]) -> None:
        self.context.store.studies.set_evidence(self.context.target.platform, kept, "model")

    def _rates(self, dispatches: Sequence[Dispatch]) -> Rates | None:
        """Of this machine, if it times kernels itself."""
        kernels = [(x.calls, y) for x in dispatches if x.signature and (y := x.signature.kernel)]
        if not (kernels and isinstance(self.runner, LocalRunner)):
            return None
        backend = self.context.target.backend
        if backend.processor is None or backend.machine().tools:
            return None
        weights = sum(calls * kernel.weight_bytes for calls, kernel in kernels)
        with machine_lock():
            return rates.measure_rates(backend.processor, backend.processor.threads, weights)


def finding_of(search: Search) -> SearchOutcome:
    """One timing can be lucky by any factor, so only a final makes a scheme the pick.

    A cycle count repeats exactly, so there the leader of an unfinished search counts.
    """
    search.refresh()
    pick, exact, study = search.pick, search.study.exact, search.study
    if pick is None and search.obstacle:
        pick = Pick(reason=search.obstacle)
    if pick is None and search.leaders and search.context.target.unit == "cycles":
        leader, reason = search.leaders[0], "it led when the search was stopped"
        pick = Pick(scheme=leader.scheme, source=leader.source, cycles=leader.cycles, reason=reason)
        exact = leader.exact
    timed = any(trial.timing for trial in search.trials)
    seconds = search.baseline_seconds / search.calls if timed else None
    return SearchOutcome(pick, len(search.trials), study.id, exact, seconds)


def row_of(dispatch: Dispatch, number: int, pick: Pick, finding: SearchOutcome | None) -> Row:
    """Returns the dispatch's row, with the times that its search measured on it alone."""
    row = Row.of(dispatch, number, pick)
    if finding is None:
        return row
    before = finding.baseline_seconds * dispatch.calls if finding.baseline_seconds else None
    speedup = pick.speedup if pick.scheme else 1
    after = before / speedup if before and speedup and pick.source != "predicted" else None
    found = {"study": finding.study, "trials": finding.trials}
    return row.model_copy(update=found | {"seconds_before": before, "seconds_after": after})
