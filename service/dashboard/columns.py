"""What each table of the dashboard shows."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import Text, func, select

from ...db.tables import Event, Job, Study, Trial
from ...models.breakdown import Line
from ...models.job import SizeResult
from ...models.values import Json
from ...models.wire import WorkerInfo
from ...models.wording import duration_text, scheme_text, share_text, sizes_text
from ...tuner.analysis.insight import Insight, Point, Prediction
from ..report_index import ReportIndex, Use
from .charts import COST_MODELS
from .form_words import in_form_words
from .outcomes import dispatch_name, pick_in_use, state_text
from .rendering import platform_text
from .tables import Column

_RATIO: dict[str, Any] = {"text": "{:.2f}x".format, "style": "number", "unit": "x"}
_COUNT: dict[str, Any] = {"text": "{:,}".format, "style": "number"}
_DATE: dict[str, Any] = {"text": "{:%Y-%m-%d %H:%M}".format, "style": "number"}
_TIME: dict[str, Any] = {"text": duration_text, "style": "number", "unit": "s"}
_MOST_NAMES = 2

IS_SEARCH = Trial.stage == "search"
# "Trials" means those of the search on every page. A study's own count includes its finals.
_SEARCH_TRIALS = (
    select(func.count()).where(Trial.study_id == Study.id, IS_SEARCH).scalar_subquery()
).label("trials")
STUDY_FIELDS = select(
    *(Study.id, Study.summary, Study.signature_key, Study.platform, Study.scheme, Study.source),
    *(Study.evidence, Study.timing, Study.cycles, Study.updated, _SEARCH_TRIALS),
)
# Trials are numbered from 1 among those that the query selects.
TRIAL_FIELDS = select(
    *(Trial.scheme, Trial.status, Trial.seconds, Trial.speedup, Trial.cycles, Trial.source),
    *(Trial.timing, Trial.detail, func.row_number().over(order_by=Trial.number).label("place")),
)
EVENT_FIELDS = select(
    *(Event.number, Event.lineage, Event.summary, Event.device, Event.compiler, Event.kind),
    *(Event.speedup, Event.cycles, Event.source, Event.detail, Event.created),
    Study.signature_key,
).join(Study, Study.id == Event.study_id)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def _date(field: Any) -> Column[Any]:
    return Column("Date (UTC)", lambda row: _moment(getattr(row, field.key)), **_DATE, sql=field)


def _platform(field: Any) -> Column[Any]:
    return Column("Platform", lambda row: platform_text(row.platform), sql=field.cast(Text))


def _name(row: Any) -> str:
    return dispatch_name(row.summary, row.signature_key)


def _few(names: Sequence[str]) -> str | None:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMES} more" * (len(distinct) > _MOST_NAMES)
    return ", ".join(distinct[:_MOST_NAMES]) + more or None


def _interval(timing: Callable[[Any], Json | None]) -> list[Column[Any]]:
    """The two ends of a speed-up's 95% interval."""
    return [
        Column(f"95% {end}", lambda row, end=end: (timing(row) or {}).get(end), **_RATIO)
        for end in ("low", "high")
    ]


def models(reports: ReportIndex) -> list[Column[Job]]:
    def speedup(job: Job) -> float | None:
        return 1 if reports.unchanged(job.id) else job.speedup

    def source(job: Job) -> str:
        timed = "measured" if job.speedup else "per dispatch"
        return "default" if reports.unchanged(job.id) else timed

    return [
        Column("Model", lambda job: job.name, link=lambda job: f"/models/{job.id}", sql=Job.name),
        _platform(Job.platform),
        Column(
            "Speed-up",
            speedup,
            lambda x: "unchanged" if x == 1 else f"{x:.2f}x",
            style="number",
            unit="x",
        ),
        Column("Source", source, style="label"),
        Column("Trials", lambda job: job.trials, **_COUNT, sql=Job.trials),
        _date(Job.created),
    ]


def jobs(reports: ReportIndex) -> list[Column[Job]]:
    return [
        Column("Job", lambda job: job.name, link=lambda job: f"/jobs/{job.id}", sql=Job.name),
        Column("State", lambda job: state_text(job, reports), style="label"),
        _platform(Job.platform),
        Column("Trials", lambda job: job.trials, **_COUNT, sql=Job.trials),
        _date(Job.created),
    ]


