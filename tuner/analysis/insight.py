"""What a stored search shows: its trials, its winner, and how well the cost models predicted it."""

from dataclasses import dataclass
from functools import cached_property
from statistics import correlation, median

from ...db.store import Store
from ...db.tables import Study
from ...models.cost import Mode, cost_model
from ...models.operations import operation_text
from ...models.platform import Platform
from ...models.roofline import Demand
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.values import Json
from ..targets.registry import target_for
from ..targets.target import Figure
from .tiled_loops import loop_names

MOST_TRIALS = 1000
_MOST_PREDICTED = 48
_USUAL_NOISE = 1.15


@dataclass(frozen=True)
class Point:
    """A trial that passed, with its figures as they are stored."""

    number: int
    scheme: Scheme | None
    time: float
    """In the insight's unit."""
    speedup: float | None


@dataclass(frozen=True)
class Prediction:
    """One cost model's figures for some trials, beside what those trials gave."""

    mode: Mode
    unit: str
    predicted: dict[int, float]
    """By trial number, as `observed` is."""
    observed: dict[int, float]

    @property
    def median_error(self) -> float:
        """As a share of the observed figure."""
        return median(abs(self.predicted[n] / value - 1) for n, value in self.observed.items())

    @property
    def rank_correlation(self) -> float | None:
        """Spearman's. None for fewer than three trials, or if either side is constant."""
        sides = [_ranks(self.predicted), _ranks(self.observed)]
        if len(self.observed) < 3 or any(len(set(side.values())) == 1 for side in sides):
            return None
        return correlation(*([side[n] for n in self.observed] for side in sides))


class Insight:
    def __init__(self, store: Store, study: Study) -> None:
        self._study, self.signature = study, Signature.model_validate(study.signature)
        self._target = target_for(Platform.model_validate(study.platform))
        trials = [t for t in store.studies.trials(study.id, MOST_TRIALS) if t.stage == "search"]
        self.is_partial = study.trials > MOST_TRIALS
        # Measurements and simulations never share a chart.
        self.source = min((t.source for t in trials if t.status == "ok"), default=study.source)
        self._trials = {n: t for n, t in enumerate(trials, 1) if t.source == self.source}
        self.unit = self._target.unit
        self.winner, self.default = self.parse(study.scheme), self.parse(study.default_scheme)
        self.operation = operation_text(self.signature)
        self.loop_names = loop_names(self.signature)
        self.has_default = not self._target.space.needs_scheme

    @cached_property
    def points(self) -> list[Point]:
        return [
            Point(number, self.parse(t.scheme), t.cycles or t.seconds or 0, t.speedup)
            for number, t in self._trials.items()
            if t.status == "ok" and (t.cycles or t.seconds)
        ]

    def number_of(self, scheme: Json | None) -> int | None:
        """The number of the search's trial of this scheme, if it had one."""
        return next((n for n, trial in self._trials.items() if trial.scheme == scheme), None)

    @cached_property
    def compared(self) -> list[Point]:
        """An even sample of the trials with a scheme, for the cost models to predict."""
        points = list({point.scheme: point for point in self.points if point.scheme}.values())
        return points[:: 1 + len(points) // _MOST_PREDICTED]

    @cached_property
    def default_against_itself(self) -> float | None:
        """The speed-up that a trial of the default gave, if it is too far from 1 to be usual."""
        own = (p.speedup for p in self.points if p.speedup and p.scheme in (None, self.default))
        return next((x for x in own if max(x, 1 / x) > _USUAL_NOISE), None)

    def nominal_limit(self, scheme: Json | None) -> tuple[str, float] | None:
        """What bounds the dispatch, and the share of that limit which it reaches when run alone.

        It is for dispatches that no report gives a limit. None unless `scheme` has been timed.
        """
        if scheme != self._study.scheme and (
            self._study.scheme or scheme != self._study.default_scheme
        ):
            return None
        space, timing = self._target.space, self._study.timing
        baselines = [t.timing["baseline_seconds"] for t in self._trials.values() if t.timing]
        seconds = timing["seconds"] if timing else median(baselines or [0])
        cycles = self._study.cycles or seconds * space.cycles_a_second
        terms = space.least_cycles(self.signature)
        if self.signature.kernel:  # The space counts the direct variant's products.
            direct, scheme = Demand.of(self.signature), scheme or self._study.default_scheme
            terms["arithmetic"] *= direct.under(scheme).operations / (direct.operations or 1)
        cause, least = max(terms.items(), key=lambda term: term[1])
        return (cause, least / cycles) if cycles else None

    def figures(self, scheme: Json | None) -> list[Figure]:
        parsed = self.parse(scheme)
        return self._target.figures(self.signature, parsed) if parsed else []

    def predictions(self) -> list[Prediction]:
        """What each cost model predicts as it is shipped, without learning from this store."""
        numbers = {point.scheme: point.number for point in self.compared if point.scheme}
        times = {point.number: point.time for point in self.compared}
        scale = 1 if self.unit == "cycles" else 1 / self._target.space.cycles_a_second
        found: list[Prediction] = []
        for mode in ("sflt", "scyc", "svrcyc") if numbers else ():
            model = cost_model(self._target.space, mode, [], self.signature.kernel is not None)
            if mode == "sflt":
                ranked = enumerate(model.rank(self.signature, list(numbers)), 1)
                places = {numbers[scheme]: float(place) for place, scheme in ranked}
                found.append(Prediction(mode, "rank", places, _ranks(times)))
            elif model.mode == mode:
                cycles = model.cycles(self.signature, list(numbers))
                values = {n: c * scale for n, c in zip(numbers.values(), cycles, strict=True)}
                found.append(Prediction(mode, self.unit, values, times))
        return found

    def parse(self, scheme: Json | None) -> Scheme | None:
        return self._target.space.parse(scheme) if scheme else None


def _ranks(values: dict[int, float]) -> dict[int, float]:
    """The place of each value, from 1. Equal values share the mean of their places."""
    ordered = sorted(values.values())
    return {n: ordered.index(x) + (ordered.count(x) + 1) / 2 for n, x in values.items()}
