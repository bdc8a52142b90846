"""What workers call. They have no access to the database or to the service's disk."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from ...db.tables import Worker
from ...models.values import Digest
from ...models.wire import Claim, Claimed, Heard, Heartbeat, WorkerInfo
from ...system.settings import Settings
from ..errors import Refusal
from ..fleet.roster import pool_of
from ..state import Serving

router = APIRouter(prefix="/v1", tags=["workers"])


@router.post("/workers", status_code=204)
def announce(worker: WorkerInfo, service: Serving) -> None:
    """Registers a worker, which repeats the call as its heartbeat."""
    if not service.broker:
        raise Refusal(409, "this service has no fleet; start it with --broker")
    pool = pool_of(worker.platform, worker.source)
    service.store.fleet.announce(Worker(**worker.to_json(), queue=pool))


@router.post("/batches/{batch}/claim")
def claim(batch: Digest, claim: Claim, service: Serving) -> Claimed | None:
    """Null if another worker has the batch, or its job has ended."""
    found = service.store.fleet.claim(batch, claim.worker)
    return Claimed.model_validate(found, from_attributes=True) if found else None


@router.post("/batches/{batch}/report")
def report(batch: Digest, beat: Heartbeat, service: Serving) -> Heard:
    outcomes = None if beat.outcomes is None else [outcome.to_json() for outcome in beat.outcomes]
    return Heard(go_on=service.store.fleet.report(batch, beat.worker, outcomes, beat.done))


@router.get("/batches/{batch}/modules/{module}", response_class=FileResponse)
def fetch_module(batch: Digest, module: Digest, service: Serving) -> FileResponse:
    found = service.store.fleet.get(batch)
    if found is None or not (path := Settings().job_folder(found.job_id) / module).is_file():
        raise Refusal(404, "the batch has no such module", "module")
    return FileResponse(path, media_type="application/octet-stream")