def studies(reports: ReportIndex) -> list[Column[Any]]:
    """For rows of `STUDY_FIELDS`."""

    def names(study: Any) -> str:
        uses = reports.uses(study.id)
        return " ".join({x for use in uses for x in (use.model, use.dispatch, *use.layers)})

    def operation(study: Any) -> str | None:
        known = (use.operation for use in reports.uses(study.id) if use.operation != study.summary)
        return next(known, None)

    def scheme(study: Any) -> str | None:
        return scheme_text(data) if (data := pick_in_use(study, reports).scheme) else None

    def of_pick(field: str) -> Callable[[Any], Any]:
        return lambda study: getattr(pick_in_use(study, reports), field)

    return [
        Column(
            "Dispatch", _name, link=lambda s: f"/dispatches/{s.id}", aliases=names, detail=operation
        ),
        Column(
            "Layers",
            lambda s: _few([x for use in reports.uses(s.id) for x in use.layers]),
            style="names",
        ),
        Column("Models", lambda s: _few([use.model for use in reports.uses(s.id)]), style="names"),
        _platform(Study.platform),
        Column("Speed-up", of_pick("speedup"), **_RATIO),
        Column("Cycles", of_pick("cycles"), **_COUNT),
        Column("Scheme", scheme),
        Column("Source", of_pick("source"), style="label"),
        Column("Evidence", of_pick("evidence")),
        Column("Trials", lambda study: study.trials, **_COUNT, sql=_SEARCH_TRIALS),
        _date(Study.updated),
    ]


def uses(of_jobs: Sequence[Job]) -> list[Column[Use]]:
    by_id = {job.id: job for job in of_jobs}
    return [
        Column("Model", lambda use: by_id[use.job].name, link=lambda use: f"/models/{use.job}"),
        Column(
            "Layers",
            lambda use: ", ".join(use.layers),
            link=lambda use: (
                f"/models/{use.job}?{urlencode({'layers.filter': use.dispatch})}#layers"
            ),
        ),
        Column("Name there", lambda use: use.dispatch, style="code"),
        Column("Date (UTC)", lambda use: _moment(by_id[use.job].created), **_DATE),
    ]


def layers(job: str, share_of: str, outdated: Collection[str]) -> list[Column[Line]]:
    """`outdated` names the rows whose scheme is no longer the stored winner."""

    def link(line: Line) -> str | None:
        layer = urlencode({"job": job, "name": line.row.name})
        return line.row.study and f"/dispatches/{line.row.study}?{layer}"

    def gain(line: Line) -> float | None:
        return None if line.row.pick.speedup == 1 else line.row.pick.speedup

    def scheme(line: Line) -> str:
        lost = "it is not the stored winner" * (line.row.name in outdated)
        return "; ".join(filter(None, (line.row.scheme_text, line.row.pick.reason, lost)))

    return [
        Column(
            "Layer",
            lambda x: x.row.title,
            link=link,
            aliases=lambda x: " ".join([x.row.name, *x.row.layers]),
            detail=lambda x: x.row.operation or x.row.summary,
        ),
        Column("Calls", lambda x: x.row.calls, **_COUNT),
        Column(f"Of {share_of}", lambda x: x.share, share_text, style="number", unit="fraction"),
        Column("Before", lambda x: x.before, **_TIME),
        Column("After", lambda x: x.after, **_TIME),
        Column("Cycles", lambda x: x.row.pick.cycles, **_COUNT),
        Column(
            "Of limit",
            lambda x: x.of_limit,
            "{:.0%}".format,
            style="number",
            detail=lambda x: x.limit_remark,
            unit="fraction",
        ),
        Column("To win", lambda x: x.to_win or None, **_TIME),
        Column("Gain alone", gain, **_RATIO),
        Column("Source", lambda x: x.row.pick.source, style="label"),
        Column("Trials", lambda x: x.row.trials, **_COUNT),
        Column(
            "Scheme", scheme, in_form_words, detail=lambda x: x.row.name if x.row.layers else None
        ),
    ]


