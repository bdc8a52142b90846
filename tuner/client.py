"""A typed client of the service."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from ..models.errors import BadInput, TiletuneError
from ..models.job import ENDED
from ..models.values import Json, Record
from ..models.wire import (
    Answer,
    BatchAnswer,
    BatchQuery,
    JobStatus,
    NewJob,
    Query,
    Uploaded,
    Verdicts,
    WorkerInfo,
)
from ..system import launch_token
from ..system.settings import Settings
from ..system.stopping import Stopped, stopping

_POLL_S = 0.5
# A job outlives a restart of the service, so its watcher waits for one.
_OUTAGE_S = 60


class ServerDown(TiletuneError):
    pass


class Client:
    def __init__(self, url: str, token: str | None = None) -> None:
        """Unless given, the token is TILETUNE_TOKEN's, or the one that a local service made."""
        self.url = url if "://" in url else f"http://{url}"
        try:
            address = httpx.URL(self.url)
            token = token or Settings().token or launch_token.find(address.host, address.port)
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(120, connect=5),
            )
        except httpx.InvalidURL as error:
            raise BadInput(f"--server {url}: {error}") from None

    def query(self, query: Query) -> Answer:
        return Answer.model_validate(self.post("/v1/tiles/query", query))

    def query_batch(self, query: BatchQuery) -> BatchAnswer:
        return BatchAnswer.model_validate(self.post("/v1/tiles/query/batch", query))

    def upload(self, model: Path) -> Uploaded:
        with model.open("rb") as file:
            response = self.request("POST", "/v1/models", files={"file": (model.name, file)})
        return Uploaded.model_validate(response.json())

    def submit(self, job: NewJob) -> JobStatus:
        return JobStatus.model_validate(self.post("/v1/jobs", job))

    def job(self, job: str) -> JobStatus:
        return JobStatus.model_validate(self.request("GET", f"/v1/jobs/{job}").json())

    def watch(self, job: str) -> Iterator[JobStatus]:
        """Yields the job's status until it has ended, the last one included."""
        heard = time.monotonic()
        while True:
            try:
                status, heard = self.job(job), time.monotonic()
                yield status
                if status.state in ENDED:
                    return
            except ServerDown:
                if time.monotonic() - heard > _OUTAGE_S:
                    raise
            if stopping.wait(_POLL_S):
                raise Stopped

    def cancel(self, job: str) -> JobStatus:
        return JobStatus.model_validate(self.request("POST", f"/v1/jobs/{job}/cancel").json())

    def tiles(self, job: str) -> Json:
        """The job's tiles file, in its target's format."""
        return self.request("GET", f"/v1/jobs/{job}/tiles").json()

    def workers(self) -> list[WorkerInfo]:
        listing = self.request("GET", "/v1/workers", params={"limit": 1000}).json()
        return [WorkerInfo.model_validate(item) for item in listing["items"]]

    def report_verdicts(self, verdicts: Verdicts) -> None:
        self.post("/v1/schemes/verdicts", verdicts)

    def post(self, path: str, body: Record) -> Any:
        response = self.request("POST", path, json=body.to_json())
        return response.json() if response.content else None

    def download(self, path: str, file: Path) -> None:
        try:
            with self._http.stream("GET", path) as response, file.open("wb") as output:
                self._check(response)
                output.writelines(response.iter_bytes())
        except httpx.TransportError as error:
            raise self._down(error) from None

    def request(self, method: str, path: str, **content: Any) -> httpx.Response:
        try:
            return self._check(self._http.request(method, path, **content))
        except httpx.TransportError as error:
            raise self._down(error) from None

    def _check(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.read()
        try:
            problem = response.json()["error"]
            message = f"{self.url}: {problem['message']}"
        except (ValueError, KeyError, TypeError):
            raise self._down(
                f"it answers {response.status_code}, and not as tiletune does"
            ) from None
        if response.is_server_error:
            raise ServerDown(message)
        raise BadInput(message, problem.get("field"))

    def _down(self, cause: object) -> ServerDown:
        return ServerDown(f"the service at {self.url} is down: {cause}")
