"""What a run is asked to do. A job stores it."""

from pydantic import Field

from ...compiler.model_file import ModelFile
from ...models.dispatch import Dispatch
from ...models.platform import Platform
from ...models.values import Record
from ..targets.target import LocalOptions

DEFAULT_BUDGET_S = 300
_SLOW_TRIALS = 8


class Effort(Record):
    budget_s: float | None = Field(default=None, gt=0, description="Wall time of the whole job.")
    trials: int | None = Field(default=None, ge=1, description="For each dispatch.")
    seed: int = Field(default=0, ge=0, lt=2**31)
    search_on: bool = Field(
        default=False, description="Search further where there is a result already."
    )

    @property
    def seconds(self) -> float | None:
        return self.budget_s or (None if self.trials else DEFAULT_BUDGET_S)

    def within(self, unit: str, source: str) -> "Effort":
        """Returns the effort for a target. One RTL simulation outlasts the default budget, so
        there the default is a count of trials."""
        slow = unit == "cycles" and source == "measured"
        unset = self.budget_s is None and self.trials is None
        return self.model_copy(update={"trials": _SLOW_TRIALS}) if slow and unset else self


class JobRequest(Record):
    platform: Platform
    effort: Effort = Effort()
    model: ModelFile | None = None
    recipe: tuple[str, ...] | None = Field(default=None, description="None lets the job choose.")
    dispatches: tuple[Dispatch, ...] = ()
    exact_only: bool = Field(
        default=False, description="Winners must give the default's output bit for bit."
    )
    options: LocalOptions = LocalOptions()
    server: str | None = Field(default=None, description="The service that does the searching.")

    @property
    def name(self) -> str:
        if self.model:
            return self.model.name
        first, others = self.dispatches[0], len(self.dispatches) - 1
        name = first.name or (first.signature.summary if first.signature else "")
        return f"{name} and {others} more" if others else name
