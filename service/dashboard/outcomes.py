"""How a job or a search came out, in the same words on every page."""

from collections import Counter
from typing import Any

from ...db.store import Store
from ...db.tables import Job
from ...models.breakdown import Line, breakdown
from ...models.job import Report, Row
from ...models.tiles import Pick
from ...tuner.tuning.limits import OVERRUN
from ..report_index import ReportIndex, Use

_MOST_REASONS = 3


def dispatch_name(summary: str, signature_key: str) -> str:
    """Signatures that differ only in their fused ops or layouts have one summary."""
    return f"{summary} #{signature_key[:6]}"


def pick_in_use(study: Any, reports: ReportIndex) -> Pick:
    """The search's winner; failing that, the scheme that the latest tiles file ships."""
    shipped = reports.shipped(study.id)
    if study.scheme:
        speedup = study.timing["speedup"] if study.timing else None
        figures = {"speedup": speedup, "cycles": study.cycles}
        return Pick(scheme=study.scheme, source=study.source, evidence=study.evidence, **figures)
    if study.evidence == "none" and shipped and not _claims_a_win(shipped):
        return shipped
    if shipped and "variant" in (shipped.scheme or {}) and not shipped.speedup:
        return shipped  # A kernel's default, which the tiles file spells out.
    return Pick(evidence=study.evidence)


def line_in_model(store: Store, use: Use) -> Line | None:
    """The row that the terminal and the model's page show for this use of a dispatch."""
    job = store.jobs.get(use.job)
    lines = breakdown(Report.model_validate(job.report)).lines if job and job.report else []
    return next((line for line in lines if line.row.name == use.dispatch), None)


def outdated_rows(store: Store, report: Report) -> list[Row]:
    """Those whose scheme was reported as a measured gain, and is not the stored winner now."""
    claims = [row for row in report.rows if row.study and _claims_a_win(row.pick)]
    winners = store.studies.winners_by_id({row.study or "" for row in claims})
    return [x for x in claims if winners.get(x.study or "", x.pick.scheme) != x.pick.scheme]


def _claims_a_win(pick: Pick) -> bool:
    is_settled_count = bool(pick.cycles) and pick.evidence != "none"
    return pick.source == "measured" and (bool(pick.speedup) or is_settled_count)


def notes(store: Store, job: Job, report: Report) -> list[str]:
    """All that a reader of a result must know, on the job's page and on the model's."""
    found = [_explanation(job, report)]
    if job.budget_s and job.spent_s > (1 + OVERRUN) * job.budget_s:
        late = f"It ran for {job.spent_s:.0f} s, over its budget of {job.budget_s:.0f} s"
        found.append(
            late + ": building and checking a model are never skipped" * job.is_model + "."
        )
    if outdated := outdated_rows(store, report):
        more = f" and {len(outdated) - 1} more" * (len(outdated) > 1)
        found.append(
            f"These tiles are out of date: the scheme for {outdated[0].title}{more} is not the "
            "stored winner. It lost a later final, was retired or never had a final. "
            "Start the job again for new tiles."
        )
    return [note for note in (*found, *report.notes) if note]


def state_text(job: Job, reports: ReportIndex) -> str:
    idle = job.state == "done" and not job.trials and reports.unchanged(job.id)
    return "nothing tuned" if idle else job.state


def _explanation(job: Job, report: Report) -> str | None:
    """Why a job changed nothing, or ran no trial. None for an ordinary result."""
    if not report.is_unchanged:
        no_trial = "No trial ran: its schemes were stored already, or are the cost model's picks."
        return None if job.trials or job.state == "cancelled" else no_trial
    if not report.rows:
        return "Nothing was tuned: the model has no dispatch."
    counts = Counter(row.pick.reason or "no scheme beat the default" for row in report.rows)
    reasons = "; ".join(
        f"{reason} ({count} of {len(report.rows)})"
        for reason, count in counts.most_common(_MOST_REASONS)
    )
    lead = "Unchanged" if job.trials else "Nothing was tuned"
    return f"{lead}. Every dispatch keeps IREE's default: {reasons}."
