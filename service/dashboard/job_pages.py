"""Starting, watching and cancelling a job."""

import json
import re
from typing import Annotated, Any, cast

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError

from ...models.errors import BadInput
from ...models.job import ENDED, Progress
from ...models.spelling import dims_of
from ...models.values import Json, first_problem
from ...models.wire import NewJob
from ...tuner.targets.registry import TARGETS
from ..state import Service, Serving
from ..submissions import store_upload, submit_job
from . import columns
from .rendering import page
from .result_pages import jobs_in_brief
from .tables import Table, page_or_csv

router = APIRouter()


class JobForm(BaseModel):
    """All text, so that a mistake comes back in the form as it was typed."""

    file: UploadFile | str = ""
    signatures: str = ""
    target: str = "cpu"
    function: str = ""
    dims: str = ""
    threads: str = ""
    budget_s: str = ""
    trials: str = ""


@router.get("/jobs")
def jobs(request: Request, service: Serving) -> Response:
    return _jobs_page(request, service, JobForm(), None)


@router.post("/jobs")
def start(form: Annotated[JobForm, Form()], request: Request, service: Serving) -> Response:
    try:
        job = submit_job(service, _new_job(service, form))
    except (BadInput, ValidationError) as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else str(error)
        return _jobs_page(request, service, form, problem)
    return RedirectResponse(f"/jobs/{job.id}", 303)


@router.get("/jobs/{job}")
def watch(job: str, request: Request, service: Serving) -> Response:
    found = service.job(job)
    progress = Progress.model_validate(found.progress or {"phase": "waiting for its turn"})
    return page(request, "job.html", job=found, progress=progress, ended=found.state in ENDED)


@router.post("/jobs/{job}/cancel")
def cancel(job: str, service: Serving) -> Response:
    found = service.job(job)
    service.store.jobs.end(found.id, "cancelled")
    return RedirectResponse(f"/jobs/{found.id}", 303)


def _jobs_page(request: Request, service: Service, form: JobForm, problem: str | None) -> Response:
    table = Table(request, "jobs", columns.JOBS, "-Date (UTC)")
    table.of_query(service.store.database, jobs_in_brief())
    values: Json = {"form": form, "problem": problem, "targets": list(TARGETS)}
    return page_or_csv(request, "jobs.html", table, status=422 if problem else 200, **values)


def _new_job(service: Service, form: JobForm) -> NewJob:
    typed = form.model_dump(include={"target", "function", "threads", "budget_s", "trials"})
    fields: Json = {name: text.strip() for name, text in typed.items() if text.strip()}
    fields["dims"] = dims_of(re.findall(r"[^\s,=]+\s*=\s*[^\s,]*|[^\s,]+", form.dims))
    if form.signatures.strip():
        fields["signatures"] = _pasted(form.signatures.strip())
    if not isinstance(form.file, str) and form.file.filename:
        fields["model"] = store_upload(service, form.file.filename, form.file.file).id
    return NewJob.model_validate(fields)


def _pasted(text: str) -> list[Any]:
    """Dispatch names; or a signature, a list of them, or all that `inspect --json` prints."""
    if not text.startswith(("{", "[")):
        return text.replace(",", " ").split()
    try:
        items: list[Any] = json.loads(text if text.startswith("[") else f"[{text}]")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the pasted text is not valid JSON: {error}") from None
    found = (cast(Json, x).get("signature", x) if isinstance(x, dict) else x for x in items)
    return [signature for signature in found if signature]
