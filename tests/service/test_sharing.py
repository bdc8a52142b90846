"""Many clients at once, the limits that they share, and the broker's connection."""

import asyncio
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient
from kombu.exceptions import OperationalError
from sqlalchemy import event

from tests.support.programs import program
from tests.support.samples import KINDS, MATMUL, SCHEME, plant_winner
from tests.support.servers import certificate, free_port
from tiletune.db.store import Store
from tiletune.models.work import Outcome
from tiletune.service.app import create_app
from tiletune.service.fleet.broker import TASK, celery_app
from tiletune.service.state import Service
from tiletune.system import sandbox
from tiletune.tuner.upkeep.pruning import prune

JOB = {"signatures": [MATMUL], "threads": 1}
BASE_URL = "http://127.0.0.1"


def upload(http, content):
    return http.post("/v1/models", files={"file": ("model.mlir", content)})


def test_streams_share_their_queries_and_all_hear_the_end(http, store):
    job, queries = http.post("/v1/jobs", json=JOB).json()["id"], []
    event.listen(store.database.engine, "before_execute", lambda *_: queries.append(1))

    async def watch():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(http.app), base_url=BASE_URL)
        streams = asyncio.gather(*(client.get(f"/v1/jobs/{job}/events") for _ in range(300)))
        while len(queries) < 300:
            await asyncio.sleep(0.1)
        await asyncio.sleep(2)
        store.jobs.end(job, "cancelled")
        return await streams

    assert all('"state":"cancelled"' in stream.text for stream in asyncio.run(watch()))
    assert len(queries) < 300 * 3 + 100  # Opening a stream takes two or three.


def test_a_revoked_tokens_stream_ends(start, store):
    http = start.service("--broker", start.redis().url).http
    http.headers["Authorization"] = f"Bearer {store.tokens.create('engineer', can_write=True)}"
    job = http.post("/v1/jobs", json=JOB).json()["id"]
    with http.stream("GET", f"/v1/jobs/{job}/events") as stream:
        lines = stream.iter_lines()
        assert "queued" in next(lines)
        store.tokens.revoke("engineer")
        assert not any(line.startswith(":") for line in lines)  # It would send keep-alives.
    assert store.jobs.get(job).state == "queued"


def test_concurrent_posts_keep_to_the_limit_on_open_jobs(http, service, store):
    service.limits.max_open_jobs, together = 3, threading.Barrier(16)

    @event.listens_for(store.database.engine, "before_execute")
    def widen_the_race(_, statement, *__):
        time.sleep(0.1 * statement.is_insert)

    def post(seed):
        together.wait()
        return http.post("/v1/jobs", json=JOB | {"seed": seed})

    with ThreadPoolExecutor(16) as pool:
        refused = [answer for answer in pool.map(post, range(16)) if answer.status_code == 429]
    assert (store.jobs.open_count(), len(refused)) == (3, 13)
    assert all(int(answer.headers["Retry-After"]) > 0 for answer in refused)


def test_uploads_and_caches_share_one_limit(http, service, tmp_path):
    service.limits.max_storage_bytes = 1000
    model = upload(http, "a" * 600).json()["id"]
    assert upload(http, "a" * 600).status_code == 201
    assert "tiletune prune" in upload(http, "b" * 600).json()["error"]["message"]
    [data] = tmp_path.glob("*/data")
    (data / "jobs/old").mkdir(parents=True)
    (data / "jobs/old/module").write_text("c" * 500)
    assert upload(http, "d").status_code == 507
    assert http.post("/v1/jobs", json={"model": model}).status_code == 507
    assert [path.name for path in (data / "models").iterdir()] == [model]


def test_a_public_service_with_no_sandbox_takes_models_only_if_told_to(store, monkeypatch):
    def client(**options):
        app = create_app(Service(store, **options))
        return TestClient(app, base_url=BASE_URL, headers={"Authorization": f"Bearer {secret}"})

    secret = store.tokens.create("writer", can_write=True)
    monkeypatch.setattr(sandbox, "obstacle", lambda: "bubblewrap is not installed")
    model = upload(client(), KINDS["matmul"]).json()["id"]
    assert upload(client(public=True, use_sandbox=False), KINDS["matmul"]).status_code == 201
    public = client(public=True)
    for refused in (
        upload(public, KINDS["matmul"]),
        public.post("/v1/jobs", json={"model": model}),
    ):
        assert refused.status_code == 403 and "--no-sandbox" in refused.text
    assert public.post("/v1/jobs", json=JOB).status_code == 202


def test_rediss_checks_the_servers_certificate_and_name(start):
    port, (cert, key) = free_port(), certificate()
    options = f"--port 0 --tls-port {port} --bind 127.0.0.1 --tls-auth-clients no"
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--save", ""]
    command = [program("redis-server"), *options.split(), *files]
    start.process(command, lambda: start.listens(port), stdout=subprocess.DEVNULL)

    def connect(url):
        with celery_app(url).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    connect(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={cert}")
    for url in (f"rediss://127.0.0.1:{port}/0", f"rediss://localhost:{port}/0?ssl_ca_certs={cert}"):
        with pytest.raises(OperationalError, match="certificate verify failed"):
            connect(url)


def test_the_broker_is_the_one_given_and_has_a_timeout(start, monkeypatch):
    given, other = start.redis(), start.redis()
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_WRITE_URL"):
        monkeypatch.setenv(name, other.url)
    app = celery_app(given.url)
    app.send_task(TASK, ["batch"], queue="work")
    with app.connection_for_write() as connection:
        redis = connection.default_channel.client
        used = redis.connection_pool.connection_kwargs
        assert redis.llen("work") == 1 and f":{used['port']}/" in given.url
        assert used["socket_timeout"]


def test_tables_sort_and_filter_and_pruning_runs_on_postgresql(start, tuner):
    store = Store(start.postgres().url)
    study = plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))
    loser = SCHEME | {"remainder": "mask"}
    store.studies.record(study.id, loser, Outcome(trial="0" * 32, status="crash"), job="job")
    http = TestClient(create_app(Service(store)), base_url=BASE_URL)
    for path, table in (("/dispatches", "dispatches"), ("/history", "events")):
        for query in ("sort=Trials", "sort=-Platform", "sort=Speed-up", "filter=64x96"):
            assert study.summary in http.get(f"{path}?{table}.{query}").text
    assert "1 trials" in http.get(f"/dispatches/{study.id}").text
    assert [pruned.trials for pruned in prune(store, 0, dry_run=False)] == [1]
