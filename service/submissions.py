"""Turns a request into a stored job, for the API and the dashboard alike."""

import threading
from collections.abc import Sequence

from ..compiler.iree import compiler
from ..compiler.iree.recipes.steps import normalized
from ..compiler.iree.stand_in_text import stand_in_refusal
from ..compiler.model_file import ModelFile
from ..db.tables import Job
from ..models.dispatch import Dispatch
from ..models.errors import BadInput
from ..models.platform import Platform
from ..models.signature import Signature
from ..models.wire import NewJob
from ..system.settings import Settings
from ..tuner.jobs.request import Effort, JobRequest, submit
from ..tuner.targets.registry import target_for
from ..tuner.targets.target import Target
from .state import Service
from .uploads import (
    inputs_of,
    is_storage_full,
    require_models_accepted,
    require_right_to_run,
    storage_full,
    stored_upload,
)

# Counting the open jobs and adding one must be one step. A database has one service.
_admitting = threading.Lock()


def submit_job(service: Service, job: NewJob, secret: str | None = None) -> Job:
    """`secret` is the request's token, which a job on a model may need."""
    if (job.model is None) == (job.signatures is None):
        raise BadInput("a job takes either signatures or a model", "signatures")
    platform = service.platform(job)
    target = target_for(platform)
    if not service.broker:
        target.require_timing()
    source = service.roster.source(platform) if service.broker else target.source
    effort = Effort(
        budget_s=job.budget_s, trials=job.trials, seed=job.seed, search_on=job.search_on
    )
    request = JobRequest(
        platform=platform,
        effort=effort.within(target.unit, source),
        model=_model(service, job, target, secret) if job.model else None,
        recipe=None if job.recipe is None else normalized(job.recipe),
        dispatches=_dispatches(target, job.signatures or (), job.calls),
        exact_only=job.exact_only,
    )
    most_open = service.limits.max_open_jobs
    with _admitting:
        stored = submit(service.store, request, for_service=True, most_open=most_open)
    service.supervisor.wake()
    return stored


def queue_misses(service: Service, platform: Platform, asked: Sequence[Dispatch]) -> str | None:
    """Starts one job for those that no search has settled, and returns its id."""
    space, studies = target_for(platform).space, service.store.studies
    misses = {
        signature: dispatch.calls
        for dispatch in asked
        if (signature := dispatch.signature)
        and not (space.refusal(signature) or stand_in_refusal(signature))
        and studies.pick(platform, signature) is None
    }
    if not misses:
        return None
    address = {"target": platform.target, "platform": platform.partial}
    job = NewJob.model_validate({**address, "signatures": [*misses], "calls": [*misses.values()]})
    return submit_job(service, job).id


def named_signature(target: Target, name: str, field: str) -> Signature:
    signature = target.signature_of(name)
    if signature is None:
        example = "main$async_dispatch_0_matmul_128x384x512_f32"
        raise BadInput(f"{name!r} does not spell out its operation, as {example} does", field)
    return signature


def _model(service: Service, job: NewJob, target: Target, secret: str | None) -> ModelFile:
    require_models_accepted(service)
    require_right_to_run(service, secret)
    upload = stored_upload(service, job.model or "")
    if is_storage_full(service):
        raise storage_full(service)
    if target.backend.platform.compiler != compiler.VERSION:
        raise BadInput(
            f"the service reads models with IREE {compiler.VERSION}", "platform.compiler"
        )
    if job.function or job.dims or job.typical:
        inputs_of(service, upload).check(job.function, job.dims, job.typical or {})
    path = Settings().uploads / upload.id
    return ModelFile(
        path=path,
        name=upload.name,
        function=job.function,
        dims=job.dims,
        typical=job.typical or {},
        untrusted=True,
    )


def _dispatches(
    target: Target, items: Sequence[Signature | str], calls: Sequence[int] | None
) -> tuple[Dispatch, ...]:
    if calls is not None and len(calls) != len(items):
        raise BadInput(f"calls has {len(calls)} items for {len(items)} signatures", "calls")
    found: list[Dispatch] = []
    for number, item in enumerate(items):
        field, name = f"signatures.{number}", item.strip() if isinstance(item, str) else None
        signature = named_signature(target, item, field) if isinstance(item, str) else item
        reason = target.space.refusal(signature)
        if fault := stand_in_refusal(signature) or (target.space.needs_scheme and reason):
            raise BadInput(f"{field}: {fault}", field)
        count = calls[number] if calls else 1
        found.append(Dispatch(name=name, calls=count, signature=signature, reason=reason))
    return tuple(found)
