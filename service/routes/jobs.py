"""Uploads and jobs."""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Path, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse
from sqlalchemy import select

from ...db.tables import Job
from ...models.job import ENDED, Report, State
from ...models.values import Json
from ...models.wire import JobStatus, NewJob, Uploaded
from ...tuner.targets.registry import target_for
from ..errors import Refusal
from ..state import Serving
from ..submissions import store_upload, submit_job
from .paging import Listing, Window

router = APIRouter(prefix="/v1", tags=["jobs"])
_EVENT_EVERY_S = 0.5


def _job(job: Annotated[str, Path(alias="id")], service: Serving) -> Job:
    return service.job(job)


Found = Annotated[Job, Depends(_job)]


@router.post("/models", status_code=201)
def upload_model(file: UploadFile, service: Serving) -> Uploaded:
    """MLIR, or ONNX under a name that ends in `.onnx`. It must hold its own weights."""
    return store_upload(service, file.filename, file.file)


@router.post("/jobs", status_code=202)
def start_job(job: NewJob, service: Serving) -> JobStatus:
    """An equal request that is still open, or a model that is tuned already, gives that job."""
    return _status(submit_job(service, job))


@router.get("/jobs")
def list_jobs(service: Serving, window: Window, state: State | None = None) -> Listing[JobStatus]:
    """The latest first, without their reports."""
    query = select(Job).where(*([Job.state == state] if state else [])).order_by(Job.created.desc())
    page = service.store.database.page(query, window.limit, window.offset)
    items = [_status(job).model_copy(update={"report": None}) for job in page.items]
    return Listing(items=items, total=page.total)


@router.get("/jobs/{id}")
def get_job(job: Found) -> JobStatus:
    return _status(job)


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def job_events(job: Found, service: Serving) -> AsyncIterable[JobStatus]:
    """The job's status whenever it changes, until it has ended."""
    last = None
    while True:
        if (status := _status(job)) != last:
            yield (last := status)
        if status.state in ENDED:
            return
        await asyncio.sleep(_EVENT_EVERY_S)
        job = await run_in_threadpool(service.job, job.id)


@router.get("/jobs/{id}/tiles")
def job_tiles(job: Found) -> Json:
    """The tiles file; of a cancelled job, the best so far."""
    if job.report is None:
        raise Refusal(409, f"the job is {job.state}, and has no tiles", "id")
    report = Report.model_validate(job.report)
    return target_for(report.platform).dump_tiles(report.tiles)


@router.post("/jobs/{id}/cancel")
def cancel_job(job: Found, service: Serving) -> JobStatus:
    """Finished trials are kept. A job that has ended stays as it is."""
    service.store.jobs.end(job.id, "cancelled")
    return _status(service.job(job.id))


def _status(job: Job) -> JobStatus:
    return JobStatus.model_validate(job, from_attributes=True)
