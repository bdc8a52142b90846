"""Chooses a model's recipe, by building the likely ones with proposed tiles and timing them."""

from collections.abc import Sequence

from ...models.dispatch import Dispatch
from ...models.elements import is_float
from ...models.errors import BadInput
from ...models.job import Progress
from ...models.values import Value
from ..advice.advisor import Advisor
from ..building.builds import Builds
from ..ir.compiler import CompileError
from ..jobs.lease import Lease
from ..system.machine_lock import machine_lock
from ..variants.recipes import Recipe
from .whole_model import ModelJudge, Picks, build_of, quantizes

_BUDGET_SHARE = 0.2
_MOST_RACED = 3
# A recipe is listed after those likelier to win, and must beat them by more than noise.
_MARGIN = 1.04
_CLEARLY_SLOWER = 1.3


class Plan(Value):
    """Kept with the job, so that a restart need not race again."""

    recipe: Recipe = ()
    proposals_hold: bool = False
    """Whether the model gave right results with the proposed tiles."""
    baseline_s: float
    build_s: float
    notes: tuple[str, ...] = ()


def proposals(advisor: Advisor, dispatches: Sequence[Dispatch]) -> Picks:
    """In a model that quantizes, only a measurement shows that float results keep their bits."""
    exact_only = quantizes(dispatches)
    picks: Picks = {}
    for dispatch in dispatches:
        if (signature := dispatch.tunable) and signature.key not in picks:
            floats = any(is_float(step.type) for op in signature.ops for step in op.body)
            if not (exact_only and floats):
                picks[signature.key] = advisor.pick(dispatch)
    return picks


def race(
    recipes: Sequence[Recipe],
    builds: Builds,
    advisor: Advisor,
    judge: ModelJudge,
    lease: Lease,
) -> Plan:
    speedups: dict[Recipe, float] = {}
    predicted: list[float] = []
    notes: list[str] = []
    build_s: dict[Recipe, float] = {}
    for recipe in recipes:
        budget = lease.job.budget_s or float("inf")
        out_of_time = lease.spent_s + judge.build_s / 2 > _BUDGET_SHARE * budget
        if max(speedups.values(), default=0) > 1 and (out_of_time or len(speedups) >= _MOST_RACED):
            break
        if recipe and len(recipes) > 1 and lease.seconds_left() < 4 * judge.build_s:
            continue
        label = "+".join(recipe) or "default"
        lease.report(Progress(phase=f"trying the recipe {label}"))
        try:
            with machine_lock():
                dispatches = builds.dispatches(recipe)
        except (CompileError, BadInput) as error:
            notes.append(f"recipe {label} left out: {error}")
            continue
        picks = proposals(advisor, dispatches)
        seconds = sum(advisor.seconds(d, advisor.pick(d)) for d in dispatches)
        if predicted and seconds > _CLEARLY_SLOWER * min(predicted) and max(speedups.values()) > 1:
            continue
        outcome = judge.glance(build_of(recipe, picks))
        build_s[recipe] = judge.build_s
        if outcome.status == "ok" and outcome.timing:
            speedups[recipe] = outcome.timing.speedup
            predicted.append(seconds)
        elif recipe:
            notes.append(f"recipe {label} left out: {outcome.status}: {outcome.detail}")
    best: Recipe = next(iter(speedups), ())
    for recipe, speedup in speedups.items():
        best = recipe if speedup > _MARGIN * speedups[best] else best
    return Plan(
        recipe=best,
        proposals_hold=best in speedups,
        baseline_s=judge.baseline_s,
        build_s=build_s.get(best, judge.build_s),
        notes=tuple(notes),
    )
