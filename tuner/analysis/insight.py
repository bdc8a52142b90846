"""What a stored search shows: its course, its winner, and how the cost models fared."""

from dataclasses import dataclass
from functools import cached_property
from statistics import median

from ...db.store import Store
from ...db.tables import Study
from ...models.cost import Mode, cost_model
from ...models.platform import Platform
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.values import Json
from ..targets.registry import target_for
from ..targets.target import Figure

_MOST_TRIALS = 1000
_MOST_PREDICTED = 48


@dataclass(frozen=True)
class Point:
    number: int
    scheme: Scheme | None
    time: float


@dataclass(frozen=True)
class Prediction:
    mode: Mode
    unit: str
    values: list[float]
    times: list[float]


class Insight:
    def __init__(self, store: Store, study: Study) -> None:
        self._study, self.signature = study, Signature.model_validate(study.signature)
        self._target = target_for(Platform.model_validate(study.platform))
        trials = [t for t in store.studies.trials(study.id, _MOST_TRIALS) if t.stage == "search"]
        # Measurements and simulations never share a chart.
        self.source = min((t.source for t in trials if t.status == "ok"), default=study.source)
        self._trials = [trial for trial in trials if trial.source == self.source]
        self.unit = "cycles" if self._target.unit == "cycles" else "ms"
        self.winner, self.default = self._parse(study.scheme), self._parse(study.default_scheme)
        self.has_default = not self._target.space.needs_scheme

    @cached_property
    def points(self) -> list[Point]:
        """Only ratios compare across trials, so each is set against the median baseline."""
        return [
            Point(number, self._parse(t.scheme), t.cycles or self._baseline_ms / (t.speedup or 1))
            for number, t in enumerate(self._trials, 1)
            if t.status == "ok" and (t.cycles or t.speedup)
        ]

    @cached_property
    def limit(self) -> tuple[str, float] | None:
        """What bounds the dispatch, and the share of that nominal limit that it reaches."""
        space, timing = self._target.space, self._study.timing
        seconds = timing["seconds"] if timing else self._baseline_ms / 1e3
        cycles = self._study.cycles or seconds * space.cycles_a_second
        cause, least = max(space.least_cycles(self.signature).items(), key=lambda term: term[1])
        return (cause, least / cycles) if cycles else None

    def figures(self) -> list[Figure]:
        return self._target.figures(self.signature, self.winner) if self.winner else []

    def predictions(self) -> list[Prediction]:
        """By the models as shipped, which have not seen these trials."""
        times = {point.scheme: point.time for point in self.points if point.scheme}
        schemes = list(times)[:: 1 + len(times) // _MOST_PREDICTED]
        found: list[Prediction] = []
        for mode in ("sflt", "scyc", "svrcyc") if schemes else ():
            model = cost_model(self._target.space, mode, [])
            if mode == "sflt":
                schemes = model.rank(self.signature, schemes)
                unit, values = "rank", [float(rank + 1) for rank in range(len(schemes))]
            else:
                unit, values = "cycles", model.cycles(self.signature, schemes)
            if model.mode == mode:
                found.append(Prediction(mode, unit, values, [times[scheme] for scheme in schemes]))
        return found

    @cached_property
    def _baseline_ms(self) -> float:
        return 1e3 * median([t.timing["baseline_seconds"] for t in self._trials if t.timing] or [0])

    def _parse(self, scheme: Json | None) -> Scheme | None:
        return self._target.space.scheme_type.model_validate(scheme) if scheme else None
