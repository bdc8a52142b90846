"""The process that runs one job of the service: `python -m … JOB [--sandbox]`."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from sqlalchemy.exc import OperationalError

from ..db.database import Unavailable
from ..db.store import Store
from ..db.tables import Job
from ..models.errors import TiletuneError
from ..system.sandbox import Sandbox, confining
from ..system.settings import Settings
from ..tuner.jobs.execute import MakeRunner, execute
from ..tuner.jobs.lease import Lease
from ..tuner.jobs.request import JobRequest
from ..tuner.search.runner import LocalRunner

# Queries go first. A timing that they disturb is taken again.
NICENESS = 15


def run(job_id: str, sandboxed: bool) -> None:
    store = Store(Settings().database)
    job = store.jobs.get(job_id)
    if job and (lease := Lease(store, job, lambda progress, left: None)).take():
        # The job's row has the cause of an error.
        with sandbox_of(job) if sandboxed else nullcontext(), suppress(TiletuneError):
            execute(lease, _runner(store, job_id))


def sandbox_of(job: Job) -> AbstractContextManager[None]:
    """Lets the job's children see its own folder and its own upload, and no other."""
    model = JobRequest.model_validate(job.request).model
    upload = (model.path,) if model else ()
    return confining(Sandbox(Settings().job_folder(job.id), upload, observed=os.getppid()))


def _runner(store: Store, job: str) -> MakeRunner:
    if broker := os.environ.get("TILETUNE_BROKER"):
        from .fleet.runner import FleetRunner  # Celery is an extra.

        return partial(FleetRunner, store, broker, job)
    return LocalRunner


if __name__ == "__main__":
    os.nice(NICENESS)
    try:
        run(sys.argv[1], "--sandbox" in sys.argv[2:])
    except (OperationalError, Unavailable):
        sys.exit(os.EX_TEMPFAIL)
