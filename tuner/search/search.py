"""The search for one signature, as the loop drives it."""

from collections.abc import Sequence

from ...models.dispatch import Dispatch
from ...models.signature import Signature
from ...models.tiles import Pick
from ...models.work import DispatchWork
from .finals import due_finals, store_winner, stored_pick
from .suggestions import Suggestions
from .trials import SearchContext, Trials

__all__ = ["Search", "SearchContext"]

# A search ends after this many trials without a gain. Cycle counts have no noise to wait out.
_PATIENCE = {"seconds": 96, "cycles": 16}
# A kernel starts from a good scheme, and has far fewer that differ much.
_KERNEL_PATIENCE, _KERNEL_BATCH = 30, 12


class Search(Trials):
    """Joins a signature's trials to the choice of the next ones, and says when to stop.

    For each batch, call `ask`, then `record` for each outcome, then `close`. At the end, run and
    record `finals`, and call `settle`. From then on `pick` holds the result.
    """

    def __init__(
        self, context: SearchContext, signature: Signature, dispatches: Sequence[Dispatch]
    ):
        super().__init__(context, signature, dispatches)
        self._suggestions = Suggestions(self)
        self.open = self._suggestions.open

    @property
    def batch_size(self) -> int:
        """A kernel's candidates share their compiles, so more of them cost little more."""
        usual = self.context.target.batch_size
        return max(usual, _KERNEL_BATCH) if self.signature.kernel else usual

    def ask(self, count: int) -> DispatchWork:
        return self.work(self._suggestions.take(count), "search")

    def close(self, work: DispatchWork) -> None:
        self.refresh()
        self._suggestions.close(work.candidates)

    def finals(self) -> DispatchWork | None:
        return due_finals(self)

    def settle(self) -> None:
        store_winner(self)

    @property
    def pick(self) -> Pick | None:
        return stored_pick(self)

    @property
    def obstacle(self) -> str | None:
        """Why no trial can be checked, if that is so."""
        alike = [trial for trial in self.trials if trial.on_stand_in == self.on_stand_in]
        if alike and all(trial.status == "unchecked" for trial in alike):
            return f"unchecked: {alike[0].detail}"
        return None

    @property
    def exhausted(self) -> bool:
        """Whether nothing is left that is worth trying."""
        started = bool(self.trials or self.open)
        return started and (bool(self.obstacle) or self._suggestions.all_tried())

    @property
    def converged(self) -> bool:
        """Whether the latest trials, as many as the patience allows, all gained under 1%."""
        best, since = 0.0, 0
        for trial in self.trials:
            gained = self.merit(trial) > best * 1.01
            best, since = max(best, self.merit(trial)), 0 if gained else since + 1
        usual = _PATIENCE[self.context.target.unit]
        return since >= (_KERNEL_PATIENCE if self.signature.kernel else usual)
