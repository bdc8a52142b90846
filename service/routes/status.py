"""What the service offers, and how it fares."""

from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ...models.cost import Mode
from ...models.errors import TiletuneError
from ...models.platform import Platform
from ...models.values import Record
from ...models.wire import Addressed, WorkerInfo
from ...tuner.targets.registry import TARGETS, target_for
from ..state import Service, Serving
from .paging import Listing, Window

router = APIRouter(tags=["status"])


class TargetInfo(Record):
    name: str
    platform: Platform
    modes: tuple[Mode, ...] = get_args(Mode)
    obstacle: str | None
    """Why no job for this platform can be measured now."""


@router.get("/v1/targets")
def list_targets(service: Serving, window: Window) -> Listing[TargetInfo]:
    """Each with the platform that a request means if it names none."""
    names = list(TARGETS)[window.offset :][: window.limit]
    return Listing(items=[_describe(service, name) for name in names], total=len(TARGETS))


@router.get("/v1/workers")
def list_workers(service: Serving, window: Window) -> Listing[WorkerInfo]:
    """The fleet's living workers. Without a broker the service measures by itself, and has none."""
    workers = service.roster.alive()
    return Listing(items=workers[window.offset :][: window.limit], total=len(workers))


@router.get("/healthz")
def health(service: Serving) -> dict[str, str]:
    """Answers 503 while the database is away. It needs no token."""
    service.store.jobs.open_count()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Serving) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _describe(service: Service, name: str) -> TargetInfo:
    platform, obstacle = service.platform(Addressed(target=name)), None
    if not service.broker:
        try:
            target_for(platform).require_timing()
        except TiletuneError as error:
            obstacle = str(error)
    elif missing := service.roster.waiting_for(platform):
        obstacle = f"it needs {missing}"
    return TargetInfo(name=name, platform=platform, obstacle=obstacle)
