"""Finds what tuning has won for a session's model, in the local database or at the service."""

from contextlib import suppress
from dataclasses import dataclass

from ..models.errors import BadInput
from ..models.job import Report
from ..models.tiles import Tiles
from ..models.values import digest
from ..models.wire import BatchAnswer, BatchQuery
from ..tuner.api import Client, ModelFile, Tuner
from ..tuner.client import ServerDown
from ..tuner.jobs.request import JobRequest, subject_of
from ..tuner.tiles.proposing import Proposer
from .identity import store_version

_RECENT_JOBS = 200


@dataclass(frozen=True)
class Winners:
    model: ModelFile
    """With the typical sizes that the winners were tuned for."""
    tiles: Tiles | None
    """None leaves the picks to the compile."""
    digest: str | None
    """Of what was measured among the tiles. None if nothing was."""
    store_version: str | None
    """None while the service has more to come, or could not be asked."""


def find_winners(tuner: Tuner, model: ModelFile, server: str | None, is_first: bool) -> Winners:
    """A first build does not read the model only to learn what the compile will pick anyway."""
    # Opening SQLite may write to its log, which reaches the file when the connections close.
    tuner.store.database.engine.dispose()
    version, report = store_version(), None
    if server:
        with suppress(ServerDown, BadInput):
            report, is_complete = _ask_service(tuner, model, Client(server))
            version = version if is_complete else None
        version = version if report else None
    if tuned := _latest_tuned(tuner, model):
        model, report = tuned
    elif not server and not is_first:
        report = tuner.propose(model)
    if report is None:
        return Winners(model, None, None, version)
    picks = ((row.signature, row.pick) for row in report.rows)
    measured = {key: pick.scheme for key, pick in picks if pick.source == "measured"}
    found = digest(measured, report.recipe, report.runtime and report.runtime.to_json())
    return Winners(model, report.tiles, found if measured or report.runtime else None, version)


def _ask_service(tuner: Tuner, model: ModelFile, client: Client) -> tuple[Report, bool]:
    """Sends signatures only, and queues those that are not tuned. Also says if all were."""
    open_jobs: list[str] = []

    def ask(query: BatchQuery) -> BatchAnswer:
        try:
            answer = client.query_batch(query.model_copy(update={"tune_misses": True}))
        except BadInput as refusal:  # The token may only read, or the queue is full.
            open_jobs.append(str(refusal))
            return client.query_batch(query)
        open_jobs.extend([answer.job] if answer.job else [])
        return answer

    with tuner.builds(model) as builds:
        report = Proposer(ask, tuner.platform, "auto").for_model(builds, None)
    return report, not open_jobs


def _latest_tuned(tuner: Tuner, model: ModelFile) -> tuple[ModelFile, Report] | None:
    """The latest `tune` of this model for this platform, whatever its typical sizes were."""
    subjects: dict[str, str] = {}
    for job in tuner.store.jobs.done_on_models(tuner.platform.key, _RECENT_JOBS):
        if (asked := JobRequest.model_validate(job.request).model) and not asked.dims:
            alike = model.model_copy(update={"typical": asked.typical, "function": asked.function})
            if (key := digest(asked.typical, asked.function)) not in subjects:
                subjects[key] = subject_of(alike, tuner.platform)
            if job.subject == subjects[key]:
                return alike, Report.model_validate(job.report)
    return None
