"""The steps of a model's run, and what they hand on. `run.py` calls them in order."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ...compiler.builds import Builds
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...compiler.model_file import ModelFile, read_model, real_inputs
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Progress, Report, Row, SizeResult, TuningStep
from ...models.runtime_options import RuntimeOptions
from ...models.tiles import Pick
from ...models.typical import Case, DynamicSizes, Typical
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
from ..tiles.kernel_coverage import kernel_warnings
from . import final_check, limits
from .baseline import stand_in_recipe, timer_for, verdict_on, without_untuned
from .explaining import rates_for, steps_of, with_profiles
from .final_check import Checked
from .job import RunningJob
from .recipe_race import Ranking, RecipePlan, proposals, proposed_rows, race
from .request import JobRequest
from .reserve import Reserve
from .runtime_choice import (
    ModuleTraits,
    choose_runtime,
    choose_threads_by_size,
    default_runtime,
)
from .searching import Searcher, row_of
from .size_check import (
    against_proposal,
    assumed_sizes_note,
    check_sizes,
    typical_as_given,
    why_slower,
)
from .whole_model import ModelTimer, Picks, build_of, quantizes

_NO_GAIN = "nothing was shown to make the whole model faster, so it keeps IREE's defaults"
_REQUANTIZED = (
    "the model quantizes activations, so its outputs agree only up to that rounding noise; "
    "judge its accuracy on your own data"
)
_WRONG = "with all schemes the model's results were wrong"
_UNCHECKED = "these tiles have not had the whole-model check"


@dataclass(frozen=True)
class TunedModel:
    builds: Builds
    recipes: list[Recipe]
    """Those worth a look, the likeliest winner first."""
    timer: ModelTimer | None
    """None where a service searches, and this machine cannot run the model."""
    reference: Reference | None
    """None for MLIR, whose reference is the untuned build."""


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
    _recipe: Recipe = ()
    _dispatches: list[Dispatch] = field(default_factory=list[Dispatch])
    _proposals: Picks = field(default_factory=Picks)
    _checked: Checked | None = None
    _notes: list[str] = field(default_factory=list[str])
    _sizes: DynamicSizes = field(default_factory=DynamicSizes)
    _timed: Case = field(default_factory=Case)
    _by_size: tuple[SizeResult, ...] = ()
    _steps: tuple[TuningStep, ...] = ()
    _traits: ModuleTraits = field(default_factory=ModuleTraits)
    _warned: bool = False
    _searching: bool = False
    """Whether the searches know better than the job's draft."""
    _typical: Typical = field(default_factory=dict[str, tuple[int, ...]])
    _untuned_fault: str | None = None
    _stand_in: Recipe | None = None
    _warnings: list[str] = field(default_factory=list[str])
    """Those that hold for the recipe that is being tried."""

    def read(self) -> TunedModel:
        """Imports the model and lists its dispatches. Refuses or warns if it is too large."""
        file, request = self.file, self.request
        self.job.report(Progress(phase="reading the model"))
        with machine_lock():
            model = read_model(file, self.target.backend, self.modules)
            inputs = real_inputs(file, model, self.modules)
            builds = Builds(self.target.backend, self.modules, model, file.function)
            self._sizes = builds.dynamic_sizes()
            self._notes += assumed_sizes_note(self._sizes)
            self._typical = typical_as_given(file, builds)
            recipes = builds.recipes() if request.recipe is None else [request.recipe]
        if recipes[0]:
            self._draft_proposal(builds, recipes[0])
        with machine_lock():
            start = time.monotonic()
            self._dispatches = self._baseline_dispatches(builds, recipes)
            configuring_s = time.monotonic() - start
        self._draft_proposal(builds, recipes[0])
        seed = request.effort.seed
        reference = Reference(builds, file, seed, for_timing=True) if file.is_onnx else None
        for dispatch in self._dispatches if file.untrusted else ():
            if dispatch.signature and (why := excess(dispatch.signature)):
                raise BadInput(f"{dispatch.name}: {why}", "model")
        if self.runner is None:
            return TunedModel(builds, recipes, None, reference)
        if not file.untrusted:
            limits.require_timeable(self._dispatches)
        count, only_kernels = len(self._dispatches), self._untuned_fault is not None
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
            fault, on_lead = self._untuned_fault, partial(self._draft, model.builds)
            ranking = without_untuned(recipes, fault, timer, self._sizes, self.job) or race(
                model.recipes, model.builds, self.advisor, timer, self.job, on_lead
            )
            self.job.save_plan(ranking.to_json())
        timer.untuned_s, timer.tuned_s = ranking.untuned_s, ranking.tuned_s
        timer.build_s, self._stand_in = ranking.build_s, ranking.stand_in
        if ranking.stand_in:
            timer.use_as_untuned(ranking.stand_in)
        self._notes += ranking.notes
        self._warn_of_short_budget(timer.seconds_to_compare(1, against_untuned=True))
        return ranking.plans

    def search(self, model: TunedModel, plan: RecipePlan, timer: ModelTimer) -> None:
        """Searches under the plan's recipe, in the time that the later steps do not need."""
        with machine_lock():
            self._traits = ModuleTraits.of(model.builds, plan.recipe)
        reserve = self._reserve(timer).after_search(model.reference is not None, plan.recipe)
        self._search(model, plan, reserve)

    def search_without_check(self, model: TunedModel) -> Report:
        self._search(model, RecipePlan(recipe=model.recipes[0], proposals_hold=True), reserve=0)
        note = "this machine cannot run the model, so it has not had the whole-model check"
        return self.verify(model, self._report(self._picks(), note))

    def check(self, model: TunedModel, timer: ModelTimer) -> Checked:
        """Holds the picks against the whole model, and stores which of them it kept."""
        self.job.report(Progress(phase="checking the whole model"))
        checked = self._checked_with(timer, self._picks())
        if self._disagrees(model, checked) and checked.recipe and checked.kept:
            checked = self._without_schemes(timer, checked, _WRONG)
        checked.pays &= not self._disagrees(model, checked)
        sized = self._check_sizes(timer, checked)
        if checked.pays and (why := self._why_slower(model, timer, checked, sized)):
            self._notes.append(why)
            if checked.recipe == model.recipes[0] and not self._stand_in:
                checked = self._without_schemes(timer, checked, why)
                checked.pays &= not self._disagrees(model, checked)
                sized = self._check_sizes(timer, checked)
            else:
                checked.pays = False
        self._checked, self._by_size = checked, sized if checked.pays else ()
        self._notes += checked.notes
        if checked.pays and checked.outcome.status == "ok":
            self.searcher.confirm(list(checked.kept))
            if KERNELS in checked.recipe and quantizes(self._dispatches):
                self._notes.append(_REQUANTIZED)
        elif self._recipe and not self._stand_in:
            self._notes.append(f"recipe {'+'.join(self._recipe)} was not shown to pay")
        self._searching = False
        if checked.pays:
            self.job.save_draft(self.report(checked, None))
        else:
            self._draft(model.builds, RecipePlan(recipe=timer.untuned.recipe))
        return checked

    def keep_untuned(self, timer: ModelTimer) -> Checked:
        """Gives up the schemes of the last check, which was of the untuned build's recipe."""
        assert self._checked is not None
        last, outcome = self._checked, self._checked.outcome
        if last.kept:
            [outcome] = timer.compare([timer.untuned])
        if not self._stand_in and (last.kept or last.taken_back or self.request.recipe):
            self._notes.append(_NO_GAIN)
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
        self._steps = steps_of(checked, self._dispatches, None)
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
                self._steps = steps_of(checked, self._dispatches, outcome.timing)
                checked.outcome = outcome
        if self._as_timed(best).threads != default.threads:  # The profiles need doing again.
            both = [build_of(checked.recipe, x, best) for x in ({}, checked.kept)]
            profiled = timer.check(both if checked.before else both[1:], profile=True)
            checked.before = checked.before and profiled[0].profile
            checked.after, checked.profiled_run = profiled[-1].profile, profiled[-1].profiled_run
        return None if best == default and default.threads == 1 else best

    def report(self, checked: Checked, runtime: RuntimeOptions | None) -> Report:
        picks = self._picks()
        for key, reason in checked.taken_back.items():
            picks[key] = Pick(evidence="taken-back", reason=reason)
        for key in checked.kept if checked.outcome.status == "ok" else ():
            picks[key] = picks[key].model_copy(update={"evidence": "model"})
        report = with_profiles(self._report(picks), checked, self._dispatches)
        found = {"check": checked.outcome.status, "timing": checked.outcome.timing}
        return report.model_copy(update=found | {"runtime": runtime})

    def explain(self, report: Report) -> Report:
        """Adds the steps and, where this machine ran the model, its rates."""
        steps = () if report.is_unchanged else self._steps
        if steps and self._stand_in:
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

    def so_far(self) -> Report | None:
        return self._report(self._picks(), _UNCHECKED) if self._searching else self.job.draft

    def _baseline_dispatches(self, builds: Builds, recipes: list[Recipe]) -> list[Dispatch]:
        """Those of IREE's default build. An ONNX model's reference lets it do without that."""
        recipe = stand_in_recipe(recipes) if self.file.is_onnx else None
        if recipe and builds.kernel_graph(recipe):
            kernels = builds.dispatches(recipe)
            self._untuned_fault = limits.why_untuned_is_too_dear(len(kernels), self.job.budget_s)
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
                self._draft(builds, RecipePlan(recipe=recipe, proposals_hold=True))

    def _draft(self, builds: Builds, plan: RecipePlan) -> None:
        draft = Report(
            platform=self.target.platform,
            recipe=plan.recipe,
            typical=self._typical or None,
            rows=proposed_rows(plan, builds, self.advisor),
            notes=(*self._notes, _UNCHECKED),
        )
        self.job.save_draft(draft)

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

    def _checked_with(self, timer: ModelTimer, picks: Picks) -> Checked:
        exact = [s.key for s, found in self.searcher.findings().items() if found.exact]
        spare = self._overrun_s - self._reserve(timer).for_runtime()
        return final_check.check(
            timer,
            self._recipe,
            self._dispatches,
            picks,
            exact,
            lambda: self.job.seconds_left() + spare,
        )

    def _without_schemes(self, timer: ModelTimer, last: Checked, reason: str) -> Checked:
        checked = self._checked_with(timer, {})
        checked.taken_back = last.taken_back | dict.fromkeys(last.kept, reason)
        return checked

    def _check_sizes(self, timer: ModelTimer, checked: Checked) -> tuple[SizeResult, ...]:
        if not checked.pays:
            return ()
        build = build_of(checked.recipe, checked.kept)
        sized = check_sizes(timer, build, self._sizes, checked.outcome)
        checked.pays = not sized.failure
        self._notes += [sized.failure] if sized.failure else []
        return sized.results

    def _why_slower(
        self, model: TunedModel, timer: ModelTimer, checked: Checked, sized: Sequence[SizeResult]
    ) -> str | None:
        """Than the proposed kernels, which a user gets with no tuning."""
        if self._stand_in:
            return why_slower([x.timing for x in sized])
        recipe, usual = model.recipes[0], [x.default_scheme for x in self._dispatches]
        keys = [x.signature and x.signature.key for x in self._dispatches]
        is_tuned = any(x.scheme != usual[keys.index(key)] for key, x in checked.kept.items())
        if KERNELS not in checked.recipe or not (is_tuned or checked.recipe != recipe):
            return None
        build, proposal = build_of(checked.recipe, checked.kept), build_of(recipe, {})
        return why_slower(against_proposal(timer, build, proposal, self._sizes))

    def _disagrees(self, model: TunedModel, checked: Checked) -> bool:
        if not (checked.pays and model.reference):
            return False
        self.job.report(Progress(phase="comparing with the reference"))
        verdict = verdict_on(build_of(checked.recipe, checked.kept), model.reference)
        self._notes += [str(verdict)] if verdict.status == "differs" else []
        return verdict.status == "differs"

    def _search(self, model: TunedModel, plan: RecipePlan, reserve: float) -> None:
        def left() -> float:
            return self.job.seconds_left() - reserve

        with_probes = self.request.server is None and left() > 0
        with machine_lock():
            dispatches = model.builds.dispatches(plan.recipe, with_probes)
            picks = proposals(self.advisor, dispatches) if plan.proposals_hold else {}
            self._warnings = [f"warning: {x}" for x in kernel_warnings(model.builds, plan.recipe)]
        self._recipe, self._dispatches, self._proposals = plan.recipe, dispatches, picks
        self._searching = True
        self.job.save_draft(self._report(self._picks(), _UNCHECKED))
        self.searcher.run(dispatches, quantizes(dispatches), left)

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
            self._notes.append(words)

    def _picks(self) -> Picks:
        """Returns what the searches found, and the proposals for what they did not reach."""
        found = {s.key: f.pick for s, f in self.searcher.findings().items() if f.pick}
        own = {dispatch.tunable.key for dispatch in self._dispatches if dispatch.tunable}
        return {key: pick for key, pick in (self._proposals | found).items() if key in own}

    def _report(self, picks: Picks, *notes: str) -> Report:
        findings = self.searcher.findings()
        rows: list[Row] = []
        for number, dispatch in enumerate(self._dispatches):
            signature = dispatch.tunable
            pick = picks.get(signature.key) if signature else None
            pick = pick or Pick(reason=dispatch.reason or "no scheme was found for it in time")
            finding = findings.get(signature) if signature else None
            rows.append(row_of(dispatch, number, pick, finding))
        return Report(
            platform=self.target.platform,
            recipe=self._recipe,
            typical=self._typical or None,
            baseline="proposal" if self._stand_in else None,
            by_size=self._by_size or None,
            rows=tuple(rows),
            notes=tuple(dict.fromkeys([*self._notes, *self._warnings, *notes])),
        )
