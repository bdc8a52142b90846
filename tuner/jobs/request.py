"""Submitting a request: it joins an open job, is answered by a finished one, or gets its own."""

from math import inf

from ...compiler.model_file import ModelFile
from ...db.store import Store
from ...db.tables import Job
from ...models.errors import TiletuneError
from ...models.job import Report
from ...models.platform import Platform
from ...models.values import digest
from ...system.files import file_digest, require_file
from ..tuning.request import Effort, JobRequest

__all__ = ["Effort", "JobRequest", "QueueFull", "subject_of", "submit"]


class QueueFull(TiletuneError):
    pass


def subject_of(model: ModelFile, platform: Platform) -> str:
    return digest(model.identity(), platform.key, platform.generator)


def submit(
    store: Store, request: JobRequest, for_service: bool, most_open: int | None = None
) -> Job:
    """Returns a finished job that answers the request, or an open equal one, or a new one."""
    subject = subject_of(request.model, request.platform) if request.model else None
    earlier = store.jobs.latest_done(subject) if subject else None
    if earlier and _is_final(earlier, request) and _answers(earlier, request):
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


def _is_final(job: Job, request: JobRequest) -> bool:
    """Returns whether a finished job did all that tuning the model again would do.

    A longer budget may hold the whole-model check that a shorter one went without.
    """
    report = Report.model_validate(job.report)
    if report.check is None and (request.effort.seconds or inf) > (job.budget_s or inf):
        return False
    return any(row.trials for row in report.rows) and report.check != "disturbed"


def _answers(job: Job, request: JobRequest) -> bool:
    earlier = JobRequest.model_validate(job.request)
    assert earlier.model is not None and request.model is not None
    enough = (request.effort.trials or 0) <= (earlier.effort.trials or 0)
    same_recipe = request.recipe in (None, earlier.recipe)
    same_inputs = request.model.inputs in ({}, earlier.model.inputs)
    return enough and same_recipe and same_inputs and not request.effort.search_on
