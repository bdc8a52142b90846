"""How a job or a search came out, in the same words on every page."""

from collections import Counter
from typing import Any

from ...db.tables import Job
from ...models.job import Report
from ...models.tiles import Pick
from ..report_index import ReportIndex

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
    if study.evidence == "none" and shipped and (shipped.source != "measured" or shipped.reason):
        return shipped  # Not a measured winner of the past, which revalidation has retired.
    if shipped and "variant" in (shipped.scheme or {}) and not shipped.speedup:
        return shipped  # A kernel's default, which the tiles file spells out.
    return Pick(evidence=study.evidence)


def state_text(job: Job, reports: ReportIndex) -> str:
    idle = job.state == "done" and not job.trials and reports.unchanged(job.id)
    return "nothing tuned" if idle else job.state


def explanation(job: Job, report: Report) -> str | None:
    """Why a job changed nothing, or ran no trial. None for an ordinary result."""
    if not report.is_unchanged:
        no_trial = "No trial ran: its schemes were stored already, or are the cost model's picks."
        return None if job.trials else no_trial
    if not report.rows:
        return "Nothing was tuned: the model has no dispatch."
    counts = Counter(row.pick.reason or "no scheme beat the default" for row in report.rows)
    reasons = "; ".join(
        f"{reason} ({count} of {len(report.rows)})"
        for reason, count in counts.most_common(_MOST_REASONS)
    )
    lead = "Unchanged" if job.trials else "Nothing was tuned"
    return f"{lead}. Every dispatch keeps IREE's default: {reasons}."
