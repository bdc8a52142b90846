"""The list of dispatches, and all that is known of one."""

from functools import partial

from fastapi import APIRouter, Request, Response

from ...db.studies import lineage
from ...db.tables import Job, Trial
from ...models.values import Digest
from ...tuner.analysis.insight import Insight
from ...tuner.analysis.tiled_loops import tiled_loops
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
def dispatch(
    study: Digest, request: Request, service: Serving, job: str = "", name: str = ""
) -> Response:
    """`job` and `name` say whose layer is meant. Without them, it is the latest model's."""
    database, found = service.store.database, service.store.studies.get(study)
    if found is None:
        raise Refusal(404, "there is no such dispatch")
    insight, reports = Insight(service.store, found), service.reports.refresh()
    pick, predictions = outcomes.pick_in_use(found, reports), insight.predictions()
    uses = reports.uses(study)[:_MOST_USES]
    jobs = database.all(jobs_in_brief().where(Job.id.in_({use.job for use in uses})))
    meant = (x for x in reports.uses(study) if (x.job, x.dispatch) == (job, name))
    use = next(meant, uses[0] if uses else None)
    line = outcomes.line_in_model(service.store, use) if use else None
    order = "Cycles" if insight.unit == "cycles" else "-Speed-up"
    own = columns.TRIAL_FIELDS.where(Trial.study_id == study)
    of_search, of_finals = own.where(columns.IS_SEARCH), own.where(~columns.IS_SEARCH)
    shown, finals = columns.trials(insight, found.scheme), columns.finals(insight, found.scheme)
    scheme = insight.parse(pick.scheme)
    searched = any(point.scheme for point in insight.points)
    return page_or_csv(
        request,
        "dispatch.html",
        Table(request, "trials", shown, order).of_query(database, of_search),
        Table(request, "finals", finals, order).of_query(database, of_finals),
        Table(request, "models", columns.uses(jobs), "-Date (UTC)").of_list(uses),
        Table(request, "predictions", columns.predictions(insight, predictions), "Trial").of_list(
            insight.compared
        ),
        study=found,
        name=outcomes.dispatch_name(found.summary, found.signature_key),
        insight=insight,
        pick=pick,
        scheme=scheme,
        tiled_loops=partial(tiled_loops, insight.signature),
        use=use,
        line=line if line and line.of_limit else None,
        nominal_limit=insight.nominal_limit(pick.scheme),
        lineage=lineage(found),
        of_scheme=[charts.lanes(figure) for figure in insight.figures(pick.scheme)],
        of_search=[charts.best_so_far(insight), charts.heat_map(insight)] if searched else [],
        of_models=[charts.predicted_against_measured(insight, p) for p in predictions],
    )
