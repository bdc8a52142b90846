"""Cancels a job, so that it leaves the best that is known."""

from ...db.store import Store
from ...db.tables import Job
from ...models.dispatch import by_signature
from ...models.job import Report
from ..advice.advisor import Advisor
from ..search.search import Search, SearchContext
from ..targets.registry import target_for
from ..tuning.request import JobRequest
from ..tuning.run import report_on_signatures
from ..tuning.searching import finding_of
from .lease import is_free


def cancel(store: Store, job_id: str) -> None:
    """A process that runs the job stores its report as it stops. Without one, this does."""
    if not store.jobs.end(job_id, "cancelled") or (job := store.jobs.get(job_id)) is None:
        return
    if job.report is None and is_free(job) and (report := _best_known(store, job)):
        store.jobs.keep_partial(job.id, report)


def _best_known(store: Store, job: Job) -> Report | None:
    """None for a model that has not been read."""
    if job.is_model:
        return Report.model_validate(job.draft) if job.draft else None
    request = JobRequest.model_validate(job.request)
    target = target_for(request.platform, request.options)
    advisor = Advisor(target, store)
    context = SearchContext(
        store, target, advisor, job.id, target.source, exact_only=request.exact_only
    )
    searched = by_signature(list(request.dispatches)) if job.trials else {}
    findings = {x: finding_of(Search(context, x, group)) for x, group in searched.items()}
    return report_on_signatures(request, advisor, findings)
