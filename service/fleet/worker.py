"""A worker: takes batches from the broker, and reports to the service. It holds no state."""

import logging
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ...models.errors import TiletuneError
from ...models.values import Record
from ...models.wire import Claim, Claimed, Heard, Heartbeat, WorkerInfo
from ...models.work import Outcome, Work
from ...system import sandbox
from ...system.files import file_digest
from ...system.module_cache import ModuleCache
from ...system.settings import Settings
from ...system.stopping import Stopped, stopping
from ...tuner.client import Client, ServerDown
from ...tuner.search.runner import LocalRunner
from ...tuner.targets.registry import target_for
from ...tuner.targets.target import LocalOptions, Target
from .broker import TASK, celery_app
from .roster import queue_of

_HEARTBEATS_A_TIMEOUT = 6
_RETRY_S = 1
_KEPT_JOBS = 4
_log = logging.getLogger(__name__)


class FleetWorker:
    def __init__(
        self,
        target: Target,
        options: LocalOptions,
        broker: str,
        server: str,
        use_sandbox: bool = True,
    ) -> None:
        name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        platform = target.platform
        self.info = WorkerInfo(
            name=name, platform=platform, cores=platform.threads, source=target.source
        )
        self._options, self._client, self._celery = options, Client(server), celery_app(broker)
        self._folder = tempfile.TemporaryDirectory(prefix="tiletune-")
        self._batch: str | None = None
        # Counting cycles runs no upload, and needs a toolchain that a sandbox would hide.
        self._use_sandbox = use_sandbox and target.unit == "seconds"

    def run(self) -> None:
        info = self.info
        self._post("/v1/workers", info)
        print(f"tiletune: {info.name} measures for {info.platform}", file=sys.stderr)
        if self._use_sandbox and (why := sandbox.obstacle()):
            print(f"tiletune: warning: uploads run here with no sandbox: {why}", file=sys.stderr)
            self._use_sandbox = False
        threading.Thread(target=self._beat, daemon=True).start()

        def take(batch: str) -> None:
            self._take(batch)

        self._celery.task(name=TASK)(take)
        queues = [queue_of(info.platform, info.source, n + 1) for n in range(info.cores)]
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        with self._folder:
            # The solo pool runs a batch in this process: nothing forks, which macOS needs.
            self._celery.worker_main(
                [
                    "--quiet",
                    "worker",
                    "--pool=solo",
                    "--concurrency=1",
                    "--queues",
                    ",".join(queues),
                    *alone,
                ]
            )

    def measure(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        target = target_for(work.platform, self._options)
        target.require_timing()
        confined = sandbox.confining(sandbox.Sandbox(modules.folder))
        with confined if self._use_sandbox else nullcontext():
            yield from LocalRunner(target, modules).run(work)

    def _take(self, batch: str) -> None:
        stopping.clear()
        answer = self._post(f"/v1/batches/{batch}/claim", Claim(worker=self.info.name))
        if answer is None:
            return
        self._batch = batch
        try:
            with suppress(Stopped):
                self._measure_batch(batch, Claimed.model_validate(answer))
        finally:
            self._batch = None

    def _measure_batch(self, batch: str, claimed: Claimed) -> None:
        outcomes, work = list(claimed.outcomes), claimed.work
        ended = {outcome.trial for outcome in outcomes}
        left = [candidate for candidate in work.candidates if candidate.trial not in ended]
        modules = self._modules(batch, claimed.job_id)
        # One at a time after a death, to find the candidate that kills workers.
        for group in ([c] for c in left) if claimed.deaths else [left]:
            for outcome in self._outcomes(work.model_copy(update={"candidates": group}), modules):
                outcomes.append(outcome)
                if len(outcomes) < len(work.candidates):
                    self._report(batch, outcomes, done=False)
        self._report(batch, outcomes, done=True)

    def _outcomes(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        left = [candidate.trial for candidate in work.candidates]
        try:
            for outcome in self.measure(work, modules):
                left.remove(outcome.trial)
                yield outcome
        except (TiletuneError, OSError) as error:
            # A full disk says nothing of the candidates, and a disturbed trial is never stored.
            status = "disturbed" if isinstance(error, OSError) else "crash"
            detail, source = f"on {self.info.name}: {error}"[:2000], self.info.source
            _log.warning("%s", detail)
            stopping.wait(_RETRY_S)
            yield from (Outcome(trial=t, status=status, source=source, detail=detail) for t in left)

    def _modules(self, batch: str, job: str) -> ModuleCache:
        def fetch(module: str, path: Path) -> None:
            self._retrying(
                lambda: self._client.download(f"/v1/batches/{batch}/modules/{module}", path)
            )
            if file_digest(path) != module:
                raise TiletuneError(f"the module {module} arrived damaged")

        folder = Path(self._folder.name) / job
        folder.mkdir(exist_ok=True)
        folder.touch()
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_JOBS]:
            shutil.rmtree(old)
        return ModuleCache(folder, fetch)

    def _report(self, batch: str, outcomes: list[Outcome], done: bool) -> None:
        beat = Heartbeat(worker=self.info.name, outcomes=tuple(outcomes), done=done)
        if not Heard.model_validate(self._post(f"/v1/batches/{batch}/report", beat)).go_on:
            raise Stopped

    def _beat(self) -> None:
        while True:
            time.sleep(Settings().missed_heartbeats_s / _HEARTBEATS_A_TIMEOUT)
            try:
                self._client.post("/v1/workers", self.info)
                if batch := self._batch:
                    beat = Heartbeat(worker=self.info.name)
                    heard = Heard.model_validate(
                        self._client.post(f"/v1/batches/{batch}/report", beat)
                    )
                    if not heard.go_on and batch == self._batch:
                        stopping.set()
            except TiletuneError as error:
                _log.warning("%s", error)

    def _post(self, path: str, body: Record) -> Any:
        return self._retrying(lambda: self._client.post(path, body))

    def _retrying(self, call: Callable[[], Any]) -> Any:
        """Repeats a call while the service or its database is down, so that nothing is lost."""
        while True:
            try:
                return call()
            except ServerDown as error:
                _log.warning("%s; trying again", error)
                time.sleep(_RETRY_S)