def trials(insight: Insight, winner: Json | None) -> list[Column[Any]]:
    """For rows of `TRIAL_FIELDS`."""

    def scheme(trial: Any) -> str:
        is_favourite = insight.signature.kernel and trial.scheme is None
        return "the cost model's favourite" if is_favourite else scheme_text(trial.scheme)

    def result(trial: Any) -> str:
        won = winner and trial.scheme == winner and trial.status == "ok"
        return "winner" if won else trial.status

    figures: list[Column[Any]] = [
        Column("Time", lambda trial: trial.seconds, **_TIME, sql=Trial.seconds),
        Column("Speed-up", lambda trial: trial.speedup, **_RATIO, sql=Trial.speedup),
    ]
    if insight.unit == "cycles":
        figures = [Column("Cycles", lambda trial: trial.cycles, **_COUNT, sql=Trial.cycles)]
    return [
        Column("Trial", lambda trial: trial.place, style="number", sql=Trial.number),
        Column("Scheme", scheme),
        Column("Status", result, style="label"),
        *figures,
        Column("Source", lambda trial: trial.source, style="label", sql=Trial.source),
        Column("Reason", lambda trial: trial.detail, sql=Trial.detail),
    ]


def finals(insight: Insight, winner: Json | None) -> list[Column[Any]]:
    """A finalist has the number of its trial in the search, and the interval that decided."""
    _, *shared, source, reason = trials(insight, winner)
    number = Column[Any]("Trial", lambda final: insight.number_of(final.scheme), style="number")
    return [number, *shared, *_interval(lambda final: final.timing), source, reason]


def predictions(insight: Insight, of_models: Sequence[Prediction]) -> list[Column[Point]]:
    counted: dict[str, Any] = {"text": "{:,.0f}".format, "style": "number", "unit": "cycles"}
    ranked: dict[str, Any] = {"text": "rank {:g}".format, "style": "number", "unit": "rank"}
    time = counted if insight.unit == "cycles" else _TIME

    def predicted(by: Prediction) -> Column[Point]:
        shown = ranked if by.unit == "rank" else time
        return Column(COST_MODELS[by.mode], lambda point: by.predicted[point.number], **shown)

    return [
        Column("Trial", lambda point: point.number, style="number"),
        Column("Scheme", lambda point: scheme_text(point.scheme and point.scheme.to_json())),
        Column(insight.source.capitalize(), lambda point: point.time, **time),
        *map(predicted, of_models),
    ]


WORKERS: list[Column[WorkerInfo]] = [
    Column("Worker", lambda worker: worker.name),
    Column("Platform", lambda worker: str(worker.platform)),
    Column("Cores", lambda worker: worker.cores, **_COUNT),
    Column("Source", lambda worker: worker.source, style="label"),
]
SIZES: list[Column[SizeResult]] = [
    Column("Sizes", lambda x: sizes_text(x.sizes)),
    Column("Before", lambda x: x.timing and x.timing.baseline_seconds, **_TIME),
    Column("After", lambda x: x.timing and x.timing.seconds, **_TIME),
    Column("Speed-up", lambda x: x.timing and x.timing.speedup, **_RATIO),
    *_interval(lambda x: x.timing and x.timing.to_json()),
    Column("Outputs", lambda x: x.check, style="label"),
]
EVENTS: list[Column[Any]] = [
    Column("Dispatch", _name, link=lambda event: f"/history/{event.lineage}", sql=Event.summary),
    Column("Device", lambda event: event.device, sql=Event.device),
    Column("Compiler", lambda event: event.compiler, sql=Event.compiler),
    Column("Event", lambda event: event.kind, style="label", sql=Event.kind),
    Column("Speed-up", lambda event: event.speedup, **_RATIO, sql=Event.speedup),
    Column("Cycles", lambda event: event.cycles, **_COUNT, sql=Event.cycles),
    Column("Source", lambda event: event.source, style="label", sql=Event.source),
    Column("Reason", lambda event: event.detail, sql=Event.detail),
    _date(Event.created),
]
