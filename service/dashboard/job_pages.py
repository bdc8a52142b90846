"""Starting, watching and cancelling a job."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import RedirectResponse

from ...db.tables import Job
from ...models.errors import BadInput, TiletuneError
from ...models.job import ENDED, Progress, Report
from ...models.values import Json
from ...tuner.jobs.cancelling import cancel
from ...tuner.jobs.request import JobRequest, QueueFull
from ...tuner.targets.registry import TARGETS
from ..errors import RETRY_AFTER_S, Refusal
from ..event_streams import is_stopping
from ..modules import upload_of
from ..routes.jobs import job_module
from ..state import Service, Serving
from ..submissions import submit_job
from ..uploads import store_upload, stored_upload
from . import columns, outcomes
from .form_words import in_form_words
from .job_form import JobForm, size_hints, tunable_inputs
from .rendering import page
from .result_pages import jobs_in_brief
from .tables import Table, page_or_csv

router = APIRouter()


@router.get("/jobs")
def jobs(request: Request, service: Serving, like: str = "") -> Response:
    """`like` names a job whose settings fill the form."""
    form = JobForm.of_job(service.job(like)) if like else JobForm()
    return _jobs_page(request, service, form, like=bool(like))


@router.post("/jobs/model")
def choose_model(file: UploadFile, request: Request, service: Serving) -> Json:
    """Takes the file as soon as it is chosen, so that the form can list its dynamic sizes."""
    accept = partial(tunable_inputs, service)
    uploaded = store_upload(service, file.filename, file.file, request.state.secret, accept)
    return uploaded.to_json() | size_hints(accept(stored_upload(service, uploaded.id)))


@router.post("/jobs")
def start(form: Annotated[JobForm, Form()], request: Request, service: Serving) -> Response:
    secret: str | None = request.state.secret
    accept = partial(tunable_inputs, service)
    try:
        if not isinstance(form.file, str) and form.file.filename:
            form.model = store_upload(
                service, form.file.filename, form.file.file, secret, accept
            ).id
        asked = form.new_job()
        if form.model:
            accept(stored_upload(service, form.model)).check(asked.function, {}, {})
        job = submit_job(service, asked, secret)
    except Refusal as error:
        return _jobs_page(request, service, form, error.status_code, error.detail)
    except QueueFull as error:
        refused = _jobs_page(request, service, form, 429, str(error))
        refused.headers["Retry-After"] = str(RETRY_AFTER_S[429])
        return refused
    except BadInput as error:
        return _jobs_page(request, service, form, 422, in_form_words(str(error)))
    if job.state == "done":
        return _jobs_page(request, service, form, tuned=job)
    return RedirectResponse(f"/jobs/{job.id}", 303)


@router.get("/jobs/{job}")
def watch(job: str, request: Request, service: Serving) -> Response:
    found = service.job(job)
    report = Report.model_validate(found.report) if found.report else None
    stopping, reports = is_stopping(service.store, found), service.reports.refresh()
    return page(
        request,
        "job.html",
        job=found,
        state="stopping" if stopping else outcomes.state_text(found, reports),
        progress=Progress.model_validate(found.progress or {"phase": "waiting for its turn"}),
        ended=found.state in ENDED and not stopping,
        report=report,
        model=JobRequest.model_validate(found.request).model if found.is_model else None,
        has_module=bool(report and upload_of(found)),
        unchanged=report and report.is_unchanged,
        notes=outcomes.notes(service.store, found, report) if report else [],
    )


@router.post("/jobs/{job}/cancel")
def cancel_job(job: str, service: Serving) -> Response:
    found = service.job(job)
    cancel(service.store, found.id)
    return RedirectResponse(f"/jobs/{found.id}", 303)


@router.post("/jobs/{job}/module")
def download_module(job: str, request: Request, service: Serving) -> Response:
    """The API's route, but with its errors as pages."""
    return job_module(service.job(job), service, request)


def _jobs_page(
    request: Request,
    service: Service,
    form: JobForm,
    status: int = 200,
    problem: str | None = None,
    like: bool = False,
    tuned: Job | None = None,
) -> Response:
    table = Table(request, "jobs", columns.jobs(service.reports.refresh()), "-Date (UTC)")
    table.of_query(service.store.database, jobs_in_brief())
    values: Json = {"form": form, "problem": problem, "targets": list(TARGETS)}
    values |= {"like": like, "tuned": tuned, "upload": None, "hints": None}
    if form.model and request.state.access == "write":
        with suppress(BadInput, TiletuneError, Refusal):  # Then the form offers no file.
            upload = stored_upload(service, form.model)
            values |= {"upload": upload, "hints": size_hints(tunable_inputs(service, upload))}
    return page_or_csv(request, "jobs.html", table, status=status, **values)
