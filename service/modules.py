"""Builds a finished job's module, as `tiletune compile` would: `python -m … JOB [--sandbox]`.

It is built when it is first asked for, so that it takes none of the job's budget. It then stays in
the job's folder until that is pruned.
"""

import os
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

from ..db.store import Store
from ..db.tables import Job
from ..models.errors import TiletuneError
from ..models.job import Report
from ..system import children
from ..system.machine_lock import machine_lock
from ..system.settings import Settings
from ..tuner.api import Tuner
from ..tuner.jobs.request import JobRequest
from .errors import Refusal
from .job_process import NICENESS, sandbox_of
from .state import Service
from .uploads import (
    is_storage_full,
    require_models_accepted,
    require_right_to_run,
    storage_full,
    stored_upload,
)

MODULE_NAME = "model.vmfb"
_LIMITS = children.Limits(seconds=3600)
# Each build holds one of the server's threads while it waits for the machine.
_building = threading.BoundedSemaphore(4)


def upload_of(job: Job) -> str | None:
    """The id of the job's model, if that was uploaded. Of any other, the service has no file."""
    model = JobRequest.model_validate(job.request).model if job.is_model else None
    return model.path.name if model and model.untrusted else None


def checked_module(service: Service, job: Job, secret: str | None) -> Path:
    """No module comes of a build that disagrees with its reference."""
    if job.report is None or (upload := upload_of(job)) is None:
        raise Refusal(409, "only a job on an uploaded model has a module, once it has tiles", "id")
    if (path := _path(job.id)).exists():
        return path
    require_models_accepted(service)
    require_right_to_run(service, secret)
    stored_upload(service, upload)
    if is_storage_full(service):
        raise storage_full(service)
    if not _building.acquire(blocking=False):
        raise Refusal(429, "other modules are being built; try again later")
    try:
        address = service.store.database.engine.url.render_as_string(hide_password=False)
        command = [sys.executable, "-P", "-m", __name__, job.id]
        command += ["--sandbox"] * service.is_sandboxed
        ending = children.run(command, _LIMITS, environment={"TILETUNE_DB": address})
    finally:
        _building.release()
    if ending.status != "ok":
        raise Refusal(422, f"the module was not built: {ending.cause}", "id")
    return path


def _path(job: str) -> Path:
    return Settings().job_folder(job) / MODULE_NAME


def _build(job: Job, sandboxed: bool) -> None:
    model, report = JobRequest.model_validate(job.request).model, Report.model_validate(job.report)
    assert model is not None
    path = _path(job.id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with sandbox_of(job) if sandboxed else nullcontext(), machine_lock():
        if not path.exists():  # An equal request may have come first.
            Tuner(like=report.platform.partial).compile(model, path, report.tiles)


if __name__ == "__main__":
    os.nice(NICENESS)
    try:
        if found := Store(Settings().database).jobs.get(sys.argv[1]):
            _build(found, "--sandbox" in sys.argv[2:])
    except TiletuneError as error:
        sys.exit(" ".join(str(error).split()))
