"""Decides whether a search's picks stand: right, and faster at every typical size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.job import Progress, SizeResult
from ...models.typical import DynamicSizes
from ..reference.checking import Reference
from . import final_check
from .baseline import verdict_on
from .draft import Draft
from .final_check import Checked
from .size_check import against_proposal, check_sizes, why_slower
from .whole_model import ModelTimer, Picks, build_of

_WRONG = "with all schemes the model's results were wrong"


@dataclass(frozen=True)
class ModelCheck:
    """Why a build fails goes into the draft's notes."""

    draft: Draft
    timer: ModelTimer
    reference: Reference | None
    sizes: DynamicSizes
    proposed: Recipe
    """The recipe that a user gets with no tuning."""
    seconds_left: Callable[[], float]

    def run(self) -> tuple[Checked, tuple[SizeResult, ...]]:
        """Picks that are wrong, or slower than the proposal, give way to the defaults."""
        checked = self._checked_with(self.draft.picks())
        if self._disagrees(checked) and checked.recipe and checked.kept:
            checked = self._without_schemes(checked, _WRONG)
        checked.pays &= not self._disagrees(checked)
        sized = self._check_sizes(checked)
        if checked.pays and (why := self._why_slower(checked, sized)):
            self.draft.notes.append(why)
            if checked.recipe == self.proposed and not self.draft.stand_in:
                checked = self._without_schemes(checked, why)
                checked.pays &= not self._disagrees(checked)
                sized = self._check_sizes(checked)
            else:
                checked.pays = False
        return checked, sized if checked.pays else ()

    def _checked_with(self, picks: Picks) -> Checked:
        draft = self.draft
        exact = [s.key for s, found in draft.searcher.findings().items() if found.exact]
        return final_check.check(
            self.timer, draft.recipe, draft.dispatches, picks, exact, self.seconds_left
        )

    def _without_schemes(self, last: Checked, reason: str) -> Checked:
        checked = self._checked_with({})
        checked.taken_back = last.taken_back | dict.fromkeys(last.kept, reason)
        return checked

    def _check_sizes(self, checked: Checked) -> tuple[SizeResult, ...]:
        if not checked.pays:
            return ()
        build = build_of(checked.recipe, checked.kept)
        sized = check_sizes(self.timer, build, self.sizes, checked.outcome)
        checked.pays = not sized.failure
        self.draft.notes += [sized.failure] if sized.failure else []
        return sized.results

    def _why_slower(self, checked: Checked, sized: Sequence[SizeResult]) -> str | None:
        """Than the proposed kernels."""
        if self.draft.stand_in:
            return why_slower([x.timing for x in sized])
        is_tuned = self.draft.changed(checked.kept) or checked.recipe != self.proposed
        if not (KERNELS in checked.recipe and is_tuned):
            return None
        build, proposal = build_of(checked.recipe, checked.kept), build_of(self.proposed, {})
        return why_slower(against_proposal(self.timer, build, proposal, self.sizes))

    def _disagrees(self, checked: Checked) -> bool:
        if not (checked.pays and self.reference):
            return False
        self.draft.job.report(Progress(phase="comparing with the reference"))
        verdict = verdict_on(build_of(checked.recipe, checked.kept), self.reference)
        self.draft.notes += [str(verdict)] if verdict.status == "differs" else []
        return verdict.status == "differs"
