"""Runs a stored job to its end, in the process that holds its lease."""

import shutil
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from ...models.errors import BadInput, TiletuneError
from ...models.job import Report
from ...system.faults import MachineFault
from ...system.module_cache import ModuleCache
from ...system.settings import Settings
from ...system.stopping import Stopped
from ..advice.advisor import Advisor
from ..client import Client
from ..measuring.comparing import kept_alive
from ..search.runner import LocalRunner, Runner
from ..search.search import SearchContext
from ..targets.registry import target_for
from ..targets.target import Target
from ..tuning.model_steps import ModelSteps
from ..tuning.remote_searching import RemoteSearcher
from ..tuning.request import JobRequest
from ..tuning.run import ModelTuning, SignatureTuning, Tuning
from ..tuning.searching import LocalSearcher
from .lease import Lease, release_abandoned

MakeRunner = Callable[[Target, ModuleCache], Runner]


class Interrupted(TiletuneError):
    """The run ended early. `report` holds the best so far, and its trials stay in the store."""

    def __init__(self, report: Report | None, cause: str = "interrupted") -> None:
        super().__init__(f"{cause}; the same command goes on from here")
        self.report = report


def execute(lease: Lease, make_runner: MakeRunner = LocalRunner) -> Report:
    """Runs the job and stores its report.

    A crash or a lost database leaves the job open, to go on from its stored trials.
    """
    modules = ModuleCache(Settings().job_folder(lease.job.id))
    tuning = _tuning(lease, modules, make_runner)
    try:
        release_abandoned(lease.store)
        return _run_to_end(lease, tuning, modules)
    except DBAPIError as error:
        if lease.job.for_service:
            raise  # The service starts the job again once the database is back.
        partial = None
        with suppress(DBAPIError):
            partial = tuning.so_far()
        cause = f"the database {lease.store.database.engine.url} failed: {error.orig}"
        raise Interrupted(partial, cause) from None


def _run_to_end(lease: Lease, tuning: Tuning, modules: ModuleCache) -> Report:
    jobs, job = lease.store.jobs, lease.job
    try:
        modules.folder.mkdir(parents=True, exist_ok=True)
        with lease, kept_alive(modules.folder):
            report = tuning.run()
        jobs.end(job.id, "done", holder=lease.holder, report=report)
    except (KeyboardInterrupt, Stopped):
        partial = tuning.so_far()
        jobs.end(job.id, "cancelled", holder=lease.holder)
        if partial:
            jobs.keep_partial(job.id, partial)
        raise Interrupted(partial) from None
    except (TiletuneError, OSError) as error:
        jobs.end(job.id, "failed", holder=lease.holder, error=str(error))
        if isinstance(error, MachineFault):
            raise Interrupted(tuning.so_far(), str(error)) from None
        raise
    finally:
        ended = jobs.get(job.id)
        if ended is None or ended.open_key is None:
            shutil.rmtree(modules.folder, ignore_errors=True)
    return report


def _tuning(lease: Lease, modules: ModuleCache, make_runner: MakeRunner) -> Tuning:
    request = JobRequest.model_validate(lease.job.request)
    target = target_for(request.platform, request.options)
    request = request.model_copy(update={"platform": target.platform})
    advisor, runner = Advisor(target, lease.store), make_runner(target, modules)
    if request.server:
        searcher = RemoteSearcher(Client(request.server), request.platform, request.effort, lease)
    else:
        context = SearchContext(
            lease.store, target, advisor, lease.job.id, runner.source, request.effort.seed
        )
        searcher = LocalSearcher(context, runner, lease, request.effort)
    if request.model is None:
        return SignatureTuning(request, advisor, searcher, lease)
    whole = runner if request.server is None or _can_time(target) else None
    return ModelTuning(
        ModelSteps(request, request.model, target, advisor, searcher, lease, modules, whole)
    )


def _can_time(target: Target) -> bool:
    try:
        target.require_timing()
    except BadInput:
        return False
    return True
