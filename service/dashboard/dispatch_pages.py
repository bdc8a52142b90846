"""The list of dispatches, and all that is known of one."""

from fastapi import APIRouter, Request, Response

from ...db.studies import lineage
from ...db.tables import Job, Trial
from ...models.values import Digest
from ...tuner.analysis.insight import Insight
from ..errors import Refusal
from ..state import Serving
from . import charts, columns, outcomes
from .result_pages import jobs_in_brief
from .tables import Table, page_or_csv

router = APIRouter()
_MOST_USES = 200


@router.get("/dispatches")
def dispatches(request: Request, service: Serving) -> Response:
    table = Table(request, "dispatches", columns.studies(service.reports.refresh()), "-Date (UTC)")
    table.of_query(service.store.database, columns.STUDY_FIELDS)
    return page_or_csv(request, "dispatches.html", table)


@router.get("/dispatches/{study}")
def dispatch(study: Digest, request: Request, service: Serving) -> Response:
    database, found = service.store.database, service.store.studies.get(study)
    if found is None:
        raise Refusal(404, "there is no such dispatch")
    insight, reports = Insight(service.store, found), service.reports.refresh()
    pick, predictions = outcomes.pick_in_use(found, reports), insight.predictions()
    uses = reports.uses(study)[:_MOST_USES]
    jobs = database.all(jobs_in_brief().where(Job.id.in_({use.job for use in uses})))
    order = "Cycles" if insight.unit == "cycles" else "-Speed-up"
    own = columns.TRIAL_FIELDS.where(Trial.study_id == study)
    shown = columns.trials(found.scheme, insight.signature.kernel is not None)
    searched = any(point.scheme for point in insight.points)
    return page_or_csv(
        request,
        "dispatch.html",
        Table(request, "trials", shown, order).of_query(database, own.where(columns.IS_SEARCH)),
        Table(request, "finals", shown, order).of_query(database, own.where(~columns.IS_SEARCH)),
        Table(request, "models", columns.uses(jobs), "-Date (UTC)").of_list(uses),
        Table(request, "predictions", columns.predictions(insight, predictions), "Trial").of_list(
            insight.compared
        ),
        study=found,
        name=outcomes.dispatch_name(found.summary, found.signature_key),
        insight=insight,
        pick=pick,
        scheme=insight.parse(pick.scheme),
        lineage=lineage(found),
        of_scheme=[charts.lanes(figure) for figure in insight.figures(pick.scheme)],
        of_search=[charts.best_so_far(insight), charts.heat_map(insight)] if searched else [],
        of_models=[charts.predicted_against_measured(insight, p) for p in predictions],
    )
