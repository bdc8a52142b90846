"""The process that runs one job of the service: `python -m … JOB`."""

import os
import sys
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import OperationalError

from ..db.database import Unavailable
from ..db.store import Store
from ..models.errors import TiletuneError
from ..tuner.jobs.execute import MakeRunner, execute
from ..tuner.jobs.lease import Lease
from ..tuner.search.runner import LocalRunner
from ..tuner.system.settings import Settings


def run(job_id: str) -> None:
    store = Store(Settings().database)
    job = store.jobs.get(job_id)
    if job and (lease := Lease(store, job, lambda progress, left: None)).take():
        with suppress(TiletuneError):  # The job's row has the cause.
            execute(lease, _runner(store, job_id))


def _runner(store: Store, job: str) -> MakeRunner:
    if broker := os.environ.get("TILETUNE_BROKER"):
        from .fleet.runner import FleetRunner  # Celery is an extra.

        return partial(FleetRunner, store, broker, job)
    return LocalRunner


if __name__ == "__main__":
    try:
        run(sys.argv[1])
    except (OperationalError, Unavailable):
        sys.exit(os.EX_TEMPFAIL)
