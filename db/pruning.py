"""Finds and deletes the rows that `prune` may take."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from sqlalchemy import delete, func, or_, select, update

from ..models.job import ENDED
from .database import Database
from .tables import Event, Job, Study, Trial, Upload

_OPEN = Job.state.not_in(ENDED)
_IDS_A_STATEMENT = 500


class Pruning:
    def __init__(self, database: Database) -> None:
        self._db = database

    def open_jobs(self) -> set[str]:
        return set(self._db.all(select(Job.id).where(_OPEN)))

    def upload_names(self) -> dict[str, str]:
        return {upload.id: upload.name for upload in self._db.all(select(Upload))}

    def uploads_in_use(self, since: float) -> set[str]:
        """The ids of the uploads that an open job reads, or that a job since then has read."""
        recent = select(Job.request).where(Job.is_model, or_(_OPEN, Job.created >= since))
        return {PurePath(request["model"]["path"]).name for request in self._db.all(recent)}

    def forget_upload(self, upload: str) -> None:
        self._db.change(delete(Upload).where(Upload.id == upload))

    def losing_trials(self, before: float) -> Iterator[tuple[Study, list[int]]]:
        """Each finished search with the numbers of its trials, older than `before`, that lost.

        The default's trials stay, and so do those of any scheme that ever won. Trials of no job
        were imported, and cannot be made again. An open job resumes from its platform's trials.
        """
        busy = select(Job.platform_key).where(_OPEN)
        ended = (Study.evidence != "none", Study.trials > 0, Study.platform_key.not_in(busy))
        won: dict[str, list[object]] = {}
        for event in self._db.all(select(Event)):
            won.setdefault(event.study_id, []).append(event.scheme)
        for study in self._db.all(select(Study).where(*ended).order_by(Study.updated)):
            old = (Trial.study_id == study.id, Trial.created < before, Trial.job_id.is_not(None))
            kept = [None, study.scheme, *won.get(study.id, ())]
            trials = self._db.all(select(Trial).where(*old))
            if numbers := [trial.number for trial in trials if trial.scheme not in kept]:
                yield study, numbers

    def delete_trials(self, study: str, numbers: Sequence[int]) -> None:
        left = select(func.count()).where(Trial.study_id == study).scalar_subquery()
        with self._db.transaction() as session:
            for start in range(0, len(numbers), _IDS_A_STATEMENT):
                some = numbers[start : start + _IDS_A_STATEMENT]
                session.execute(delete(Trial).where(Trial.number.in_(some)))
            session.execute(update(Study).where(Study.id == study).values(trials=left))
