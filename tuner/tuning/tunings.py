"""The two kinds of job, step by step."""

from dataclasses import dataclass, field
from typing import Protocol

from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Progress, Report, Row
from ...models.tiles import Pick
from ...models.wire import excess
from ...models.work import ModelWork
from ..advice.advisor import Advisor
from ..building.builds import Builds
from ..jobs.lease import Lease
from ..jobs.request import JobRequest
from ..reading.model_file import ModelFile, read_model, real_inputs
from ..search.runner import Runner
from ..system.machine_lock import machine_lock
from ..system.module_cache import ModuleCache
from ..targets.target import Target
from ..variants.recipes import Recipe
from . import final_check
from .recipe_race import Plan, proposals, race
from .searching import Searcher, row_of
from .whole_model import ModelJudge, Picks, quantizes


class Tuning(Protocol):
    def run(self) -> Report: ...

    def so_far(self) -> Report | None:
        """The best that is known, after `run` was interrupted."""
        ...


@dataclass
class SignatureTuning:
    """Searches on stand-ins, or on a simulator. There is no model to check."""

    request: JobRequest
    advisor: Advisor
    searcher: Searcher
    lease: Lease

    def run(self) -> Report:
        self.searcher.run(self.request.dispatches, self.request.exact_only, self.lease.seconds_left)
        return self.so_far()

    def so_far(self) -> Report:
        findings = self.searcher.findings()
        rows: list[Row] = []
        for number, dispatch in enumerate(self.request.dispatches):
            finding = findings.get(dispatch.signature) if dispatch.signature else None
            if dispatch.signature and finding and finding.pick:
                pick = self.advisor.with_caveat(dispatch.signature, finding.pick)
            else:
                pick = self.advisor.pick(dispatch)
            rows.append(row_of(dispatch, number, pick, finding))
        return Report(platform=self.request.platform, rows=tuple(rows))


@dataclass
class ModelTuning:
    request: JobRequest
    file: ModelFile
    target: Target
    advisor: Advisor
    searcher: Searcher
    lease: Lease
    modules: ModuleCache
    runner: Runner | None
    """For whole models. None where the service searches, and this machine cannot run them."""
    _recipe: Recipe = ()
    _dispatches: list[Dispatch] = field(default_factory=list[Dispatch])
    _proposals: Picks = field(default_factory=Picks)

    def run(self) -> Report:
        lease, file = self.lease, self.file
        lease.report(Progress(phase="reading the model"))
        with machine_lock():
            model = read_model(file, self.target.backend, self.modules)
            inputs = real_inputs(file, model, self.modules)
            builds = Builds(self.target.backend, self.modules, model.module, file.function)
            self._dispatches = builds.dispatches(())
            recipes = builds.recipes() if self.request.recipe is None else [self.request.recipe]
        for dispatch in self._dispatches if file.untrusted else ():
            if dispatch.signature and (why := excess(dispatch.signature)):
                raise BadInput(f"{dispatch.name}: {why}", "model")
        if self.runner is None:
            return self._search_only(builds, recipes[0])

        work = ModelWork(
            platform=self.target.platform,
            module=model.module,
            function=file.function,
            inputs=inputs,
            candidates=(),
            seed=self.request.effort.seed,
        )
        judge = ModelJudge(self.runner, work)
        plan = self._plan(recipes, builds, judge)
        self._prepare(builds, plan.recipe, plan.proposals_hold)
        # The recipe with default tiles, the tuned model, and perhaps that with less in it.
        reserve = judge.seconds_to_compare(2 if plan.recipe else 1)
        self.searcher.run(
            self._dispatches, quantizes(self._dispatches), lambda: lease.seconds_left() - reserve
        )

        lease.report(Progress(phase="checking the whole model"))
        picks = self._picks()
        exact = [
            signature.key for signature, found in self.searcher.findings().items() if found.exact
        ]
        verdict = final_check.check(
            judge, plan.recipe, self._dispatches, picks, exact, lease.seconds_left
        )
        return self._conclude(builds, plan, picks, verdict)

    def so_far(self) -> Report | None:
        if not self._dispatches:
            return None
        return self._report(self._picks(), ("these tiles have not had the whole-model check",))

    def _plan(self, recipes: list[Recipe], builds: Builds, judge: ModelJudge) -> Plan:
        if self.lease.job.plan:
            plan = Plan.model_validate(self.lease.job.plan)
        else:
            plan = race(recipes, builds, self.advisor, judge, self.lease)
            self.lease.save_plan(plan.to_json())
        judge.baseline_s, judge.build_s = plan.baseline_s, plan.build_s
        return plan

    def _prepare(self, builds: Builds, recipe: Recipe, propose: bool) -> None:
        with machine_lock():
            dispatches = builds.dispatches(recipe, with_probes=self.request.server is None)
            picks = proposals(self.advisor, dispatches) if propose else {}
        self._recipe, self._dispatches, self._proposals = recipe, dispatches, picks

    def _search_only(self, builds: Builds, recipe: Recipe) -> Report:
        self._prepare(builds, recipe, propose=True)
        self.searcher.run(self._dispatches, quantizes(self._dispatches), self.lease.seconds_left)
        note = "this machine cannot run the model, so it has not had the whole-model check"
        return self._report(self._picks(), (note,))

    def _picks(self) -> Picks:
        """What the searches found, and the proposals for what they did not reach."""
        findings = self.searcher.findings().items()
        return self._proposals | {signature.key: f.pick for signature, f in findings if f.pick}

    def _conclude(
        self, builds: Builds, plan: Plan, picks: Picks, verdict: final_check.Verdict
    ) -> Report:
        offered = [key for key, pick in picks.items() if pick.scheme]
        lost = [key for key in offered if key not in verdict.kept]
        checked = verdict.outcome.status == "ok"
        self.searcher.judge(
            list(verdict.kept) if checked else [], lost if verdict.conclusive else []
        )
        for key in lost:
            picks[key] = Pick(
                evidence="taken-back", reason="its scheme did not pay in the whole model"
            )
        for key in verdict.kept if checked else ():
            picks[key] = picks[key].model_copy(update={"evidence": "model"})
        if verdict.recipe != self._recipe:
            self._recipe, self._dispatches = verdict.recipe, builds.dispatches(verdict.recipe)
            dropped = Pick(reason="the search was under a recipe that was not kept")
            picks = {d.tunable.key: dropped for d in self._dispatches if d.tunable}
        report = self._report(picks, (*plan.notes, *verdict.notes))
        after = verdict.outcome.profile
        rows = [
            row.model_copy(
                update={
                    "seconds_before": verdict.before.get(row.name),
                    "seconds_after": after.get(row.name),
                }
            )
            for row in report.rows
        ]
        update = {"check": verdict.outcome.status, "timing": verdict.outcome.timing}
        in_model = {"rows": tuple(rows), "timed_in_model": True} if after else {}
        return report.model_copy(update=update | in_model)

    def _report(self, picks: Picks, notes: tuple[str, ...]) -> Report:
        findings = self.searcher.findings()
        rows: list[Row] = []
        for number, dispatch in enumerate(self._dispatches):
            signature = dispatch.tunable
            pick = picks.get(signature.key) if signature else None
            pick = pick or Pick(reason=dispatch.reason or "no scheme was found for it in time")
            rows.append(
                row_of(dispatch, number, pick, findings.get(signature) if signature else None)
            )
        return Report(
            platform=self.target.platform, recipe=self._recipe, rows=tuple(rows), notes=notes
        )
