"""The schema. A change here needs a migration in `migrations/versions`."""

import time
from typing import ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ..models.job import State
from ..models.values import Json
from ..models.work import Evidence, Source, Stage, Status

# SQLite numbers rows by itself only in a column that is exactly INTEGER.
_SERIAL = BigInteger().with_variant(Integer, "sqlite")


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        Json: JSON(none_as_null=True),
        list[Json]: JSON,
        str: Text,
        float: Double,
        **dict.fromkeys((State, Evidence, Source, Stage, Status), String(32)),
    }


class Study(Base):
    """One signature on one platform, and its best scheme."""

    __tablename__ = "studies"
    __table_args__ = (
        Index("studies_by_signature", "signature_key"),
        Index("studies_by_platform", "platform_key", "family"),
        Index("studies_by_target", "target", "updated"),
        Index("studies_by_date", "updated"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    target: Mapped[str]
    platform_key: Mapped[str]
    platform: Mapped[Json]
    signature_key: Mapped[str]
    signature: Mapped[Json]
    family: Mapped[str]
    summary: Mapped[str]
    default_scheme: Mapped[Json | None]
    scheme: Mapped[Json | None]
    source: Mapped[Source] = mapped_column(default="default")
    evidence: Mapped[Evidence] = mapped_column(default="none")
    timing: Mapped[Json | None]
    cycles: Mapped[int | None] = mapped_column(BigInteger)
    exact: Mapped[bool] = mapped_column(default=False)
    trials: Mapped[int] = mapped_column(default=0)
    updated: Mapped[float] = mapped_column(default=time.time)


class Trial(Base):
    __tablename__ = "trials"
    __table_args__ = (Index("trials_by_study", "study_id", "number"),)

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    study_id: Mapped[str] = mapped_column(ForeignKey("studies.id"))
    job_id: Mapped[str | None]
    stage: Mapped[Stage]
    scheme: Mapped[Json | None]
    status: Mapped[Status]
    detail: Mapped[str | None]
    source: Mapped[Source]
    on_stand_in: Mapped[bool]
    exact: Mapped[bool]
    binary: Mapped[str | None]
    cycles: Mapped[int | None] = mapped_column(BigInteger)
    seconds: Mapped[float | None]
    speedup: Mapped[float | None]
    timing: Mapped[Json | None]
    created: Mapped[float] = mapped_column(default=time.time)


class Event(Base):
    """A scheme won, held its place under a new compiler, or was retired."""

    __tablename__ = "history"
    __table_args__ = (Index("history_by_lineage", "lineage"), Index("history_by_date", "created"))

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    lineage: Mapped[str]
    """Shared by the studies that differ in their compiler or their generator alone."""
    study_id: Mapped[str] = mapped_column(ForeignKey("studies.id"))
    summary: Mapped[str]
    device: Mapped[str]
    compiler: Mapped[str]
    kind: Mapped[str]
    scheme: Mapped[Json | None]
    source: Mapped[Source]
    speedup: Mapped[float | None]
    cycles: Mapped[int | None] = mapped_column(BigInteger)
    detail: Mapped[str | None]
    created: Mapped[float] = mapped_column(default=time.time)


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_state", "state"),
        Index("jobs_by_subject", "subject"),
        Index("jobs_by_date", "created"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    open_key: Mapped[str | None] = mapped_column(unique=True)
    """The request's digest until the job ends, so that equal requests get one job."""
    subject: Mapped[str | None]
    """The model and platform whose verdict the report is, for as long as that holds."""
    name: Mapped[str]
    is_model: Mapped[bool]
    for_service: Mapped[bool]
    platform: Mapped[Json]
    platform_key: Mapped[str]
    request: Mapped[Json]
    budget_s: Mapped[float | None]
    state: Mapped[State] = mapped_column(default="queued")
    holder: Mapped[str | None]
    heartbeat: Mapped[float] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    spent_s: Mapped[float] = mapped_column(default=0)
    trials: Mapped[int] = mapped_column(default=0)
    progress: Mapped[Json | None]
    plan: Mapped[Json | None]
    draft: Mapped[Json | None]
    """The best report so far, for a cancel that comes while no process runs the job."""
    report: Mapped[Json | None]
    speedup: Mapped[float | None]
    error: Mapped[str | None]
    created: Mapped[float] = mapped_column(default=time.time)


class Upload(Base):
    __tablename__ = "uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    created: Mapped[float] = mapped_column(default=time.time)


class Token(Base):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    can_write: Mapped[bool]
    revoked: Mapped[bool] = mapped_column(default=False)
    created: Mapped[float] = mapped_column(default=time.time)


class Worker(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    platform: Mapped[Json]
    cores: Mapped[int]
    source: Mapped[Source]
    heartbeat: Mapped[float]


class Batch(Base):
    """Work sent to the fleet. It stays until its job has stored the outcomes."""

    __tablename__ = "batches"
    __table_args__ = (Index("batches_by_job", "job_id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str]
    work: Mapped[Json]
    worker: Mapped[str | None]
    heartbeat: Mapped[float] = mapped_column(default=0)
    deaths: Mapped[int] = mapped_column(default=0)
    outcomes: Mapped[list[Json]] = mapped_column(default=list)
    done: Mapped[bool] = mapped_column(default=False)
