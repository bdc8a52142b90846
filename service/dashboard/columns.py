"""What each table of the dashboard shows."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Text, case

from ...db.tables import Event, Job, Study, Trial
from ...models.job import Row
from ...models.wire import WorkerInfo
from ...models.wording import duration_text, scheme_text
from .rendering import platform_text
from .tables import Column

_RATIO: dict[str, Any] = {"text": "{:.2f}x".format, "style": "number"}
_COUNT: dict[str, Any] = {"text": "{:,}".format, "style": "number"}
_TIME: dict[str, Any] = {"text": duration_text, "style": "number"}


def _date(field: Any) -> Column[Any]:
    def moment(row: Any) -> datetime:
        return datetime.fromtimestamp(round(getattr(row, field.key)), UTC)

    return Column("Date (UTC)", moment, "{:%Y-%m-%d %H:%M}".format, style="number", sql=field)


def _platform(field: Any) -> Column[Any]:
    parts = (field[name].as_string() for name in ("target", "device", "compiler"))
    spelled = next(parts) + " (" + next(parts) + ", compiler " + next(parts)
    return Column("Platform", lambda row: platform_text(row.platform), sql=spelled)


MODELS: list[Column[Job]] = [
    Column("Model", lambda job: job.name, link=lambda job: f"/models/{job.id}", sql=Job.name),
    _platform(Job.platform),
    Column("Speed-up", lambda job: job.speedup, **_RATIO, sql=Job.speedup),
    Column(
        "Source",
        lambda job: "measured" if job.speedup else "per dispatch",
        style="label",
        sql=case((Job.speedup.is_(None), "per dispatch"), else_="measured"),
    ),
    Column("Trials", lambda job: job.trials, **_COUNT, sql=Job.trials),
    _date(Job.created),
]
JOBS: list[Column[Job]] = [
    Column("Job", lambda job: job.name, link=lambda job: f"/jobs/{job.id}", sql=Job.name),
    Column("State", lambda job: job.state, style="label", sql=Job.state),
    _platform(Job.platform),
    Column("Trials", lambda job: job.trials, **_COUNT, sql=Job.trials),
    _date(Job.created),
]
WORKERS: list[Column[WorkerInfo]] = [
    Column("Worker", lambda worker: worker.name),
    Column("Platform", lambda worker: str(worker.platform)),
    Column("Cores", lambda worker: worker.cores, **_COUNT),
    Column("Source", lambda worker: worker.source, style="label"),
]
ROWS: list[Column[Row]] = [
    Column(
        "Dispatch",
        lambda row: row.name,
        link=lambda row: row.study and f"/dispatches/{row.study}",
        style="code",
    ),
    Column("Calls", lambda row: row.calls, **_COUNT),
    Column("Before", lambda row: row.seconds_before, **_TIME),
    Column("After", lambda row: row.seconds_after, **_TIME),
    Column("Gain alone", lambda row: row.pick.speedup, **_RATIO),
    Column("Cycles", lambda row: row.pick.cycles, **_COUNT),
    Column("Source", lambda row: row.pick.source, style="label"),
    Column("Trials", lambda row: row.trials, **_COUNT),
    Column("Scheme", lambda row: "; ".join(filter(None, (row.scheme_text, row.pick.reason)))),
]
STUDIES: list[Column[Study]] = [
    Column(
        "Dispatch", lambda s: s.summary, link=lambda s: f"/dispatches/{s.id}", sql=Study.summary
    ),
    _platform(Study.platform),
    Column(
        "Speed-up",
        lambda study: study.timing and study.timing["speedup"],
        **_RATIO,
        sql=Study.timing["speedup"].as_float(),
    ),
    Column("Cycles", lambda study: study.cycles, **_COUNT, sql=Study.cycles),
    Column("Source", lambda study: study.source, style="label", sql=Study.source),
    Column("Evidence", lambda study: study.evidence, sql=Study.evidence),
    Column("Trials", lambda study: study.trials, **_COUNT, sql=Study.trials),
    _date(Study.updated),
]
TRIALS: list[Column[Trial]] = [
    Column("Trial", lambda trial: trial.number, style="number", sql=Trial.number),
    Column("Stage", lambda trial: trial.stage, sql=Trial.stage),
    Column("Scheme", lambda trial: scheme_text(trial.scheme), sql=Trial.scheme.cast(Text)),
    Column("Status", lambda trial: trial.status, style="label", sql=Trial.status),
    Column("Time", lambda trial: trial.seconds, **_TIME, sql=Trial.seconds),
    Column("Speed-up", lambda trial: trial.speedup, **_RATIO, sql=Trial.speedup),
    Column("Cycles", lambda trial: trial.cycles, **_COUNT, sql=Trial.cycles),
    Column("Source", lambda trial: trial.source, style="label", sql=Trial.source),
    Column("Reason", lambda trial: trial.detail, sql=Trial.detail),
]
EVENTS: list[Column[Event]] = [
    Column(
        "Dispatch", lambda e: e.summary, link=lambda e: f"/history/{e.lineage}", sql=Event.summary
    ),
    Column("Device", lambda event: event.device, sql=Event.device),
    Column("Compiler", lambda event: event.compiler, sql=Event.compiler),
    Column("Event", lambda event: event.kind, style="label", sql=Event.kind),
    Column("Speed-up", lambda event: event.speedup, **_RATIO, sql=Event.speedup),
    Column("Source", lambda event: event.source, style="label", sql=Event.source),
    Column("Reason", lambda event: event.detail, sql=Event.detail),
    _date(Event.created),
]
