"""The stored trials of one signature, the figures that follow from them, and work for more."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...db.store import Store
from ...db.tables import Trial
from ...models.dispatch import Dispatch
from ...models.roofline import Demand, Rates
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.tiles import Pick
from ...models.values import Json, digest
from ...models.work import LEAST_GAIN, Candidate, DispatchWork, Outcome, Stage
from ..advice.advisor import Advisor
from ..targets.target import Target

_LEAST_VARIANT_GAIN = 1.1


@dataclass(frozen=True)
class SearchContext:
    """What all searches of one job share."""

    store: Store
    target: Target
    advisor: Advisor
    job: str | None
    source: str
    seed: int = 0
    exact_only: bool = False
    """Whether a winner's output must equal the default's bit for bit."""
    rates: Rates | None = None
    """Of the machine that times the trials, where that is known."""


class Trials:
    """A view of one study. The store is the only record, so a new view resumes a search."""

    def __init__(
        self, context: SearchContext, signature: Signature, dispatches: Sequence[Dispatch]
    ):
        self.context, self.signature, self.dispatch = context, signature, dispatches[0]
        self.calls = sum(dispatch.calls for dispatch in dispatches)
        self.study = context.store.studies.open(context.target.platform, signature)
        self.trials: list[Trial] = []
        self.refresh()

    def refresh(self) -> None:
        """Reads the trials of the search stage from the store again."""
        stored = self.context.store.studies.trials(self.study.id)
        self.trials = [t for t in stored if t.stage == "search" and t.source == self.context.source]

    def candidate(self, scheme: Json | None, stage: Stage = "search") -> Candidate:
        """Gives a scheme its trial id. All jobs share a search trial, but not a final one."""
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

    def record(self, work: DispatchWork, outcome: Outcome) -> None:
        """Stores an outcome, unless its timing was disturbed. Any thread may call this."""
        if outcome.status == "disturbed":
            return
        scheme = next(c.scheme for c in work.candidates if c.trial == outcome.trial)
        self.context.store.studies.record(
            self.study.id,
            scheme,
            outcome,
            job=self.context.job,
            stage=work.stage,
            on_stand_in=self.on_stand_in,
        )

    def parse(self, scheme: Json | None) -> Scheme | None:
        """Returns None unless it is a legal scheme for this signature."""
        return self.context.advisor.parse(self.signature, scheme) if scheme else None

    def may_win(self, trial: Trial) -> bool:
        exact = trial.exact or not self.context.exact_only
        ran = trial.status == "ok" and trial.scheme is not None and self.merit(trial) > 0
        if not (ran and exact) or self._rounds_more_for_little(trial):
            return False
        return not self.context.advisor.is_hazardous(self.signature, trial.scheme)

    def merit(self, trial: Trial) -> float:
        """Returns the speed-up. A cycle count has no baseline, so a predicted one stands in."""
        if trial.cycles:
            seconds = self._predicted_seconds / self.calls
            return seconds * self.context.target.space.cycles_a_second / trial.cycles
        return trial.speedup or 0

    @property
    def leaders(self) -> list[Trial]:
        """The trials that beat the default, best first."""
        least = 0 if self.context.target.space.needs_scheme else LEAST_GAIN
        good = [t for t in self.trials if self.may_win(t) and self.merit(t) > least]
        return sorted(good, key=self.merit, reverse=True)

    @property
    def baseline_seconds(self) -> float:
        """The time of all calls with default tiles; predicted until something is measured."""
        timed = sorted(trial.timing["baseline_seconds"] for trial in self.trials if trial.timing)
        return self.calls * timed[len(timed) // 2] if timed else self._predicted_seconds

    @property
    def best_speedup(self) -> float:
        return max((self.merit(t) for t in self.trials if self.may_win(t)), default=1)

    @property
    def seconds(self) -> float:
        """The time of all calls with the best scheme so far."""
        return self.baseline_seconds / max(self.best_speedup, 1)

    @property
    def seconds_to_win(self) -> float:
        """How far those calls are from the machine's limit; without one, all their time."""
        is_timed = any(trial.timing for trial in self.trials)
        return max(self.seconds - self.calls * self._least_seconds * is_timed, 0)

    @property
    def on_stand_in(self) -> bool:
        return self.dispatch.needs_stand_in and self.context.target.unit == "seconds"

    def _rounds_more_for_little(self, trial: Trial) -> bool:
        """A variant saves multiplications by rounding more, which a sensitive model amplifies."""
        if trial.exact or not (trial.scheme and self.signature.kernel):
            return False
        usual = self.context.target.space.baseline(self.signature).to_json()["variant"]
        is_other = trial.scheme.get("variant") not in (usual, "direct")
        return is_other and self.merit(trial) < _LEAST_VARIANT_GAIN

    @cached_property
    def _least_seconds(self) -> float:
        """Of one call of a kernel, under the variant that needs least."""
        rates, space = self.context.rates, self.context.target.space
        if rates is None or self.signature.kernel is None:
            return 0
        demand, schemes = Demand.of(self.signature), space.shortlist(self.signature)
        return min(rates.least_seconds(demand.under(x.to_json()))[0] for x in schemes)

    @cached_property
    def _predicted_seconds(self) -> float:
        return self.context.advisor.seconds(
            self.dispatch.model_copy(update={"calls": self.calls}), Pick()
        )
