"""What the stored reports say of each job and each study, without reading them for every page."""

import threading
from dataclasses import dataclass

from sqlalchemy import select

from ..db.database import Database
from ..db.tables import Job
from ..models.job import Report
from ..models.tiles import Pick

_LATEST_REPORTS = 1000
_REPORTS_A_QUERY = 100


@dataclass(frozen=True, slots=True)
class Use:
    """A job's report has a dispatch of this name."""

    job: str
    model: str
    dispatch: str
    layers: tuple[str, ...]
    operation: str | None


class ReportIndex:
    """A report never changes once it is stored, so each is read once."""

    def __init__(self, database: Database) -> None:
        self._db, self._lock = database, threading.Lock()
        self._unchanged: dict[str, bool] = {}
        self._uses: dict[str, list[Use]] = {}
        self._picks: dict[str, tuple[float, Pick]] = {}

    def refresh(self) -> "ReportIndex":
        """Reads those of the latest reports that are new."""
        latest = select(Job.id).where(Job.report.is_not(None)).order_by(Job.created.desc())
        with self._lock:
            ids = self._db.all(latest.limit(_LATEST_REPORTS))
            new = [job for job in reversed(ids) if job not in self._unchanged]
            for start in range(0, len(new), _REPORTS_A_QUERY):
                some = select(Job).where(Job.id.in_(new[start : start + _REPORTS_A_QUERY]))
                for job in self._db.all(some.order_by(Job.created)):
                    self._add(job)
        return self

    def unchanged(self, job: str) -> bool:
        return self._unchanged.get(job, False)

    def uses(self, study: str) -> list[Use]:
        """The latest first."""
        return self._uses.get(study, [])[::-1]

    def shipped(self, study: str) -> Pick | None:
        """The pick in the latest tiles file that has this study's dispatch."""
        return self._picks[study][1] if study in self._picks else None

    def _add(self, job: Job) -> None:
        report = Report.model_validate(job.report)
        self._unchanged[job.id] = report.is_unchanged
        for row in report.rows:
            if row.study:
                use = Use(job.id, job.name, row.name, row.layers, row.operation)
                self._uses.setdefault(row.study, []).append(use)
                if job.created >= self._picks.get(row.study, (0,))[0]:
                    self._picks[row.study] = job.created, row.pick
