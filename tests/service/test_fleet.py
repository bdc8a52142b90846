import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from sqlalchemy import select

from tests.support.programs import ROOT
from tests.support.samples import KINDS, MATMUL, SNITCH
from tests.support.servers import ended, free_port, wait_for
from tiletune.db.store import Store
from tiletune.db.tables import Batch, Trial
from tiletune.tuner.client import Client


@pytest.fixture(autouse=True)
def short_silence(isolated, monkeypatch):
    monkeypatch.setenv("TILETUNE_MISSED_HEARTBEATS_S", "6")


def searched(store):
    return store.database.all(select(Trial).where(Trial.stage == "search"))


def sleeper(start, broker, server, *words):
    return start.process(
        [sys.executable, ROOT / "tests/support/odd_worker.py", broker.url, server.url, *words]
    )


def test_a_job_survives_the_death_of_a_worker_the_broker_the_service_and_the_database(start):
    broker, database = start.redis(), start.postgres()
    server, store = start.service("--broker", broker.url, "--db", database.url), Store(database.url)
    joining = ["worker", "--broker", broker.url, "--server", server.url]
    workers = [
        start.tiletune(*joining, env=os.environ | {"TILETUNE_DATA": "nowhere"}) for _ in range(2)
    ]
    job = server.http.post(
        "/v1/jobs", json={"signatures": [MATMUL], "threads": 1, "trials": 54}
    ).json()["id"]

    [holder, *_] = wait_for(
        lambda: store.database.all(select(Batch.worker).where(Batch.worker.is_not(None)))
    )
    next(w for w in workers if f":{w.child.pid}:" in holder).kill()
    seen = set()
    for victim in (broker, server, database):
        wait_for(lambda: len(searched(store)) > len(seen))  # noqa: B023
        seen = {trial.id for trial in searched(store)}
        assert len(seen) < 54
        victim.kill()
        victim.start()

    status, trials = ended(server.http, job), searched(store)
    assert (status["state"], status["trials"], len(trials)) == ("done", 54, 54)
    assert seen <= {trial.id for trial in trials} and len({str(t.scheme) for t in trials}) == 54
    assert {trial.status for trial in trials} <= {"ok", "duplicate"}
    assert not store.database.all(select(Batch)) and not Path("nowhere").exists()


def test_a_worker_that_ends_a_batch_while_the_broker_is_down_takes_the_next(start, store):
    broker = start.redis()
    server = start.service("--broker", broker.url)
    sleeper(start, broker, server, 2)
    request = {"target": "snitch", "signatures": [SNITCH], "trials": 1, "search_on": True}
    first = server.http.post("/v1/jobs", json=request).json()["id"]
    wait_for(lambda: store.database.all(select(Batch.worker).where(Batch.worker.is_not(None))))
    broker.kill()
    assert ended(server.http, first)["trials"] == 1
    broker.start()
    second = server.http.post("/v1/jobs", json=request).json()["id"]
    assert ended(server.http, second)["trials"] == 1 and len(searched(store)) == 2


def test_a_workers_full_disk_is_not_held_against_a_candidate(start, store):
    broker = start.redis()
    server = start.service("--broker", broker.url)
    Path("disk-is-full").touch()
    sleeper(start, broker, server, 0)
    request = {"target": "snitch", "signatures": [SNITCH], "trials": 2}
    assert (
        ended(server.http, server.http.post("/v1/jobs", json=request).json()["id"])["trials"] == 2
    )
    assert {trial.status for trial in searched(store)} == {"ok"}
    assert not Path("disk-is-full").exists()


def test_a_candidate_that_kills_workers_is_given_up(start, store, tiletune, monkeypatch):
    monkeypatch.setenv("TILETUNE_MISSED_HEARTBEATS_S", "3")
    broker = start.redis()
    server = start.service("--broker", broker.url)
    [row] = tiletune("propose", SNITCH, "--target", "snitch", "--json").json["rows"]
    deadly = row["pick"]["scheme"]
    workers = [sleeper(start, broker, server, 0, json.dumps(deadly)) for _ in range(4)]
    job = server.http.post(
        "/v1/jobs", json={"target": "snitch", "signatures": [SNITCH], "trials": 4}
    ).json()["id"]
    assert ended(server.http, job)["trials"] == 4
    [failed] = [trial for trial in searched(store) if trial.status != "ok"]
    assert failed.scheme == deadly and "3 workers died" in failed.detail
    assert sum(worker.child.poll() is None for worker in workers) == 1


def test_the_compose_files_commands_run_cpu_and_snitch_jobs_side_by_side(
    start, tiletune, monkeypatch
):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    secret, port = "s" * 32, free_port()
    url = f"http://127.0.0.1:{port}"
    here = {
        **{"TILETUNE_DB": start.postgres().url, "TILETUNE_BROKER": start.redis().url},
        **{"TILETUNE_SERVER": url, "TILETUNE_HOST": "127.0.0.1", "TILETUNE_ALLOW_HOST": "service"},
        "TILETUNE_NO_SANDBOX": "false",
    }

    def launch(name):
        declared = services[name]["environment"].items()
        variables = {
            key: here.get(key) or re.sub(r"\$\{.*\}", secret, value) for key, value in declared
        }
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        start.process(
            services[name]["command"],
            env=os.environ | variables | {"PATH": path, "TILETUNE_PORT": str(port)},
        )

    launch("service")
    launch("snitch-worker")
    client = Client(url, secret)
    wait_for(lambda: start.listens(port) and client.workers())
    model = client.request(
        "POST", "/v1/models", files={"file": ("m.mlir", KINDS["matmul"])}
    ).json()["id"]
    cpu, snitch = (
        client.request("POST", "/v1/jobs", json=job | {"trials": 2}).json()["id"]
        for job in (
            {"model": model, "recipe": [], "threads": 1},
            {"target": "snitch", "signatures": [SNITCH]},
        )
    )
    assert list(client.watch(snitch))[-1].report.rows[0].pick.source == "simulated"
    assert "a worker for cpu" in client.job(cpu).progress.waiting_for
    launch("cpu-worker")
    assert list(client.watch(cpu))[-1].report.check == "ok"

    monkeypatch.setenv("TILETUNE_TOKEN", secret)
    health = tiletune(*services["cpu-worker"]["healthcheck"]["test"][2:], "--server", url).out
    assert "measured" in health and "simulated" in health
    assert (
        "skipped"
        not in tiletune(
            "revalidate", "--retune", "--target", "snitch", "--db", here["TILETUNE_DB"]
        ).out
    )
