"""Checks and times stored winners under the installed compiler, on stand-ins."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...db.store import Store
from ...db.studies import lineage
from ...db.tables import Study
from ...models.dispatch import Dispatch
from ...models.errors import BadInput, TiletuneError
from ...models.job import Listener, Progress
from ...models.platform import Platform
from ...models.signature import Signature
from ...models.values import Record
from ...models.work import Candidate, Outcome
from ...system.module_cache import ModuleCache, temporary_cache
from ..advice.advisor import Advisor
from ..jobs.request import Effort, JobRequest, submit
from ..search.runner import LocalRunner
from ..search.search import Search, SearchContext
from ..targets.registry import resolve, target_for
from ..targets.target import LocalOptions, Target

_RETUNE_TRIALS = 32
_SLOWER = 1.02


class RevalidatedScheme(Record):
    summary: str
    platform: str
    verdict: Literal["held", "retired", "skipped"]
    was: str | None = None
    now: str | None = None
    detail: str | None = None


def revalidate(
    store: Store, target: str | None, retune: bool, quidditch: Path | None, listener: Listener
) -> list[RevalidatedScheme]:
    winners, results = list(_latest_winners(store, target)), list[RevalidatedScheme]()
    with temporary_cache() as modules:
        checker = _Checker(store, modules, retune, LocalOptions(quidditch=quidditch))
        for study in winners:
            listener(Progress(phase=f"{len(results) + 1} of {len(winners)}: {study.summary}"), None)
            results.append(checker.check(study))
    return results


def _latest_winners(store: Store, target: str | None) -> Iterator[Study]:
    """Yields the latest winner of each set of studies that differ in their compiler alone."""
    seen: set[str] = set()
    for study in store.studies.winners(*([Study.target == target.lower()] if target else [])):
        if lineage(study) not in seen:
            seen.add(lineage(study))
            if store.studies.history(lineage(study))[-1].kind != "retired":
                yield study


@dataclass(frozen=True)
class _Checker:
    store: Store
    modules: ModuleCache
    retune: bool
    options: LocalOptions

    def check(self, old: Study) -> RevalidatedScheme:
        assert old.scheme is not None
        before, signature = Platform(**old.platform), Signature(**old.signature)
        label = {"summary": old.summary, "platform": str(before)}
        was = _figure(old.cycles, old.timing["speedup"] if old.timing else None)
        try:
            search = self._search(self._target(old, before), signature)
            outcome = self._measure(search, old)
        except TiletuneError as error:
            return RevalidatedScheme(**label, verdict="skipped", was=was, detail=str(error))
        label["platform"] = str(search.context.target.platform)
        now = _figure(outcome.cycles, outcome.timing.speedup if outcome.timing else None)
        if outcome.status in ("unchecked", "disturbed"):
            return RevalidatedScheme(**label, verdict="skipped", was=was, detail=outcome.detail)
        if (loss := _loss(old, outcome)) is None:
            evidence = old.evidence if search.study.id == old.id else "stand-in"
            proof = (old.scheme, outcome.source, evidence, outcome.timing)
            self.store.studies.settle(
                search.study, *proof, cycles=outcome.cycles, exact=outcome.exact, event="held"
            )
            return RevalidatedScheme(**label, verdict="held", was=was, now=now)
        self.store.studies.retire(search.study, old.scheme, outcome.timing, loss, outcome.cycles)
        if self.retune:
            effort = Effort(trials=_RETUNE_TRIALS, search_on=True)
            request = JobRequest(
                platform=search.context.target.platform,
                effort=effort,
                dispatches=(search.dispatch,),
            )
            submit(self.store, request, for_service=True)
        return RevalidatedScheme(**label, verdict="retired", was=was, now=now, detail=loss)

    def _target(self, old: Study, before: Platform) -> Target:
        if before.flags:
            raise BadInput("it was tuned with extra IREE flags, of which only a digest is stored")
        target = target_for(
            resolve(before.partial.model_copy(update={"compiler": None})), self.options
        )
        target.require_timing()
        if target.source != old.source:
            raise BadInput(f"it was {old.source}, and here it would be {target.source}")
        return target

    def _search(self, target: Target, signature: Signature) -> Search:
        context = SearchContext(self.store, target, Advisor(target, None), None, target.source)
        return Search(context, signature, [Dispatch(signature=signature)])

    def _measure(self, search: Search, old: Study) -> Outcome:
        """Times the old winner; for longer if it seems to lose, so that noise cannot retire it."""

        def timed(rounds: int) -> Outcome:
            candidate = Candidate(trial=uuid.uuid4().hex, scheme=old.scheme)
            work = search.work([candidate], "final").model_copy(update={"rounds": rounds})
            [outcome] = LocalRunner(search.context.target, self.modules).run(work)
            search.record(work, outcome)
            return outcome

        outcome = timed(3)
        return timed(15) if outcome.timing and _loss(old, outcome) else outcome


def _loss(old: Study, outcome: Outcome) -> str | None:
    if outcome.status == "duplicate":
        return "the compiler's default is this very kernel now"
    if outcome.status != "ok":
        return f"{outcome.status}: {outcome.detail}"
    if outcome.timing:
        return None if outcome.timing.beats_noise else "it no longer beats the default"
    slower = outcome.cycles and old.cycles and outcome.cycles > _SLOWER * old.cycles
    return "it takes more cycles than it did" if slower else None


def _figure(cycles: int | None, speedup: float | None) -> str | None:
    return f"{cycles:,} cycles" if cycles else f"{speedup:.2f}x" if speedup else None
