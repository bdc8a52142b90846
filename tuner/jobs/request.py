"""What a job is asked to do, as it is stored."""

from pydantic import Field

from ...db.store import Store
from ...db.tables import Job
from ...models.dispatch import Dispatch
from ...models.errors import TiletuneError
from ...models.platform import Platform
from ...models.values import Value, digest
from ..reading.model_file import ModelFile
from ..system.files import file_digest, require_file
from ..targets.target import LocalOptions

DEFAULT_BUDGET_S = 300
_SLOW_TRIALS = 8


class QueueFull(TiletuneError):
    pass


class Effort(Value):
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
        """One RTL simulation outlasts the default budget, so there trials are counted instead."""
        slow = unit == "cycles" and source == "measured"
        unset = self.budget_s is None and self.trials is None
        return self.model_copy(update={"trials": _SLOW_TRIALS}) if slow and unset else self


class JobRequest(Value):
    platform: Platform
    effort: Effort = Effort()
    model: ModelFile | None = None
    recipe: tuple[str, ...] | None = Field(default=None, description="None lets the job choose.")
    dispatches: tuple[Dispatch, ...] = ()
    exact_only: bool = Field(
        default=False, description="Winners must give the default's very bits."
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


def subject_of(model: ModelFile, platform: Platform) -> str:
    return digest(model.identity(), platform.key)


def submit(
    store: Store, request: JobRequest, for_service: bool, most_open: int | None = None
) -> Job:
    """The open job for an equal request, or a finished one that answers it, or a new job."""
    subject = subject_of(request.model, request.platform) if request.model else None
    earlier = store.jobs.verdict(subject) if subject else None
    if earlier and _answers(JobRequest.model_validate(earlier.request), request):
        return earlier
    inputs = request.model.inputs.items() if request.model else ()
    contents = {name: file_digest(require_file(path)) for name, path in inputs}
    key = digest(request.to_json(), subject, contents, for_service)
    if (
        most_open is not None
        and not store.jobs.open_with(key)
        and store.jobs.open_count() >= most_open
    ):
        raise QueueFull(f"the queue is full with {most_open} open jobs; try again later")
    return store.jobs.submit(
        key,
        subject=subject,
        name=request.name,
        is_model=request.model is not None,
        for_service=for_service,
        platform=request.platform.to_json(),
        platform_key=request.platform.key,
        request=request.to_json(),
        budget_s=request.effort.seconds,
    )


def _answers(earlier: JobRequest, request: JobRequest) -> bool:
    assert earlier.model is not None and request.model is not None
    enough = (request.effort.trials or 0) <= (earlier.effort.trials or 0)
    same_recipe = request.recipe in (None, earlier.recipe)
    same_inputs = request.model.inputs in ({}, earlier.model.inputs)
    return enough and same_recipe and same_inputs and not request.effort.search_on
