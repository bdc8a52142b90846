"""Uploads and jobs."""

from collections.abc import AsyncIterable
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Path, Request, UploadFile
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import select

from ...db.tables import Job
from ...models.breakdown import breakdown
from ...models.job import Report, State
from ...models.values import Json
from ...models.wire import JobStatus, LayerFigures, NewJob, Uploaded
from ...tuner.jobs.cancelling import cancel
from ...tuner.targets.registry import target_for
from ..errors import Refusal
from ..event_streams import status_of
from ..modules import MODULE_NAME, checked_module
from ..state import Serving
from ..submissions import submit_job
from ..uploads import store_upload
from .paging import Listing, Window

router = APIRouter(prefix="/v1", tags=["jobs"])


def _job(job: Annotated[str, Path(alias="id")], service: Serving) -> Job:
    return service.job(job)


Found = Annotated[Job, Depends(_job)]


def _report(job: Job) -> Report:
    if job.report is None:
        raise Refusal(409, f"the job is {job.state}, and has no tiles", "id")
    return Report.model_validate(job.report)


@router.post("/models", status_code=201)
def upload_model(file: UploadFile, service: Serving, request: Request) -> Uploaded:
    """MLIR, or ONNX under a name that ends in `.onnx`. It must hold its own weights."""
    return store_upload(service, file.filename, file.file, request.state.secret)


@router.post("/jobs", status_code=202)
def start_job(job: NewJob, service: Serving, request: Request) -> JobStatus:
    """An equal request that is still open, or a model that is tuned already, gives that job."""
    return status_of(submit_job(service, job, request.state.secret))


@router.get("/jobs")
def list_jobs(service: Serving, window: Window, state: State | None = None) -> Listing[JobStatus]:
    """The latest first, without their reports."""
    query = select(Job).where(*([Job.state == state] if state else [])).order_by(Job.created.desc())
    page = service.store.database.page(query, window.limit, window.offset)
    items = [status_of(job).model_copy(update={"report": None}) for job in page.items]
    return Listing(items=items, total=page.total)


@router.get("/jobs/{id}")
def get_job(job: Found) -> JobStatus:
    return status_of(job)


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def job_events(job: Found, service: Serving, request: Request) -> AsyncIterable[JobStatus]:
    """The job's status whenever it changes, until it has ended or the token is revoked."""
    async for status in service.streams.follow(job, request.state.secret):
        # The JSON is made once for all streams. The annotation gives its schema.
        yield cast(JobStatus, ServerSentEvent(raw_data=status))


@router.get("/jobs/{id}/tiles")
def job_tiles(job: Found) -> Json:
    """The tiles file; of a cancelled job, the best so far."""
    report = _report(job)
    return target_for(report.platform).dump_tiles(report.tiles)


@router.get("/jobs/{id}/layers")
def job_layers(job: Found) -> list[LayerFigures]:
    """The report's rows with their shares and limits, the largest share first."""
    return [
        LayerFigures(
            dispatch=line.row.name,
            layers=line.row.layers,
            share=line.share,
            seconds_before=line.before,
            seconds_after=line.after,
            of_limit=line.of_limit,
            bound=line.bound,
            seconds_to_win=line.to_win,
        )
        for line in breakdown(_report(job)).lines
    ]


@router.post("/jobs/{id}/module", response_class=FileResponse)
def job_module(job: Found, service: Serving, request: Request) -> FileResponse:
    """Builds and checks the module with the job's tiles. A large model takes minutes, once."""
    path = checked_module(service, job, request.state.secret)
    return FileResponse(path, media_type="application/octet-stream", filename=MODULE_NAME)


@router.post("/jobs/{id}/cancel")
def cancel_job(job: Found, service: Serving) -> JobStatus:
    """Finished trials are kept. A job that has ended stays as it is."""
    cancel(service.store, job.id)
    return status_of(service.job(job.id))
