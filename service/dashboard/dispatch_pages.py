"""The searched dispatches, and all that is known of one."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import defer

from ...db.studies import lineage
from ...db.tables import Study, Trial
from ...models.values import Digest
from ...tuner.analysis.insight import Insight
from ..errors import Refusal
from ..state import Serving
from . import charts, columns
from .tables import Table, page_or_csv

router = APIRouter()


@router.get("/dispatches")
def dispatches(request: Request, service: Serving) -> Response:
    query = select(Study).options(defer(Study.signature))
    table = Table(request, "dispatches", columns.STUDIES, "-Date (UTC)")
    return page_or_csv(request, "dispatches.html", table.of_query(service.store.database, query))


@router.get("/dispatches/{study}")
def dispatch(study: Digest, request: Request, service: Serving) -> Response:
    found = service.store.studies.get(study)
    if found is None:
        raise Refusal(404, "there is no such dispatch")
    insight = Insight(service.store, found)
    order = "Cycles" if insight.unit == "cycles" else "-Speed-up"
    trials = Table(request, "trials", columns.TRIALS, order)
    trials.of_query(service.store.database, select(Trial).where(Trial.study_id == study))
    searched = any(point.scheme for point in insight.points)
    return page_or_csv(
        request,
        "dispatch.html",
        trials,
        study=found,
        insight=insight,
        lineage=lineage(found),
        of_scheme=[charts.lanes(figure) for figure in insight.figures()],
        of_search=[charts.best_so_far(insight), charts.heat_map(insight)] if searched else [],
        of_models=[charts.predicted_against_measured(insight, p) for p in insight.predictions()],
    )
