"""Queries: a signature in, a scheme out, at once."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.wire import Answer, BatchAnswer, BatchQuery, Query
from ...tuner.tiles.proposing import answer_batch, dispatches_of
from ..guard import require_write
from ..state import Service, Serving
from ..submissions import named_signature, queue_misses

router = APIRouter(prefix="/v1/tiles", tags=["queries"])


@router.post("/query")
async def query(query: Query, service: Serving, request: Request) -> Answer:
    """The stored best for the platform, else the cost model's pick."""
    if (query.signature is None) == (query.dispatch is None):
        raise BadInput("a query takes either a signature or a dispatch name", "signature")
    if query.tune_misses:
        require_write(request, "tune_misses")
    with service.metrics.query_seconds.time():
        answer = _measured(service, query) or await run_in_threadpool(_answer, service, query)
    service.metrics.answers.labels(answer.source).inc()
    return answer


@router.post("/query/batch")
def query_batch(query: BatchQuery, service: Serving, request: Request) -> BatchAnswer:
    """A whole model in one call: its signatures under each recipe, and which recipe is best."""
    if query.tune_misses:
        require_write(request, "tune_misses")
    platform = service.platform(query)
    answer = answer_batch(service.advisors.get(platform, query.mode), query)
    best = [recipe.recipe for recipe in query.recipes].index(answer.best)
    for pick in answer.recipes[best].picks:
        service.metrics.answers.labels(pick.source).inc()
    asked = dispatches_of(query.recipes[best]) if query.tune_misses else []
    return answer.model_copy(update={"job": queue_misses(service, platform, asked)})


def _measured(service: Service, query: Query) -> Answer | None:
    """Returns a measured winner. It needs no thread: the look-up takes less than the change."""
    if query.signature is None or (platform := service.familiar_platform(query)) is None:
        return None
    pick = service.store.studies.pick(platform, query.signature)
    found = pick and pick.source == "measured"
    return Answer(**vars(pick), signature=query.signature.key) if found else None


def _answer(service: Service, query: Query) -> Answer:
    platform = service.platform(query)
    advisor = service.advisors.get(platform, query.mode)
    signature = query.signature or named_signature(advisor.target, query.dispatch or "", "dispatch")
    dispatch = Dispatch(signature=signature, default_scheme=query.default_scheme)
    job = queue_misses(service, platform, [dispatch]) if query.tune_misses else None
    return Answer(
        **vars(advisor.pick(dispatch)), signature=signature.key, job=job, note=advisor.note
    )
