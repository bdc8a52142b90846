"""The overview, a model's result, and the history."""

import shlex

from fastapi import APIRouter, Request, Response
from sqlalchemy import Select, select
from sqlalchemy.orm import defer

from ...db.tables import Event, Job
from ...models.breakdown import breakdown
from ...models.job import ENDED, Report
from ...models.values import Digest
from ...tuner.jobs.request import JobRequest
from ...tuner.targets.registry import target_for
from ..errors import Refusal
from ..modules import upload_of
from ..state import Serving
from . import charts, columns, layer_charts, outcomes
from .tables import Table, page_or_csv

router = APIRouter()


def jobs_in_brief() -> Select[Job]:
    return select(Job).options(defer(Job.report), defer(Job.draft), defer(Job.request))


@router.get("/")
def overview(request: Request, service: Serving) -> Response:
    database, reports = service.store.database, service.reports.refresh()
    done, running = (
        jobs_in_brief().where(x) for x in (Job.state == "done", Job.state.not_in(ENDED))
    )
    return page_or_csv(
        request,
        "overview.html",
        Table(request, "models", columns.models(reports), "-Date (UTC)").of_query(database, done),
        Table(request, "running", columns.jobs(reports), "-Date (UTC)").of_query(database, running),
        Table(request, "workers", columns.WORKERS, "Worker").of_list(service.roster.alive()),
        has_fleet=service.broker is not None,
    )


@router.get("/models/{job}")
def model(job: str, request: Request, service: Serving) -> Response:
    found = service.job(job)
    if found.report is None:
        raise Refusal(404, f"the job is {found.state}, and has no result")
    report, asked = Report.model_validate(found.report), JobRequest.model_validate(found.request)
    words = asked.model.arguments() if asked.model else ["MODEL"]
    command = target_for(report.platform).import_command(words)
    flags = ["--", *asked.options.flags] if asked.options.flags else []
    parts = breakdown(report)
    outdated = {row.name for row in outcomes.outdated_rows(service.store, report)}
    shown = columns.layers(found.id, parts.share_of, outdated)
    return page_or_csv(
        request,
        "model.html",
        Table(request, "layers", shown, f"-Of {parts.share_of}").of_list(parts.lines),
        Table(request, "sizes", columns.SIZES, "After").of_list(report.by_size or ()),
        job=found,
        report=report,
        unchanged=report.is_unchanged,
        notes=outcomes.notes(service.store, found, report),
        has_module=bool(upload_of(found)),
        command=shlex.join([*command, *flags]),
        breakdown=parts,
        charts=[layer_charts.time_by_layer(report, parts), layer_charts.roofline(report, parts)],
    )


@router.get("/history")
def history(request: Request, service: Serving) -> Response:
    events = Table(request, "events", columns.EVENTS, "-Date (UTC)")
    events.of_query(service.store.database, columns.EVENT_FIELDS)
    return page_or_csv(request, "history.html", events, latest=None, chart=None)


@router.get("/history/{lineage}")
def scheme_history(lineage: Digest, request: Request, service: Serving) -> Response:
    events = service.store.studies.history(lineage)
    if not events:
        raise Refusal(404, "no scheme has won for this dispatch yet, so it has no history")
    table = Table(request, "events", columns.EVENTS, "-Date (UTC)")
    table.of_query(service.store.database, columns.EVENT_FIELDS.where(Event.lineage == lineage))
    has_figures = any(event.speedup or event.cycles for event in events)
    chart = charts.across_compilers(events) if has_figures else None
    return page_or_csv(request, "history.html", table, latest=events[-1], chart=chart)
