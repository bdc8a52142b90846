"""Ranks a model's recipes, by building the likely ones with proposed tiles and timing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...compiler.builds import Builds
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.dispatch import Dispatch
from ...models.elements import is_float
from ...models.errors import BadInput
from ...models.job import Progress, Row
from ...models.tiles import Pick
from ...models.values import Record
from ...models.work import Build
from ...system.machine_lock import machine_lock
from ..advice.advisor import Advisor
from ..advice.recipe_ranking import MEASURED_MARGIN, best_first
from .job import RunningJob
from .whole_model import ModelTimer, Picks, build_of, quantizes

_BUDGET_SHARE = 0.2
_MOST_RACED = 3
# Another recipe is tried only with time for this many builds: its own, and the final check's.
_BUILDS_TO_GO = 3
_CLEARLY_SLOWER = 1.3


class RecipePlan(Record):
    """A recipe to search under, and what the race showed of it."""

    recipe: Recipe = ()
    proposals_hold: bool = False
    """Whether the model gave right results with the proposed tiles."""


class Ranking(Record):
    """The race's result. It is kept with the job, so that a restart need not race again."""

    plans: tuple[RecipePlan, ...]
    """Best first. IREE's default is the last, as nothing that it beat is worth a search."""
    untuned_s: float
    tuned_s: float
    build_s: float
    notes: tuple[str, ...] = ()
    stand_in: Recipe | None = None
    """The recipe whose proposal is the baseline, where IREE's default build cannot be."""


def proposals(advisor: Advisor, dispatches: Sequence[Dispatch]) -> Picks:
    """Returns the stored or predicted pick for each signature.

    In a model that quantizes, dispatches with floats get none: only a measurement shows that
    their results keep their bits.
    """
    exact_only = quantizes(dispatches)
    picks: Picks = {}
    for dispatch in dispatches:
        if (signature := dispatch.tunable) and signature.key not in picks:
            floats = any(is_float(step.type) for op in signature.ops for step in op.body)
            if not (exact_only and floats):
                picks[signature.key] = advisor.pick(dispatch)
    return picks


def proposed_rows(plan: RecipePlan, builds: Builds, advisor: Advisor) -> tuple[Row, ...]:
    """Returns the rows of a report on a plan that has not been searched."""
    with machine_lock():
        dispatches = builds.dispatches(plan.recipe)
    picks = proposals(advisor, dispatches) if plan.proposals_hold else {}
    return tuple(
        Row.of(
            x, number, (picks.get(x.tunable.key) if x.tunable else None) or Pick(reason=x.reason)
        )
        for number, x in enumerate(dispatches)
    )


def race(
    recipes: Sequence[Recipe],
    builds: Builds,
    advisor: Advisor,
    timer: ModelTimer,
    job: RunningJob,
    on_lead: Callable[[RecipePlan], None] = lambda _: None,
) -> Ranking:
    """`recipes` has the likeliest winner first. If it is the only one, it stays the first plan.

    After each entry, `on_lead` hears of the best that has been timed.
    """
    entries = _Race(builds, advisor, timer, job)
    for recipe in recipes:
        if entries.is_worth_building(recipe):
            entries.enter(recipe)
            on_lead(entries.plan(entries.ranked()[0]))
    ranked = entries.ranked()
    if len(recipes) == 1 and recipes[0] in entries.speedups:
        ranked = list(dict.fromkeys([recipes[0], ()]))
    entries.notes += [
        f"recipe {'+'.join(recipe)} left out: it ran at {speedup:.2f}x of IREE's default build"
        for recipe, speedup in entries.speedups.items()
        if KERNELS in recipe and recipe not in ranked
    ]
    return Ranking(
        plans=tuple(map(entries.plan, ranked)),
        untuned_s=timer.untuned_s,
        tuned_s=timer.tuned_s,
        build_s=entries.build_s.get(ranked[0], timer.build_s),
        notes=tuple(entries.notes),
    )


@dataclass
class _Race:
    builds: Builds
    advisor: Advisor
    timer: ModelTimer
    job: RunningJob
    speedups: dict[Recipe, float] = field(default_factory=dict[Recipe, float])
    """Measured, over the untuned build."""
    build_s: dict[Recipe, float] = field(default_factory=dict[Recipe, float])
    notes: list[str] = field(default_factory=list[str])
    _entered: int = 0
    _leader: Build | None = None
    _least_predicted_s: float = float("inf")

    @property
    def _lead(self) -> float:
        return self.speedups[self._leader.recipe] if self._leader else 1

    def is_worth_building(self, recipe: Recipe) -> bool:
        if self.job.seconds_left() < _BUILDS_TO_GO * self.timer.build_s and self.build_s:
            return False
        if self._leader is None:
            return True
        late = self.job.spent_s + self.timer.build_s / 2 > _BUDGET_SHARE * self.job.budget_s
        if recipe:
            # The recipes after the likeliest of IREE's own differ too little to pass the kernels.
            most = 2 if KERNELS in self._leader.recipe else _MOST_RACED
            return not late and self._entered < most
        # IREE's default is the yardstick, so only a late race with a clear leader goes without it.
        return not late or self._lead < _CLEARLY_SLOWER * self._predicted_gain_of_default()

    def enter(self, recipe: Recipe) -> None:
        """Builds the recipe, and times it against the leader, or else the untuned build."""
        label = "+".join(recipe) or "default"
        self._entered += 1
        self.job.report(Progress(phase=f"trying the recipe {label}"))
        try:
            with machine_lock():
                dispatches = self.builds.dispatches(recipe)
        except (CompileError, BadInput) as error:
            self.notes.append(f"recipe {label} left out: {error}")
            return
        predicted_s = self._predicted_s(dispatches)
        if recipe and self._leader and predicted_s > _CLEARLY_SLOWER * self._least_predicted_s:
            return
        build = build_of(recipe, proposals(self.advisor, dispatches))
        outcome = self.timer.time_once(build, self._leader)
        self.build_s[recipe] = self.timer.build_s
        if outcome.status == "ok" and outcome.timing:
            self.speedups[recipe] = outcome.timing.speedup * self._lead
            self._least_predicted_s = min(self._least_predicted_s, predicted_s)
            self._leader = build if outcome.timing.speedup > 1 else self._leader
        elif recipe:
            self.notes.append(f"recipe {label} left out: {outcome.status}: {outcome.detail}")

    def plan(self, recipe: Recipe) -> RecipePlan:
        return RecipePlan(recipe=recipe, proposals_hold=recipe in self.speedups)

    def ranked(self) -> list[Recipe]:
        """The recipes that beat IREE's default, best first, and then that default."""
        # With no tiles at all, the default is the untuned build itself.
        default = max(self.speedups.get((), 1), 1)
        times = {r: 1 / speedup for r, speedup in self.speedups.items() if r and speedup > default}
        return [*best_first(times, MEASURED_MARGIN), ()]

    def _predicted_s(self, dispatches: Sequence[Dispatch]) -> float:
        return sum(self.advisor.seconds(d, self.advisor.pick(d)) for d in dispatches)

    def _predicted_gain_of_default(self) -> float:
        dispatches = self.builds.dispatches(())
        tiled = self._predicted_s(dispatches)
        return sum(self.advisor.seconds(d, Pick()) for d in dispatches) / tiled if tiled else 1
