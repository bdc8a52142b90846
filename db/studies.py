"""Trials, winners and their history."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Select, bindparam, delete, func, or_, select, update

from ..models.platform import Platform
from ..models.signature import Signature
from ..models.tiles import Pick
from ..models.values import Json, digest
from ..models.work import Evidence, Outcome, Source, Stage, Timing
from .database import Database, touched
from .tables import Event, Job, Study, Trial

_PICK = select(Study.scheme, Study.source, Study.evidence, Study.timing, Study.cycles).where(
    Study.id == bindparam("id"), Study.evidence != "none"
)


def study_id(platform: Platform, signature: Signature) -> str:
    """A kernel gets a new study when its generator changes, and the old one gives hints."""
    return _study_id(platform, signature.key, signature.kernel is not None)


def _study_id(platform: Platform, signature_key: str, is_kernel: bool) -> str:
    generator = [platform.generator] if is_kernel and platform.generator else []
    return digest(platform.key, signature_key, *generator)


def lineage(study: Study) -> str:
    platform = {name: value for name, value in study.platform.items() if name != "generator"}
    return digest({**platform, "compiler": None}, study.signature_key)


def winners_query(*conditions: Any) -> Select[Study]:
    """Selects the studies that have a winning scheme, the most recent first."""
    query = select(Study).where(Study.scheme.is_not(None))
    return query.where(*conditions).order_by(Study.updated.desc())


class Studies:
    def __init__(self, database: Database) -> None:
        self._db = database

    def open(self, platform: Platform, signature: Signature) -> Study:
        key = study_id(platform, signature)
        self._db.change(
            self._db.insert_new(
                Study,
                id=key,
                target=platform.target,
                platform_key=platform.key,
                platform=(platform if signature.kernel else platform.partial).to_json(),
                signature_key=signature.key,
                signature=signature.to_json(),
                family=signature.family,
                summary=signature.summary,
            )
        )
        return self._db.all(select(Study).where(Study.id == key))[0]

    def get(self, key: str) -> Study | None:
        return self._db.get(Study, key)

    def winners_by_id(self, keys: Collection[str]) -> dict[str, Json | None]:
        """The winning scheme of each of these studies that is stored, or None where none is."""
        with self._db.transaction() as session:
            rows = session.execute(select(Study.id, Study.scheme).where(Study.id.in_(keys)))
            return {row[0]: row[1] for row in rows}

    def by_signature_keys(self, platform: Platform, keys: Sequence[str]) -> list[Study]:
        """Returns the platform's studies of these signatures, without other generators'."""
        same = (Study.platform_key == platform.key, Study.signature_key.in_(keys))
        found = self._db.all(select(Study).where(*same))
        return [
            x
            for x in found
            if x.id == _study_id(platform, x.signature_key, "kernel" in x.signature)
        ]

    def pick(self, platform: Platform, signature: Signature) -> Pick | None:
        """Returns what a finished search found, which may be that the default is best."""
        with self._db.engine.connect() as connection:
            row = connection.execute(_PICK, {"id": study_id(platform, signature)}).first()
        if row is None:
            return None
        scheme, source, evidence, timing, cycles = row
        if scheme is None:
            return Pick(evidence=evidence, reason="no scheme beat the default")
        speedup = timing["speedup"] if timing else None
        return Pick(scheme=scheme, source=source, evidence=evidence, speedup=speedup, cycles=cycles)

    def record(
        self,
        study: str,
        scheme: Json | None,
        outcome: Outcome,
        *,
        job: str | None = None,
        stage: Stage = "search",
        on_stand_in: bool = False,
    ) -> bool:
        """Stores and counts a trial in one transaction, unless its id is stored already."""
        timing = outcome.timing
        insert = self._db.insert_new(
            Trial,
            id=outcome.trial,
            study_id=study,
            job_id=job,
            stage=stage,
            scheme=scheme,
            status=outcome.status,
            detail=outcome.detail,
            source=outcome.source,
            on_stand_in=on_stand_in,
            exact=outcome.exact,
            binary=outcome.binary,
            cycles=outcome.cycles,
            seconds=timing.seconds if timing else None,
            speedup=timing.speedup if timing else None,
            timing=timing.to_json() if timing else None,
        )
        changes: dict[str, Any] = {"trials": Study.trials + 1, "updated": time.time()}
        if outcome.default_scheme:
            changes["default_scheme"] = outcome.default_scheme
        with self._db.transaction() as session:
            if not touched(session, insert):
                return False
            session.execute(update(Study).where(Study.id == study).values(changes))
            if job and stage == "search":
                session.execute(update(Job).where(Job.id == job).values(trials=Job.trials + 1))
        return True

    def replace(self, study: str, scheme: Json, outcome: Outcome) -> bool:
        """Stores a trial, or corrects the stored one's figure. Returns whether either happened."""
        timing = outcome.timing
        figures = {"cycles": outcome.cycles, "speedup": timing.speedup if timing else None}
        differs = or_(*(getattr(Trial, name).is_distinct_from(x) for name, x in figures.items()))
        with self._db.transaction() as session:
            if touched(session, delete(Trial).where(Trial.id == outcome.trial, differs)):
                session.execute(
                    update(Study).where(Study.id == study).values(trials=Study.trials - 1)
                )
        return self.record(study, scheme, outcome)

    def forget(self, study: Study, trials: Sequence[str]) -> None:
        """Deletes trials by id. If the default had won, the study is open to a search again."""
        reopened = {} if study.scheme else {"evidence": "none"}
        with self._db.transaction() as session:
            count = sum(touched(session, delete(Trial).where(Trial.id == id)) for id in trials)
            changes = {"trials": Study.trials - count, **reopened}
            session.execute(update(Study).where(Study.id == study.id).values(changes))

    def trials(self, study: str, limit: int | None = None) -> list[Trial]:
        query = select(Trial).where(Trial.study_id == study).order_by(Trial.number)
        return self._db.all(query.limit(limit))

    def settle(
        self,
        study: Study,
        scheme: Json | None,
        source: Source,
        evidence: Evidence,
        timing: Timing | None,
        *,
        cycles: int | None = None,
        exact: bool = False,
        event: str = "won",
    ) -> None:
        """Makes a scheme, or with None the default, the study's best."""
        values = {
            "scheme": scheme,
            "source": source if scheme else "default",
            "evidence": evidence,
            "timing": timing.to_json() if timing and scheme else None,
            "cycles": cycles,
            "exact": exact,
            "updated": time.time(),
        }
        with self._db.transaction() as session:
            session.execute(update(Study).where(Study.id == study.id).values(values))
            if scheme:
                session.add(_event(study, event, scheme, source, timing, cycles=cycles))

    def retire(
        self, study: Study, scheme: Json, timing: Timing | None, why: str, cycles: int | None = None
    ) -> None:
        """Clears the winner. Models on its platform then no longer count as tuned already."""
        cleared = {
            "scheme": None,
            "source": "default",
            "evidence": "none",
            "timing": None,
            "cycles": None,
        }
        with self._db.transaction() as session:
            session.execute(update(Study).where(Study.id == study.id).values(cleared))
            session.execute(
                update(Job).where(Job.platform_key == study.platform_key).values(subject=None)
            )
            session.add(
                _event(study, "retired", scheme, "measured", timing, cycles=cycles, detail=why)
            )

    def set_evidence(
        self, platform: Platform, signatures: Sequence[str], evidence: Evidence
    ) -> None:
        """Notes what a whole model showed about the winners of these signature keys."""
        keys = [study.id for study in self.by_signature_keys(platform, signatures)]
        winners = update(Study).where(Study.id.in_(keys), Study.scheme.is_not(None))
        self._db.change(winners.values(evidence=evidence))

    def winners(self, *conditions: Any, limit: int | None = None) -> list[Study]:
        return self._db.all(winners_query(*conditions).limit(limit))

    def trial_count(self) -> int:
        return self._db.all(select(func.coalesce(func.sum(Study.trials), 0)))[0]

    def elsewhere(self, platform: Platform, signature: Signature) -> list[Study]:
        """Returns winners for the same signature on the target's other platforms and generators."""
        found = self._db.all(select(Study).where(Study.signature_key == signature.key))
        own = study_id(platform, signature)
        others = (s for s in found if s.scheme and s.target == platform.target and s.id != own)
        return sorted(others, key=lambda study: -study.updated)

    def similar(self, platform: Platform, signature: Signature, limit: int) -> list[Study]:
        same = (Study.platform_key == platform.key, Study.family == signature.family)
        return self.winners(*same, limit=limit)

    def richest(self, target: str, least_trials: int, limit: int) -> list[Study]:
        """Returns the target's latest studies that have enough trials to learn from."""
        query = select(Study).where(Study.target == target, Study.trials >= least_trials)
        return self._db.all(query.order_by(Study.updated.desc()).limit(limit))

    def richest_kernels(self, platform: Platform, least_trials: int, limit: int) -> list[Study]:
        """Likewise for the kernels that this generator makes for this very platform."""
        here = (Study.platform_key == platform.key, Study.trials >= least_trials)
        found = self._db.all(select(Study).where(*here).order_by(Study.updated.desc()).limit(limit))
        return [
            x
            for x in found
            if "kernel" in x.signature and x.id == _study_id(platform, x.signature_key, True)
        ]

    def history(self, line: str) -> list[Event]:
        return self._db.all(select(Event).where(Event.lineage == line).order_by(Event.number))


def _event(
    study: Study,
    kind: str,
    scheme: Json,
    source: Source,
    timing: Timing | None,
    *,
    cycles: int | None = None,
    detail: str | None = None,
) -> Event:
    return Event(
        lineage=lineage(study),
        study_id=study.id,
        summary=study.summary,
        device=study.platform["device"],
        compiler=study.platform["compiler"],
        kind=kind,
        scheme=scheme,
        source=source,
        speedup=timing.speedup if timing else None,
        cycles=cycles,
        detail=detail,
    )
