"""What a model's builds are held against: its reference, and the untuned build or a stand-in."""

from collections.abc import Sequence

from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.job import Progress, Verdict
from ...models.typical import DynamicSizes
from ...models.wording import duration_text
from ...models.work import Build, ModelWork
from ...system.machine_lock import machine_lock
from ..advice.recipe_ranking import MEASURED_MARGIN
from ..reference.checking import Reference
from ..reference.host import runs_here
from ..search.runner import Runner
from .job import RunningJob
from .limits import is_too_slow_to_time
from .recipe_race import Ranking, RecipePlan
from .size_check import seconds_to_check_sizes
from .whole_model import ModelTimer, build_of

# A first look at the untuned build runs it six times.
_STARTING_S, _SHARE_OF_A_LOOK, _LONGEST_LOOK_S = 20, 0.1, 600


def timer_for(runner: Runner, work: ModelWork, reference: Reference | None) -> ModelTimer:
    """With a reference, the model is timed on inputs that make a valid call."""
    if reference is None:
        return ModelTimer(runner, work)
    with machine_lock():
        inputs = reference.valid_inputs()
    vouched = () if runs_here(reference.builds) else None
    return ModelTimer(
        runner,
        work.model_copy(update={"inputs": inputs, "vouched": vouched}),
        inputs_at=lambda case: reference.valid_inputs(case) or inputs,
        is_right=lambda build: verdict_on(build, reference).status == "agrees",
    )


def verdict_on(build: Build, reference: Reference) -> Verdict:
    with machine_lock():
        return reference.verdict(build.recipe, build.schemes)


def stand_in_recipe(recipes: Sequence[Recipe]) -> Recipe | None:
    return next((recipe for recipe in recipes if KERNELS in recipe), None)


def without_untuned(
    recipes: Sequence[Recipe],
    fault: str | None,
    timer: ModelTimer,
    sizes: DynamicSizes,
    job: RunningJob,
) -> Ranking | None:
    """The plans that are left if IREE's default build cannot serve. `fault` may be known why."""
    if (recipe := stand_in_recipe(recipes)) is None:
        return None
    job.report(Progress(phase="timing the proposal" if fault else "timing IREE's default build"))
    if (why := fault or _why_untuned_cannot_serve(timer, sizes, job.budget_s)) is None:
        return None
    timer.use_as_untuned(recipe)
    timer.time_once(timer.untuned)
    rivals = (x for x in recipes if KERNELS in x and x != recipe)
    faster = [x for x in rivals if _is_faster(x, timer, job)]
    return Ranking(
        plans=tuple(RecipePlan(recipe=x, proposals_hold=True) for x in (*faster, recipe)),
        untuned_s=timer.untuned_s,
        tuned_s=timer.tuned_s,
        build_s=timer.build_s,
        notes=(f"IREE's default build {why}, so the baseline is the proposed kernels",),
        stand_in=recipe,
    )


def _is_faster(recipe: Recipe, timer: ModelTimer, job: RunningJob) -> bool:
    """Than the stand-in, on a first look, which is taken only if it leaves time to search."""
    if timer.build_s > _SHARE_OF_A_LOOK * job.budget_s:
        return False
    job.report(Progress(phase=f"trying the recipe {'+'.join(recipe)}"))
    timing = timer.time_once(build_of(recipe, {})).timing
    return timing is not None and timing.speedup > MEASURED_MARGIN


def _why_untuned_cannot_serve(
    timer: ModelTimer, sizes: DynamicSizes, budget_s: float
) -> str | None:
    """It completes "IREE's default build …"."""
    try:
        outcome = timer.time_untuned(
            min(_STARTING_S + _SHARE_OF_A_LOOK * budget_s, _LONGEST_LOOK_S)
        )
    except CompileError as error:
        return f"cannot be compiled ({error.ending.cause})"
    if outcome.timing is None and outcome.status != "disturbed":
        return f"could not be timed ({outcome.detail})"
    needed_s = timer.seconds_to_check() + timer.seconds_to_compare(1, against_untuned=True)
    needed_s += seconds_to_check_sizes(timer, sizes)
    if is_too_slow_to_time(timer.untuned_s, needed_s, budget_s):
        return f"takes {duration_text(timer.untuned_s)} a call, too long to time within the budget"
    return None
