"""Has a service do the searching. It is sent signatures, and never the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ...compiler.iree.stand_in_text import stand_in_refusal
from ...models.dispatch import Dispatch, by_signature
from ...models.errors import TiletuneError
from ...models.job import Progress, Report
from ...models.platform import Platform
from ...models.signature import Signature
from ...models.wire import NewJob, Verdicts
from ...system.stopping import Stopped
from ..client import Client
from .job import RunningJob
from .request import Effort
from .searching import SearchOutcome


def follow(client: Client, job: NewJob, report: Callable[[Progress], None]) -> Report:
    """Submits a job and waits for its report. An interrupt cancels it."""
    status = client.submit(job)
    try:
        for status in client.watch(status.id):  # noqa: B020
            report(status.progress or Progress(phase=status.state))
    except (KeyboardInterrupt, Stopped):
        client.cancel(status.id)
        raise
    if status.state != "done" or status.report is None:
        raise TiletuneError(f"the service's job {status.state}: {status.error or 'on request'}")
    return status.report


@dataclass
class RemoteSearcher:
    client: Client
    platform: Platform
    effort: Effort
    job: RunningJob
    _findings: dict[Signature, SearchOutcome] = field(
        default_factory=dict[Signature, SearchOutcome]
    )

    def run(
        self, dispatches: Sequence[Dispatch], exact_only: bool, left: Callable[[], float]
    ) -> None:
        groups = {
            s: g for s, g in by_signature(list(dispatches)).items() if not stand_in_refusal(s)
        }
        if not groups:
            return
        job = NewJob(
            target=self.platform.target,
            platform=self.platform.partial,
            signatures=tuple(groups),
            calls=tuple(sum(dispatch.calls for dispatch in group) for group in groups.values()),
            trials=self.effort.trials,
            budget_s=max(round(left()), 1) if self.effort.seconds else None,
            seed=self.effort.seed,
            search_on=self.effort.search_on,
            exact_only=exact_only,
        )
        rows = follow(self.client, job, self.job.report).rows
        for signature, row in zip(groups, rows, strict=True):
            seconds = row.seconds_before / row.calls if row.seconds_before else None
            found = SearchOutcome(row.pick, row.trials, None, exact_only, seconds)
            unproved = exact_only and row.pick.source == "predicted"
            self._findings[signature] = (
                replace(found, pick=None, exact=False) if unproved else found
            )

    def findings(self) -> dict[Signature, SearchOutcome]:
        return self._findings

    def confirm(self, kept: Sequence[str]) -> None:
        address = {"target": self.platform.target, "platform": self.platform.partial}
        self.client.report_verdicts(Verdicts.model_validate({**address, "kept": kept}))
