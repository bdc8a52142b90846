"""Queries: a signature in, a scheme out, at once."""

from fastapi import APIRouter, Request, Response

from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.wire import Answer, BatchAnswer, BatchQuery, Query
from ...tuner.proposing import answer_batch, dispatches_of
from ..guard import require_write
from ..state import Serving
from ..submissions import named_signature, queue_misses

router = APIRouter(prefix="/v1/tiles", tags=["queries"])


@router.post("/query", response_model=Answer)
def query(query: Query, service: Serving, request: Request) -> Response:
    """The stored best for the platform, else the cost model's pick."""
    if (query.signature is None) == (query.dispatch is None):
        raise BadInput("a query takes either a signature or a dispatch name", "signature")
    if query.tune_misses:
        require_write(request, "tune_misses")
    with service.metrics.query_seconds.time():
        platform = service.platform(query)
        advisor = service.advisors.get(platform, query.mode)
        signature = query.signature or named_signature(
            advisor.target, query.dispatch or "", "dispatch"
        )
        dispatch = Dispatch(signature=signature, default_scheme=query.default_scheme)
        pick = advisor.pick(dispatch)
    service.metrics.answers.labels(pick.source).inc()
    job = queue_misses(service, platform, [dispatch]) if query.tune_misses else None
    answer = Answer(**dict(pick), signature=signature.key, job=job, note=advisor.note)
    # Given a model, FastAPI would check it again on another thread.
    return Response(answer.model_dump_json(), media_type="application/json")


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
