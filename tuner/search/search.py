"""The search for one signature: what has been tried, what to try next, and who won."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import TYPE_CHECKING

from ...db.store import Store
from ...db.tables import Trial
from ...models.dispatch import Dispatch
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.tiles import Pick
from ...models.values import Json, digest
from ...models.work import LEAST_GAIN, Candidate, DispatchWork, Outcome, Stage, Timing
from ..advice.advisor import Advisor
from ..targets.target import Target

if TYPE_CHECKING:
    from .sampler import Sampler

_FINALISTS = 2
_TRIALS_A_FINALIST = 32
_SIMILAR_SEEDS = 2
# A search ends after this many trials without a gain. Cycle counts have no noise to wait out.
_PATIENCE = {"seconds": 96, "cycles": 16}


@dataclass(frozen=True)
class Context:
    """What all searches of one job share."""

    store: Store
    target: Target
    advisor: Advisor
    job: str | None
    source: str
    seed: int = 0
    exact_only: bool = False
    """Whether a winner must give the very bits of the default."""


class Search:
    def __init__(self, context: Context, signature: Signature, dispatches: Sequence[Dispatch]):
        self.context, self.signature, self.dispatch = context, signature, dispatches[0]
        self.calls = sum(dispatch.calls for dispatch in dispatches)
        self.study = context.store.studies.open(context.target.platform, signature)
        self.open: dict[str, Candidate] = {}
        self.trials: list[Trial] = []
        self.refresh()

    def refresh(self) -> None:
        """Our tables are the only record, so this is also how a search resumes."""
        stored = self.context.store.studies.trials(self.study.id)
        self.trials = [t for t in stored if t.stage == "search" and t.source == self.context.source]

    def ask(self, count: int) -> DispatchWork:
        """The default first, then what won before or nearby, then the sampler's choices."""
        self._tell_sampler()
        tried = {trial.id for trial in self.trials} | set(self.open)
        offered = [] if self.context.target.space.needs_scheme else [None]
        fresh = {
            c.trial: c
            for c in map(self.candidate, [*offered, *self._seeds])
            if c.trial not in tried
        }
        candidates = list(fresh.values())[:count]
        for candidate in candidates:
            if scheme := self._parse(candidate.scheme):
                self._sampler.skip(scheme)
        while len(candidates) < count and not self._sampler.exhausted:
            candidates.append(self.candidate(self._sampler.ask().to_json()))
        self.open |= {candidate.trial: candidate for candidate in candidates}
        return self.work(candidates, "search")

    def record(self, work: DispatchWork, outcome: Outcome) -> None:
        """May be called from any thread."""
        if outcome.status == "disturbed":
            return
        scheme = next(c.scheme for c in work.candidates if c.trial == outcome.trial)
        self.context.store.studies.record(
            self.study.id,
            scheme,
            outcome,
            job=self.context.job,
            stage=work.stage,
            on_stand_in=self._on_stand_in,
        )

    def close(self, work: DispatchWork) -> None:
        self.refresh()
        stored = {trial.id for trial in self.trials}
        for candidate in work.candidates:
            self.open.pop(candidate.trial, None)
            if candidate.trial not in stored and (scheme := self._parse(candidate.scheme)):
                self._sampler.withdraw(scheme)

    def finals(self) -> DispatchWork | None:
        """The leaders and the holder of the title, to be timed again over fresh loads."""
        schemes = [trial.scheme for trial in self._finalists]
        schemes += (
            [self.study.scheme] if self.study.scheme and self.study.scheme not in schemes else []
        )
        done = {trial.id for trial in self.context.store.studies.trials(self.study.id)}
        candidates = [
            c for c in (self.candidate(s, "final") for s in schemes) if c.trial not in done
        ]
        needed = candidates and self.context.target.unit == "seconds"
        return self.work(candidates, "final") if needed else None

    def settle(self) -> None:
        """Crowns the finalist that beat the noise by most, or else the default."""
        context, studies = self.context, self.context.store.studies
        results = self.leaders
        if context.target.unit == "seconds":
            finals = [t for t in studies.trials(self.study.id) if t.stage == "final"]
            finals = [t for t in finals if t.job_id == context.job and self._qualifies(t)]
            results = [t for t in finals if Timing.model_validate(t.timing).beats_noise]
        best = max(results, key=self._merit, default=None)
        outranked = self.study.source == "measured" and context.source != "measured"
        if outranked or not any(trial.status == "ok" for trial in self.trials):
            return
        evidence = "stand-in" if self._on_stand_in else "dispatch"
        if best and best.scheme == self.study.scheme and self.study.evidence != "none":
            evidence = self.study.evidence if self._on_stand_in else evidence
        if best is None:
            studies.settle(self.study, None, "default", evidence, None)
        else:
            timing = Timing.model_validate(best.timing) if best.timing else None
            studies.settle(
                self.study,
                best.scheme,
                best.source,
                evidence,
                timing,
                cycles=best.cycles,
                exact=best.exact,
            )
        self.study = studies.open(context.target.platform, self.signature)

    @property
    def leaders(self) -> list[Trial]:
        least = 0 if self.context.target.space.needs_scheme else LEAST_GAIN
        good = [t for t in self.trials if self._qualifies(t) and self._merit(t) > least]
        return sorted(good, key=self._merit, reverse=True)

    @property
    def pick(self) -> Pick | None:
        """The verdict, once there is one that this job may use."""
        if self.context.exact_only and self.study.scheme and not self.study.exact:
            return None
        return self.context.store.studies.verdict(self.context.target.platform, self.signature)

    @property
    def obstacle(self) -> str | None:
        """Why searching on is useless."""
        alike = [trial for trial in self.trials if trial.on_stand_in == self._on_stand_in]
        if alike and all(trial.status == "unchecked" for trial in alike):
            return f"unchecked: {alike[0].detail}"
        return None

    @property
    def exhausted(self) -> bool:
        return bool(self.trials or self.open) and (bool(self.obstacle) or self._all_tried())

    @property
    def converged(self) -> bool:
        best, since = 0.0, 0
        for trial in self.trials:
            gained = self._merit(trial) > best * 1.01
            best, since = max(best, self._merit(trial)), 0 if gained else since + 1
        return since >= _PATIENCE[self.context.target.unit]

    @property
    def baseline_seconds(self) -> float:
        """Of all calls, with default tiles; predicted until something is measured."""
        timed = sorted(trial.timing["baseline_seconds"] for trial in self.trials if trial.timing)
        return self.calls * timed[len(timed) // 2] if timed else self._predicted_seconds

    @property
    def best_speedup(self) -> float:
        return max((self._merit(t) for t in self.trials if self._qualifies(t)), default=1)

    @property
    def seconds(self) -> float:
        return self.baseline_seconds / max(self.best_speedup, 1)

    def candidate(self, scheme: Json | None, stage: Stage = "search") -> Candidate:
        """A scheme is searched once for all jobs, but each job holds its own finals."""
        job = self.context.job if stage == "final" else None
        return Candidate(
            trial=digest(self.study.id, scheme, self.context.source, stage, job), scheme=scheme
        )

    def work(self, candidates: Sequence[Candidate], stage: Stage) -> DispatchWork:
        binaries = [trial.binary for trial in self.trials if trial.binary and stage == "search"]
        return DispatchWork(
            platform=self.context.target.platform,
            signature=self.signature,
            name=self.dispatch.name,
            module=self.dispatch.module,
            candidates=tuple(candidates),
            stage=stage,
            seed=self.context.seed,
            best_speedup=max(self.best_speedup, 1),
            known_binaries=tuple(dict.fromkeys(binaries)),
            rounds=3 if stage == "final" else 5,
        )

    @property
    def _finalists(self) -> list[Trial]:
        """The longer a search, the likelier that its leaders were only lucky. So more of them
        go on, and so does the first scheme tried, which the cost model or the store chose."""
        leaders, extra = self.leaders, len(self.trials) // _TRIALS_A_FINALIST
        lucky, others = leaders[: _FINALISTS + extra], leaders[_FINALISTS + extra :]
        first = next((trial for trial in self.trials if trial.scheme), None)
        return [*lucky, first] if extra and first and first in others else lucky

    @property
    def _on_stand_in(self) -> bool:
        return self.dispatch.module is None and self.context.target.unit == "seconds"

    @cached_property
    def _predicted_seconds(self) -> float:
        return self.context.advisor.seconds(
            self.dispatch.model_copy(update={"calls": self.calls}), Pick()
        )

    @cached_property
    def _sampler(self) -> "Sampler":
        from .sampler import Sampler  # Optuna is slow to import, and only a search needs it.

        context = self.context
        schemes = context.target.space.schemes(
            self.signature, simulated=context.source == "simulated"
        )
        cycles = context.advisor.model.cycles(self.signature, schemes)
        return Sampler(self.signature, schemes, cycles, context.seed)

    @cached_property
    def _seeds(self) -> list[Json]:
        studies, platform = self.context.store.studies, self.context.target.platform
        similar = sorted(
            (s for s in studies.similar(platform, self.signature, 200) if s.id != self.study.id),
            key=lambda study: _distance(self.signature, study.signature),
        )
        known = [self.study, *studies.elsewhere(platform, self.signature)[:1]]
        schemes = [self._parse(study.scheme) for study in (*known, *similar[:_SIMILAR_SEEDS])]
        trusted = self._sampler.offers if self.context.source == "simulated" else bool
        return [scheme.to_json() for scheme in schemes if scheme and trusted(scheme)]

    def _all_tried(self) -> bool:
        self._tell_sampler()
        return self._sampler.exhausted

    def _tell_sampler(self) -> None:
        by_binary = {trial.binary: trial.speedup for trial in self.trials if trial.speedup}
        for trial in self.trials:
            if trial.id not in self._told and (scheme := self._parse(trial.scheme)):
                speedup = by_binary.get(trial.binary, 1) if trial.status == "duplicate" else None
                self._sampler.tell(
                    scheme, self._merit(trial) if self._qualifies(trial) else speedup
                )
            self._told.add(trial.id)
        for candidate in self.open.values():
            if scheme := self._parse(candidate.scheme):
                self._sampler.skip(scheme)

    @cached_property
    def _told(self) -> set[str]:
        return set()

    def _parse(self, scheme: Json | None) -> Scheme | None:
        return self.context.advisor.parse(self.signature, scheme) if scheme else None

    def _qualifies(self, trial: Trial) -> bool:
        exact = trial.exact or not self.context.exact_only
        return (
            trial.status == "ok" and trial.scheme is not None and self._merit(trial) > 0 and exact
        )

    def _merit(self, trial: Trial) -> float:
        """The speed-up. Cycle counts have no baseline, so a predicted one gives them a scale."""
        if trial.cycles:
            return (
                self._predicted_seconds
                / self.calls
                * self.context.target.space.cycles_a_second
                / trial.cycles
            )
        return trial.speedup or 0


def _distance(signature: Signature, other: Json) -> float:
    """In doublings of the loop sizes, between signatures with the same maps and types."""
    ours = [(list(x.map), x.type) for x in signature.operands]
    if ours != [(x["map"], x["type"]) for x in other["operands"]]:
        return float("inf")
    pairs = zip(signature.sizes, other["loops"], strict=False)
    return sum(abs(log(size / loop["size"])) for size, loop in pairs)
