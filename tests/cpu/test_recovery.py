"""Faults of the machine, and going on after one."""

import errno
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from benchmarks import kernels
from tests.cpu.test_search import search_for
from tests.support.samples import KINDS, MATMUL, SCHEME, SMALL_NET, model, write
from tests.support.servers import TILETUNE
from tiletune.compiler.iree import compiler
from tiletune.db.studies import Studies
from tiletune.db.tables import Job
from tiletune.models.errors import BadInput
from tiletune.models.job import Report, Row
from tiletune.models.tiles import Pick
from tiletune.models.work import Outcome
from tiletune.system.children import Exit, Limits, run
from tiletune.system.faults import MachineFault
from tiletune.system.files import replacing, require_writable
from tiletune.system.stopping import Stopped, stopping, thread_pool
from tiletune.tuner.jobs.lease import Lease
from tiletune.tuner.jobs.request import JobRequest, submit
from tiletune.tuner.measuring import comparing

TUNE = ("tune", MATMUL, "--threads", 1, "--trials", 2)


@pytest.mark.parametrize(
    ("ending", "free", "cause"),
    [
        (Exit("failed", -7, ""), 0, "No space left"),
        (Exit("failed", 1, "MemoryError: Unable to allocate"), 2**40, "too little free memory"),
        (Exit("failed", -9, ""), 2**40, "killed from outside"),
    ],
)
def test_a_fault_of_the_machine_is_named_and_never_stored(
    ending, free, cause, tiletune, store, monkeypatch
):
    monkeypatch.setattr(comparing.ForkingChild, "run", lambda *_, **__: ending)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert cause in tiletune(*TUNE, code=1).err
    assert store.studies.trial_count() == 0 and MATMUL in Path("tiles.json").read_text()


def test_a_compiler_that_dies_on_a_full_disk_is_not_blamed(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(MachineFault):
        compiler.compile_file(write("no MLIR"), Path("out"), [])


def test_a_whole_model_compile_has_a_memory_limit(monkeypatch):
    monkeypatch.setenv("TILETUNE_COMPILE_MEMORY_GIB", "0.01")
    command = [*TILETUNE, "compile", SMALL_NET, "-o", "m.vmfb"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "passed its memory limit" in said and not Path("m.vmfb").exists()


def test_a_full_database_gives_an_error_and_tiles(tiletune, monkeypatch):
    def full(*_, **__):
        raise OperationalError("INSERT", None, Exception("database or disk is full"))

    monkeypatch.setattr(Studies, "record", full)
    assert "disk is full" in tiletune(*TUNE, code=1).err
    assert MATMUL in Path("tiles.json").read_text()


def test_a_full_output_disk_is_named():
    with pytest.raises(OSError, match=r"out\.json: No space"), replacing(Path("out.json")):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_study_that_a_passing_fault_marked_is_searched_again(tuner, store, tiletune):
    search = search_for(tuner, [64, 96, 48])
    for candidate in search.ask(3).candidates:
        outcome = Outcome(trial=candidate.trial, status="unchecked", detail="IREE cannot compile")
        store.studies.record(search.study.id, candidate.scheme, outcome, job="x", on_stand_in=True)
    assert search_for(tuner, [64, 96, 48]).exhausted
    tiletune(*TUNE)
    statuses = {trial.status for trial in store.studies.trials(search.study.id)}
    assert "ok" in statuses and "unchecked" not in statuses


@pytest.mark.parametrize("trials", [0, 9])
def test_only_a_run_that_searched_counts_as_tuned_already(trials, tuner, store):
    request = JobRequest(platform=tuner.platform, model=model())
    job = submit(store, request, for_service=False)
    rows = [Row(name="d", calls=1, pick=Pick(scheme=SCHEME), trials=trials)]
    store.jobs.end(job.id, "done", report=Report(platform=tuner.platform, check="ok", rows=rows))
    assert (submit(store, request, for_service=False).id == job.id) == bool(trials)


def test_a_killed_commands_job_does_not_stay_running(tuner, store, tiletune):
    job = submit(store, JobRequest(platform=tuner.platform, model=model()), for_service=False)
    store.database.change(update(Job).values(state="running", holder="elsewhere:1"))
    tiletune("tune", "matmul_transpose_b_40x120x20_f64", "--target", "snitch", "--trials", 1)
    assert store.jobs.get(job.id).state == "queued"


def test_stopping_one_job_stops_its_threads_and_no_other_job(tuner, store):
    job = submit(store, JobRequest(platform=tuner.platform, model=model()), for_service=False)
    seen_elsewhere = []
    with Lease(store, job, lambda *_: None), thread_pool(1) as pool:
        stopping.set()
        other = threading.Thread(target=lambda: seen_elsewhere.append(stopping.is_set()))
        other.start()
        other.join()
        with pytest.raises(Stopped):
            pool.submit(run, [sys.executable, "-c", "input"], Limits(60)).result()
    assert seen_elsewhere == [False] and not stopping.is_set()


def test_an_output_may_not_replace_an_input_through_any_link():
    source = write("text")
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    for name in ("model.mlir", "soft", "hard", "model.mlir/tiles.json"):
        with pytest.raises(BadInput, match=name):
            require_writable(Path(name), None, source)
    require_writable(Path("other"), source)


@pytest.mark.parametrize(
    "words",
    [
        ("propose", "model.mlir", "-o", "model.mlir"),
        ("tune", "model.mlir", "-o", "model.mlir"),
        ("tune", "model.mlir", "--db", "x.db", "-o", "x.db"),
        ("schemes", "export", "--db", "x.db", "-o", "x.db"),
    ],
)
def test_commands_refuse_to_replace_their_inputs(words, tiletune):
    write(KINDS["matmul"])
    assert "would replace" in tiletune(*words, code=2).err


def test_a_dispatch_too_large_to_time_is_refused(tiletune):
    assert "propose" in tiletune("tune", "matmul_100000x100000x100000_f32", code=2).err
    huge = write(kernels.matmul(100_000, 100_000, 100_000))
    assert "timing it takes" in tiletune("tune", huge, "--budget", "15s", code=2).err
