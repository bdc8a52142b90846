"""Against `tiletune serve` as a process of its own."""

import json
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.support.samples import KINDS, MATMUL, SNITCH, signature_of, write
from tests.support.servers import ended, free_port, is_alive, wait_for
from tiletune.db.tables import Job, Trial, Upload

LONG = {"signatures": ["matmul_256x256x256_f32"], "threads": 1, "trials": 5000}


@pytest.fixture
def server(start):
    return start.service()


def submit(server, **job):
    response = server.http.post("/v1/jobs", json=job)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def trials_of(store, job):
    query = select(Trial).where(Trial.job_id == job, Trial.stage == "search")
    return store.database.all(query.order_by(Trial.number))


def test_from_a_signature_to_tiles_that_fit_the_real_dispatch(server, tiletune):
    text = KINDS["channels-first convolution"]
    job = submit(server, signatures=[signature_of(text).to_json()], threads=1, trials=4)
    with server.http.stream("GET", f"/v1/jobs/{job}/events") as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    assert len(events) > 1 and (events[-1]["state"], events[-1]["trials"]) == ("done", 4)
    answer = server.http.post(
        "/v1/tiles/query", json={"signature": signature_of(text).to_json(), "threads": 1}
    )
    assert answer.json()["evidence"] == "stand-in"
    write(server.http.get(f"/v1/jobs/{job}/tiles").text, "tiles.json")
    tiletune("compile", write(text), "--import-tiles", "tiles.json", "--strict", "-o", "out.vmfb")


def test_a_kill_in_mid_job_loses_and_doubles_nothing(server, store):
    job = submit(server, signatures=[MATMUL], threads=1, trials=14)
    before = [trial.id for trial in wait_for(lambda: trials_of(store, job))]
    children = server.child.children(recursive=True)
    server.kill()
    wait_for(lambda: not any(map(is_alive, children)))
    server.start()
    assert ended(server.http, job)["trials"] == 14
    after = [trial.id for trial in trials_of(store, job)]
    assert len(after) == 14 and after[: len(before)] == before


def test_a_long_job_starves_nobody_and_can_be_cancelled(start, store, tiletune, monkeypatch):
    monkeypatch.setenv("TILETUNE_JOB_SLOTS", "1")
    server = start.service()
    long = submit(server, **LONG)
    assert submit(server, **LONG) == long
    wait_for(lambda: trials_of(store, long))
    assert server.http.get(f"/v1/jobs/{long}/tiles").status_code == 409
    assert (
        ended(server.http, submit(server, signatures=[MATMUL], threads=1, trials=2))["state"]
        == "done"
    )

    # The command line shares the SQLite file and the machine with both.
    tiletune("tune", SNITCH, "--target", "snitch", "--trials", 2)
    assert (
        server.http.post("/v1/tiles/query", json={"target": "snitch", "dispatch": SNITCH}).json()[
            "source"
        ]
        == "simulated"
    )

    assert server.http.post(f"/v1/jobs/{long}/cancel").json()["state"] == "cancelled"
    wait_for(lambda: not server.child.children())
    assert server.http.get(f"/v1/jobs/{long}/tiles").json()["dispatches"]
    assert server.http.get("/v1/jobs?state=done").json()["total"] == 2


def test_a_bad_upload_fails_its_job_with_the_cause(server):
    model = server.http.post("/v1/models", files={"file": ("bad.mlir", "func.func @")}).json()["id"]
    status = ended(server.http, submit(server, model=model))
    assert status["state"] == "failed" and "bad.mlir: not valid MLIR" in status["error"]


def test_a_client_sends_signatures_only_and_checks_the_model_itself(server, store, tiletune):
    remote = [
        write(KINDS["matmul"]),
        "--threads",
        1,
        "--server",
        server.url,
        "--db",
        "client.db",
        "--recipe",
        "none",
    ]
    report = tiletune("tune", *remote, "--trials", 3, "--json").json
    [job] = store.database.all(select(Job))
    assert report["check"] == "ok" and job.trials == 3
    assert not job.is_model and "main_dispatch" not in json.dumps(job.request)
    assert not store.database.all(select(Upload))
    [row] = tiletune("propose", *remote, "--db", "other.db", "--json").json["rows"]
    assert row["pick"]["evidence"] != "none"


def test_a_client_uploads_when_told_to(server, store, tiletune):
    words = [
        "--server",
        server.url,
        "--upload",
        "--trials",
        2,
        "--threads",
        1,
        "--recipe",
        "none",
        "--json",
    ]
    assert tiletune("tune", write(KINDS["matmul"]), *words).json["check"] == "ok"
    assert [upload.name for upload in store.database.all(select(Upload))] == ["model.mlir"]


def test_clients_say_that_the_service_is_down(tiletune):
    down = [write(KINDS["matmul"]), "--server", f"http://127.0.0.1:{free_port()}"]
    for command in ("tune", "propose"):
        assert "is down" in tiletune(command, *down, code=1).err
    assert "local cost model" in tiletune("compile", *down, "--auto-tiles", "-o", "out.vmfb").err
    assert Path("out.vmfb").exists()
