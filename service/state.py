"""What the routes of one service share."""

import secrets
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Request

from ..db.store import Store
from ..db.tables import Job
from ..models.errors import BadInput
from ..models.platform import PartialPlatform, Platform
from ..models.wire import Addressed
from ..system import sandbox
from ..tuner.targets.registry import resolve
from .advisors import Advisors
from .errors import Refusal
from .event_streams import EventStreams
from .fleet.roster import Roster
from .limits import ServiceLimits
from .metrics import Metrics
from .report_index import ReportIndex
from .supervisor import Supervisor

_MOST_PLATFORMS = 1024


class Service:
    def __init__(
        self,
        store: Store,
        broker: str | None = None,
        *,
        public: bool = False,
        use_sandbox: bool = True,
    ) -> None:
        """`public` says that it listens beyond loopback, where models need a sandbox."""
        self.use_sandbox, self.needs_sandbox = use_sandbox, use_sandbox and public
        self.store, self.broker, self.limits = store, broker, ServiceLimits()
        self.roster, self.advisors = Roster(store), Advisors(store)
        self.metrics = Metrics(store, self.roster)
        self.supervisor = Supervisor(store, self.limits.job_slots, broker, use_sandbox)
        self.streams, self.reports = EventStreams(store), ReportIndex(store.database)
        self.launch_token = f"tt_{secrets.token_urlsafe(32)}"
        self._resolved: dict[str, Platform] = {}

    @cached_property
    def is_sandboxed(self) -> bool:
        return self.use_sandbox and not sandbox.obstacle()

    def wants_launch_token(self) -> bool:
        """Whether a model would run with this process's rights, and no stored token guards it."""
        return not self.is_sandboxed and not self.store.tokens.all()

    def is_launch_token(self, secret: str | None) -> bool:
        given = (secret or "").encode(errors="replace")
        return secrets.compare_digest(given, self.launch_token.encode())

    def platform(self, request: Addressed) -> Platform:
        """Completes the request's platform: from a worker with its device, else from here."""
        asked = _asked(request)
        if (platform := self._resolved.get(key := asked.model_dump_json())) is None:
            if len(self._resolved) >= _MOST_PLATFORMS:
                self._resolved.clear()
            platform = self._resolved[key] = resolve(asked)
        return self.roster.adapt(platform, asked) if self.broker else platform

    def familiar_platform(self, request: Addressed) -> Platform | None:
        """As `platform`, but None for a new one, since completing it may run the compiler."""
        asked = _asked(request)
        platform = self._resolved.get(asked.model_dump_json())
        return self.roster.adapt(platform, asked) if platform and self.broker else platform

    def job(self, job: str) -> Job:
        found = self.store.jobs.get(job) if job.isalnum() else None
        if found is None:
            raise Refusal(404, "there is no such job", "id")
        return found


def _asked(request: Addressed) -> PartialPlatform:
    asked = request.platform or PartialPlatform()
    target = request.target if "target" in request.model_fields_set else None
    if target and asked.target and target.lower() != asked.target.lower():
        raise BadInput(f"the platform is for {asked.target}, not {target}", "platform.target")
    stated = {"target": target or asked.target, "threads": request.threads or asked.threads}
    return asked.model_copy(update=stated)


async def _service(request: Request) -> Service:
    return request.app.state.service


Serving = Annotated[Service, Depends(_service)]
