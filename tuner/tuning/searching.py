"""The searching step of a job, here or through a service."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...models.dispatch import Dispatch, by_signature
from ...models.job import Row
from ...models.signature import Signature
from ...models.tiles import Pick
from ..jobs.lease import Lease
from ..jobs.request import Effort
from ..search.loop import Allowance, tune
from ..search.runner import Runner
from ..search.search import Context, Search

# Before its final, a leader counts only with a lead that noise cannot explain.
_CLEAR_LEAD = 1.15


@dataclass(frozen=True)
class Finding:
    pick: Pick | None
    trials: int = 0
    study: str | None = None
    exact: bool = False
    baseline_seconds: float | None = None
    """Of one call."""


class Searcher(Protocol):
    def run(
        self, dispatches: Sequence[Dispatch], exact_only: bool, left: Callable[[], float]
    ) -> None:
        """Searches while `left` gives a positive number of seconds."""
        ...

    def findings(self) -> dict[Signature, Finding]:
        """The best so far, also after `run` was interrupted."""
        ...

    def judge(self, kept: Sequence[str], taken_back: Sequence[str]) -> None:
        """Passes on what the whole model showed about the winners of these signature keys."""
        ...


@dataclass
class LocalSearcher:
    context: Context
    runner: Runner
    lease: Lease
    effort: Effort
    _searches: list[Search] = field(default_factory=list[Search])

    def run(
        self, dispatches: Sequence[Dispatch], exact_only: bool, left: Callable[[], float]
    ) -> None:
        context = replace(self.context, exact_only=exact_only)
        groups = by_signature(list(dispatches))
        self._searches = [Search(context, signature, group) for signature, group in groups.items()]
        allowance = Allowance(left, self.effort.trials, self.effort.search_on)
        tune(self._searches, self.runner, allowance, self.lease.report)

    def findings(self) -> dict[Signature, Finding]:
        return {search.signature: _finding(search) for search in self._searches}

    def judge(self, kept: Sequence[str], taken_back: Sequence[str]) -> None:
        studies, platform = self.context.store.studies, self.context.target.platform
        studies.judge(platform, kept, "model")
        studies.judge(platform, taken_back, "taken-back")


def _finding(search: Search) -> Finding:
    search.refresh()
    pick, exact, study = search.pick, search.study.exact, search.study
    if pick and study.evidence == "taken-back" and search.dispatch.module:
        # Another model took it back. This one holds its own check.
        speedup = study.timing["speedup"] if study.timing else None
        pick = Pick(scheme=study.scheme, source=study.source, evidence="dispatch", speedup=speedup)
    if pick is None and search.obstacle:
        pick = Pick(reason=search.obstacle)
    if pick is None and search.leaders:
        leader = search.leaders[0]
        if (leader.speedup or 0) > _CLEAR_LEAD or search.context.target.space.needs_scheme:
            reason = "timed once, and not again as a finalist"
            pick = Pick(
                scheme=leader.scheme,
                source=leader.source,
                speedup=leader.speedup,
                cycles=leader.cycles,
                reason=reason,
            )
            exact = leader.exact
    timed = any(trial.timing for trial in search.trials)
    seconds = search.baseline_seconds / search.calls if timed else None
    return Finding(pick, len(search.trials), study.id, exact, seconds)


def row_of(dispatch: Dispatch, number: int, pick: Pick, finding: Finding | None) -> Row:
    signature = dispatch.signature
    before = (
        finding.baseline_seconds * dispatch.calls if finding and finding.baseline_seconds else None
    )
    speedup = pick.speedup if pick.scheme else 1
    return Row(
        name=dispatch.name or f"signature_{number}",
        calls=dispatch.calls,
        signature=signature.key if signature else None,
        summary=signature.summary if signature else None,
        study=finding.study if finding else None,
        pick=pick,
        trials=finding.trials if finding else 0,
        seconds_before=before,
        seconds_after=before / speedup
        if before and speedup and pick.source != "predicted"
        else None,
    )
