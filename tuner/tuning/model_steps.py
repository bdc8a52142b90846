"""The steps of a model's run, and what they hand on. `run.py` calls them in order."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from ...compiler.builds import Builds
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...compiler.model_file import ModelFile, read_model, real_inputs
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Progress, Report, TuningStep
from ...models.runtime_options import RuntimeOptions
from ...models.tiles import Pick
from ...models.typical import Case, DynamicSizes
from ...models.wire import excess
from ...models.work import ModelWork
from ...system.machine_lock import machine_lock
from ...system.module_cache import ModuleCache
from ..advice.advisor import Advisor
from ..measuring.devices import runtime_for_call
from ..measuring.whole_models import timed_case
from ..reference.checking import Disagreement, Reference
from ..search.runner import LocalRunner, Runner
from ..targets.target import Target
from . import limits
from .baseline import stand_in_recipe, timer_for, verdict_on, without_untuned
from .draft import Draft
from .explaining import rates_for, steps_of
from .final_check import Checked
from .job import RunningJob
from .model_check import ModelCheck
from .recipe_race import Ranking, RecipePlan, race
from .request import JobRequest
from .reserve import Reserve
from .runtime_choice import (
    ModuleTraits,
    choose_runtime,
    choose_threads_by_size,
    default_runtime,
)
from .searching import Searcher
from .size_check import (
    assumed_sizes_note,
    typical_as_given,
)
from .whole_model import ModelTimer, build_of, quantizes

_NO_GAIN = "nothing was shown to make the whole model faster, so it keeps IREE's defaults"
_REQUANTIZED = (
    "the model quantizes activations, so its outputs agree only up to that rounding noise; "
    "judge its accuracy on your own data"
)
_FINISHING_S = 2
"""For the report and the tiles of a run that builds no whole model."""


@dataclass(frozen=True)
class TunedModel:
    builds: Builds
    recipes: list[Recipe]
    """Those worth a look, the likeliest winner first."""
    timer: ModelTimer | None
    """None where the whole model is not built: see `unbuilt`."""
    reference: Reference | None
    """None for MLIR, whose reference is the untuned build, and where nothing is compared."""
    unbuilt: str = ""
    """Why there is no timer."""


@dataclass
class ModelSteps:
    request: JobRequest
    file: ModelFile
    target: Target
    advisor: Advisor
    searcher: Searcher
    job: RunningJob
    modules: ModuleCache
    runner: Runner | None
    _checked: Checked | None = None
    _sizes: DynamicSizes = field(default_factory=DynamicSizes)
    _timed: Case = field(default_factory=Case)
    _steps: tuple[TuningStep, ...] = ()
    _traits: ModuleTraits = field(default_factory=ModuleTraits)
    _warned: bool = False
    _untuned_fault: str | None = None

    @cached_property
    def draft(self) -> Draft:
        return Draft(self.advisor, self.searcher, self.job)

    def read(self) -> TunedModel:
        """Imports the model and lists its dispatches. Refuses or warns if it is too large."""
        file, request = self.file, self.request
        self.job.report(Progress(phase="reading the model"))
        with machine_lock():
            model = read_model(file, self.target.backend, self.modules)
            inputs = real_inputs(file, model, self.modules)
            builds = Builds(self.target.backend, self.modules, model, file.function)
            self._sizes = builds.dynamic_sizes()
            self.draft.notes += assumed_sizes_note(self._sizes)
            self.draft.typical = typical_as_given(file, builds)
            recipes = builds.recipes() if request.recipe is None else [request.recipe]
        if recipes[0]:
            self._draft_proposal(builds, recipes[0])
        if not file.untrusted and (why := self._why_not_built(builds, recipes[0])):
            return TunedModel(builds, recipes, None, None, why)
        with machine_lock():
            start = time.monotonic()
            self.draft.dispatches = self._baseline_dispatches(builds, recipes)
            configuring_s = time.monotonic() - start
        self._draft_proposal(builds, recipes[0])
        seed = request.effort.seed
        reference = Reference(builds, file, seed, for_timing=True) if file.is_onnx else None
        for dispatch in self.draft.dispatches if file.untrusted else ():
            if dispatch.signature and (why := excess(dispatch.signature)):
                raise BadInput(f"{dispatch.name}: {why}", "model")
        if self.runner is None:
            return TunedModel(builds, recipes, None, reference, "this machine cannot run the model")
        if not file.untrusted:
            limits.require_timeable(self.draft.dispatches)
        count, only_kernels = len(self.draft.dispatches), self._untuned_fault is not None
        self._warn_of_short_budget(limits.least_seconds(count, configuring_s, only_kernels))
        work = ModelWork(
            platform=self.target.platform,
            module=model,
            function=file.function,
            inputs=inputs,
            candidates=(),
            seed=seed,
        )
        at_real_sizes = inputs and self._sizes.cases
        self._timed = timed_case(work, self.modules) if at_real_sizes else self._sizes.tuned
        return TunedModel(builds, recipes, timer_for(self.runner, work, reference), reference)

    def race_recipes(self, model: TunedModel, timer: ModelTimer) -> tuple[RecipePlan, ...]:
        """Returns the plans to try, best first. A resumed job reuses its earlier race."""
        if self.job.plan:
            ranking = Ranking.model_validate(self.job.plan)
        else:
            recipes = model.recipes if model.reference else []
            fault, on_lead = self._untuned_fault, partial(self.draft.save_proposal, model.builds)
            ranking = without_untuned(recipes, fault, timer, self._sizes, self.job) or race(
                model.recipes, model.builds, self.advisor, timer, self.job, on_lead
            )
            self.job.save_plan(ranking.to_json())
        timer.untuned_s, timer.tuned_s = ranking.untuned_s, ranking.tuned_s
        timer.build_s, self.draft.stand_in = ranking.build_s, ranking.stand_in
        if ranking.stand_in:
            timer.use_as_untuned(ranking.stand_in)
        self.draft.notes += ranking.notes
        self._warn_of_short_budget(timer.seconds_to_compare(1, against_untuned=True))
        return ranking.plans

    def search(self, model: TunedModel, plan: RecipePlan, timer: ModelTimer) -> None:
        """Searches under the plan's recipe, in the time that the later steps do not need."""
        with machine_lock():
            self._traits = ModuleTraits.of(model.builds, plan.recipe)
        reserve = self._reserve(timer).after_search(model.reference is not None, plan.recipe)
        self._search(model, plan, reserve)

    def search_without_check(self, model: TunedModel) -> Report:
        self._search(model, RecipePlan(recipe=model.recipes[0], proposals_hold=True), _FINISHING_S)
        note = f"{model.unbuilt}, so it has not had the whole-model check"
        return self.verify(model, self.draft.report(self.draft.picks(), note))

    def check(self, model: TunedModel, timer: ModelTimer) -> Checked:
        """Holds the picks against the whole model, and stores which of them it kept."""
        self.job.report(Progress(phase="checking the whole model"))

        def left() -> float:
            return self.job.seconds_left() + self._overrun_s - self._reserve(timer).for_runtime()

        check = ModelCheck(self.draft, timer, model.reference, self._sizes, model.recipes[0], left)
        checked, self.draft.by_size = check.run()
        self._checked = checked
        self.draft.notes += checked.notes
        if checked.pays and checked.outcome.status == "ok":
            self.searcher.confirm(list(checked.kept))
            if KERNELS in checked.recipe and quantizes(self.draft.dispatches):
                self.draft.notes.append(_REQUANTIZED)
        elif self.draft.recipe and not self.draft.stand_in:
            self.draft.notes.append(f"recipe {'+'.join(self.draft.recipe)} was not shown to pay")
        if checked.pays:
            self.draft.save_checked(checked)
        else:
            self.draft.save_proposal(model.builds, RecipePlan(recipe=timer.untuned.recipe))
        return checked

    def keep_untuned(self, timer: ModelTimer) -> Checked:
        """Gives up the schemes of the last check, which was of the untuned build's recipe."""
        assert self._checked is not None
        last, outcome = self._checked, self._checked.outcome
        if last.kept:
            [outcome] = timer.compare([timer.untuned])
        if not self.draft.stand_in and (last.kept or last.taken_back or self.request.recipe):
            self.draft.notes.append(_NO_GAIN)
        lost = dict.fromkeys(last.kept, "its scheme was not shown to pay in the whole model")
        profiles, run = (last.before, last.before), None if last.kept else last.profiled_run
        return Checked(
            timer.untuned.recipe,
            {},
            outcome,
            False,
            last.taken_back | lost,
            *profiles,
            profiled_run=run,
        )

    def choose_runtime(self, timer: ModelTimer, checked: Checked) -> RuntimeOptions | None:
        """Returns the options to record. If they are new, it times `checked` under them again."""
        self._steps = steps_of(checked, self.draft.dispatches, None)
        default = default_runtime(self.target)
        if default is None or checked.outcome.timing is None:
            return None
        self.job.report(Progress(phase="timing the runtime's options"))
        best = self._best_runtime(timer, checked, default)
        if self._as_timed(best) != default:
            [outcome] = timer.compare([build_of(checked.recipe, checked.kept, best)])
            if outcome.timing is None:
                best = default
            else:
                self._steps = steps_of(checked, self.draft.dispatches, outcome.timing)
                checked.outcome = outcome
        if self._as_timed(best).threads != default.threads:  # The profiles need doing again.
            both = [build_of(checked.recipe, x, best) for x in ({}, checked.kept)]
            profiled = timer.check(both if checked.before else both[1:], profile=True)
            checked.before = checked.before and profiled[0].profile
            checked.after, checked.profiled_run = profiled[-1].profile, profiled[-1].profiled_run
        return None if best == default and default.threads == 1 else best

    def explain(self, report: Report) -> Report:
        """Adds the steps and, where this machine ran the model, its rates."""
        steps = () if report.is_unchanged else self._steps
        if steps and self.draft.stand_in:
            first = steps[0].model_copy(update={"name": "the proposal"})
            steps = (first, *(x for x in steps[1:] if x.name != "recipe"))
        report = report.model_copy(update={"steps": steps})
        if not isinstance(self.runner, LocalRunner):
            return report
        threads = (self._as_timed(report.runtime) if report.runtime else report.platform).threads
        with machine_lock():
            measured = rates_for(self.target.backend, report, threads)
        return report.model_copy(update={"rates": measured})

    def verify(self, model: TunedModel, report: Report) -> Report:
        """Adds the reference's verdict on an ONNX model. No tiles come of one that disagrees."""
        if model.reference is None:
            return report
        self.job.report(Progress(phase="comparing with the reference"))
        picks = {row.signature: row.pick for row in report.rows if row.signature}
        verdict = verdict_on(build_of(report.recipe, picks), model.reference)
        if verdict.status == "differs":
            raise Disagreement(verdict, "no tiles were written")
        found = {"verdict": verdict, "onnx_runtime": verdict.difference}
        return report.model_copy(update=found | {"notes": (*report.notes, *verdict.notes)})

    def _why_not_built(self, builds: Builds, recipe: Recipe) -> str | None:
        """A budget too short for one build goes to the kernels, each of which is checked alone."""
        with machine_lock(), suppress(CompileError, BadInput):
            kernels = len(builds.dispatches(recipe)) if KERNELS in recipe else 0
            return limits.why_no_build_fits(kernels, self.job.budget_s)
        return None

    def _baseline_dispatches(self, builds: Builds, recipes: list[Recipe]) -> list[Dispatch]:
        """Those of IREE's default build. An ONNX model's reference lets it do without that."""
        recipe = stand_in_recipe(recipes) if self.file.is_onnx else None
        if recipe and builds.kernel_graph(recipe):
            kernels = builds.dispatches(recipe)
            call_s = sum(self.advisor.seconds(x, Pick(scheme=x.default_scheme)) for x in kernels)
            budget_s = self.job.budget_s
            self._untuned_fault = limits.why_untuned_is_too_dear(len(kernels), call_s, budget_s)
            if self._untuned_fault:
                return kernels
        try:
            return builds.dispatches(())
        except CompileError as error:
            if recipe is None:
                raise
            self._untuned_fault = f"cannot be compiled ({error.ending.cause})"
            return builds.dispatches(recipe)

    def _draft_proposal(self, builds: Builds, recipe: Recipe) -> None:
        """A resumed job has a better draft. The race reports a recipe that does not compile."""
        if self.job.draft is None:
            with suppress(CompileError, BadInput):
                self.draft.save_proposal(builds, RecipePlan(recipe=recipe, proposals_hold=True))

    def _best_runtime(
        self, timer: ModelTimer, checked: Checked, default: RuntimeOptions
    ) -> RuntimeOptions:
        def left() -> float:
            return self.job.seconds_left() + self._overrun_s

        recipe, traits, timed = checked.recipe, self._traits, self._timed
        best = choose_runtime(timer, recipe, checked.kept, default, left(), traits, timed.elements)
        if default.threads == 1 or not self._sizes.threads_may_vary:
            return best
        build = partial(build_of, recipe, checked.kept)
        threaded = best if best.threads > 1 else default
        cases, margin_s = self._sizes.from_smallest(timed), traits.margin_s
        return choose_threads_by_size(timer, build, threaded, cases, timed, margin_s, left) or best

    def _as_timed(self, runtime: RuntimeOptions) -> RuntimeOptions:
        """The options of a call at the sizes that are timed and profiled."""
        return runtime_for_call(runtime, self._timed.elements)

    def _search(self, model: TunedModel, plan: RecipePlan, reserve: float) -> None:
        def left() -> float:
            return self.job.seconds_left() - reserve

        self.draft.start_search(model.builds, plan, self.request.server is None and left() > 0)
        self.searcher.run(self.draft.dispatches, quantizes(self.draft.dispatches), left)

    def _reserve(self, timer: ModelTimer) -> Reserve:
        runtime = default_runtime(self.target)
        return Reserve(
            timer, self._sizes, runtime, self._traits, self.job.budget_s, self._overrun_s
        )

    @property
    def _overrun_s(self) -> float:
        """What the check may spend beyond the budget. The rest of the margin is for bad guesses."""
        return limits.OVERRUN / 2 * self.job.budget_s

    def _warn_of_short_budget(self, still_needed_s: float) -> None:
        if not self._warned and (words := limits.warn_of_short_budget(self.job, still_needed_s)):
            self._warned = True
            self.draft.notes.append(words)
