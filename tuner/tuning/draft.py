"""What a model's run has found so far, and the reports that follow from it."""

from dataclasses import dataclass, field

from ...compiler.builds import Builds
from ...compiler.iree.recipes.steps import Recipe
from ...models.dispatch import Dispatch
from ...models.job import Report, Row, SizeResult
from ...models.runtime_options import RuntimeOptions
from ...models.tiles import Pick
from ...models.typical import Typical
from ...system.machine_lock import machine_lock
from ..advice.advisor import Advisor
from ..tiles.kernel_coverage import kernel_warnings
from .explaining import with_profiles
from .final_check import Checked
from .job import RunningJob
from .recipe_race import RecipePlan, proposals, proposed_rows
from .searching import Searcher, row_of
from .whole_model import Picks

_UNCHECKED = "these tiles have not had the whole-model check"


@dataclass
class Draft:
    """It is saved with the job at each step, so that a cancelled run leaves its best."""

    advisor: Advisor
    searcher: Searcher
    job: RunningJob
    recipe: Recipe = ()
    dispatches: list[Dispatch] = field(default_factory=list[Dispatch])
    notes: list[str] = field(default_factory=list[str])
    typical: Typical = field(default_factory=dict[str, tuple[int, ...]])
    stand_in: Recipe | None = None
    """The recipe whose proposal is the baseline, where IREE's default build is not."""
    by_size: tuple[SizeResult, ...] = ()
    _proposals: Picks = field(default_factory=Picks)
    _warnings: list[str] = field(default_factory=list[str])
    """Those that hold for the recipe that is being tried."""
    _searching: bool = False
    """Whether the searches know better than what was last saved."""

    def save_proposal(self, builds: Builds, plan: RecipePlan) -> None:
        draft = Report(
            platform=self.advisor.target.platform,
            recipe=plan.recipe,
            typical=self.typical or None,
            rows=proposed_rows(plan, builds, self.advisor),
            notes=(*self.notes, _UNCHECKED),
        )
        self._searching = False
        self.job.save_draft(draft)

    def start_search(self, builds: Builds, plan: RecipePlan, with_probes: bool) -> None:
        with machine_lock():
            dispatches = builds.dispatches(plan.recipe, with_probes)
            picks = proposals(self.advisor, dispatches) if plan.proposals_hold else {}
            self._warnings = [f"warning: {x}" for x in kernel_warnings(builds, plan.recipe)]
        self.recipe, self.dispatches, self._proposals = plan.recipe, dispatches, picks
        self._searching = True
        self.job.save_draft(self.report(self.picks(), _UNCHECKED))

    def save_checked(self, checked: Checked) -> None:
        self._searching = False
        self.job.save_draft(self.checked_report(checked, None))

    def so_far(self) -> Report | None:
        return self.report(self.picks(), _UNCHECKED) if self._searching else self.job.draft

    def picks(self) -> Picks:
        """Returns what the searches found, and the proposals for what they did not reach."""
        found = {s.key: f.pick for s, f in self.searcher.findings().items() if f.pick}
        own = {dispatch.tunable.key for dispatch in self.dispatches if dispatch.tunable}
        return {key: pick for key, pick in (self._proposals | found).items() if key in own}

    def changed(self, picks: Picks) -> set[str]:
        """The signature keys whose picks are not what a build takes by default."""
        usual = {x.signature.key: x.default_scheme for x in self.dispatches if x.signature}
        return {key for key, x in picks.items() if x.scheme not in (None, usual.get(key))}

    def checked_report(self, checked: Checked, runtime: RuntimeOptions | None) -> Report:
        picks = self.picks()
        for key in self.changed(picks) & checked.taken_back.keys():
            picks[key] = Pick(evidence="taken-back", reason=checked.taken_back[key])
        for key in checked.kept if checked.outcome.status == "ok" else ():
            picks[key] = picks[key].model_copy(update={"evidence": "model"})
        report = with_profiles(self.report(picks), checked, self.dispatches)
        found = {"check": checked.outcome.status, "timing": checked.outcome.timing}
        return report.model_copy(update=found | {"runtime": runtime})

    def report(self, picks: Picks, *notes: str) -> Report:
        findings = self.searcher.findings()
        rows: list[Row] = []
        for number, dispatch in enumerate(self.dispatches):
            signature = dispatch.tunable
            pick = picks.get(signature.key) if signature else None
            pick = pick or Pick(reason=dispatch.reason or "no scheme was found for it in time")
            finding = findings.get(signature) if signature else None
            rows.append(row_of(dispatch, number, pick, finding))
        return Report(
            platform=self.advisor.target.platform,
            recipe=self.recipe,
            typical=self.typical or None,
            baseline="proposal" if self.stand_in else None,
            by_size=self.by_size or None,
            rows=tuple(rows),
            notes=tuple(dict.fromkeys([*self.notes, *self._warnings, *notes])),
        )
