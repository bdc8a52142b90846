import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

from benchmarks import mobilenet
from tests.support.samples import KINDS, MATMUL, SMALL_NET, normal, output_of, write
from tests.support.servers import is_alive, wait_for
from tiletune.db.tables import Job, Study, Trial
from tiletune.system import host
from tiletune.system.settings import Settings


def searched(store):
    return store.database.all(select(Trial).where(Trial.stage == "search").order_by(Trial.number))


def test_the_main_job(tiletune, store):
    words = ["tune", SMALL_NET, "--threads", 1, "--trials", 3, "--recipe", "channels-last"]
    report = tiletune(*words, "--json").json
    saved = json.loads(Path("tiles.json").read_text())
    assert report["check"] == "ok" and report["timing"]["low"] <= report["timing"]["high"]
    assert list(saved["dispatches"]) == [row["name"] for row in report["rows"]]
    assert searched(store)[0].scheme is None
    assert saved["version"] == 2

    tiletune("compile", SMALL_NET, "--import-tiles", "tiles.json", "--strict", "-o", "tuned.vmfb")
    tiletune("compile", SMALL_NET, "-o", "plain.vmfb", "--threads", 1)
    inputs = normal(1, 16, 34, 34), normal(32, 16, 3, 3), normal(64, 32, 3, 3), normal(196, 100)
    tuned, plain = (output_of(name, *inputs) for name in ("tuned.vmfb", "plain.vmfb"))
    np.testing.assert_allclose(tuned, plain, atol=1e-4 * np.abs(plain).max())

    trials = store.studies.trial_count()
    again = tiletune(*words, "-o", "again.json")
    assert "nothing was measured" in again.err
    assert "95% interval" in again.out or "unchanged" in again.out
    tiletune("propose", SMALL_NET, "--threads", 1, "-o", "proposed.json")
    assert store.studies.trial_count() == trials
    assert (
        json.loads(Path("proposed.json").read_text())
        == saved
        == json.loads(Path("again.json").read_text())
    )


def test_searching_on_tries_only_new_schemes_on_all_cores(tiletune, store):
    tiletune("tune", write(KINDS["matmul"]), "--trials", 2, "--recipe", "none")
    report = tiletune(
        "tune", "model.mlir", "--trials", 2, "--recipe", "none", "--search-on", "--json"
    ).json
    assert len({json.dumps(trial.scheme) for trial in searched(store)}) == len(searched(store)) == 4
    assert report["platform"]["threads"] == host.cores()
    if host.cores() > 1:
        saved = json.loads(Path("tiles.json").read_text())
        assert (saved["version"], saved["runtime"]) == (2, report["runtime"])
        assert "C runtime: --device=local-" in tiletune("tune", "model.mlir").out


def test_a_quantized_network_keeps_its_very_bits(tiletune):
    write(mobilenet.text(16, [(32, 1)]))
    report = tiletune(
        "tune", "model.mlir", "--trials", 2, "--threads", 1, "--recipe", "none", "--json"
    ).json
    tiletune("compile", "model.mlir", "--import-tiles", "tiles.json", "-o", "tuned.vmfb")
    tiletune("compile", "model.mlir", "-o", "plain.vmfb")
    image = (normal(1, 16, 16, 3) * 40).astype(np.int8)
    assert report["check"] == "ok"
    assert np.array_equal(output_of("tuned.vmfb", image), output_of("plain.vmfb", image))


def test_ctrl_c_writes_the_best_so_far(start, store):
    child = start.tiletune("tune", write(KINDS["matmul"]), "--threads", 1, "--recipe", "none").child
    wait_for(lambda: searched(store))
    child.send_signal(signal.SIGINT)
    assert child.wait() == 1
    assert list(json.loads(Path("tiles.json").read_text())["dispatches"]) == [MATMUL]


def test_after_a_kill_the_same_command_goes_on(start, store, tiletune, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    words = ["tune", write(KINDS["matmul"]), "--threads", 1, "--trials", 14, "--recipe", "none"]
    process = start.tiletune(*words)
    before = [trial.id for trial in wait_for(lambda: searched(store))]
    children = wait_for(lambda: process.child.children(recursive=True))
    process.kill()
    wait_for(lambda: not any(map(is_alive, children)))
    tiletune(*words)
    [job] = store.database.all(select(Job))
    assert (job.state, job.trials, len(searched(store))) == ("done", 14, 14)
    assert [trial.id for trial in searched(store)][: len(before)] == before
    assert not any(temporary.iterdir()) and not Settings().job_folder(job.id).exists()


def test_real_inputs_are_checked_and_used(tiletune):
    write(KINDS["matmul"])
    np.save("zeros.npy", np.zeros((64, 48), np.float32))
    words = ["tune", "model.mlir", "--trials", 1, "--threads", 1, "--recipe", "none", "--json"]
    assert "b: float32[48, 96]" in tiletune(*words, "--input", "1=zeros.npy", code=2).err
    assert tiletune(*words, "--input", "arg0=zeros.npy").json["check"] == "unchecked"


def test_a_recipe_that_does_not_pay_gives_way_to_a_search_under_the_next(
    tiletune, store, monkeypatch
):
    # Real timings cannot be made to lose.
    monkeypatch.setattr("tiletune.tuner.tuning.final_check._is_faster", lambda _: False)
    words = ["--trials", 2, "--threads", 1, "--recipe", "data-tiling"]
    report = tiletune("tune", write(KINDS["matmul"]), *words, "--json").json
    [row] = report["rows"]
    assert not report["recipe"] and (row["name"], row["trials"]) == (MATMUL, 2)
    assert "recipe data-tiling was not shown to pay" in report["notes"]
    assert "taken-back" not in store.database.all(select(Study.evidence))


def test_a_budget_that_cannot_be_kept_and_a_made_up_size_are_said(tiletune):
    kind = "tensor<?x64xf32>"
    write(
        f"func.func @main(%x: {kind}) -> {kind} {{ %y = math.exp %x : {kind} return %y : {kind} }}"
    )
    said = tiletune("tune", "model.mlir", "--budget", "1s", "--threads", 1).err
    assert said.count("cannot be kept") == 1 and "--budget" in said
    assert said.index("cannot be kept") < said.index("trying the recipe")
    assert "dynamic sizes are taken to be typically x.0=1,8; --typical" in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--device", "neoverse-v1"], "tiletune propose"),
        (["--device", "pentium-9"], "pentium-9"),
        (["--threads", 1000], "cores"),
        (["--target", "tpu"], "choose from"),
        (["--budget", "soon"], "length of time"),
        (["--recipe", "magic"], "unknown recipe"),
        (["-o", "nowhere/tiles.json"], "folder"),
        (["-o", f"{sys.executable}/tiles.json"], "folder"),
        (["--", "--iree-llvmcpu-target-cpu=host"], "--device"),
    ],
)
def test_bad_options_are_refused_before_any_work(words, cause, tiletune, store):
    assert cause in tiletune("tune", write(KINDS["matmul"]), *words, code=2).err
    assert not searched(store)


NIBBLE_SUMS = """
func.func @main(%codes: tensor<48x32xi4>) -> tensor<48xf32> {
  %zeros = arith.constant dense<0.0> : tensor<48xf32>
  %sums = linalg.reduce ins(%codes : tensor<48x32xi4>) outs(%zeros : tensor<48xf32>)
    dimensions = [1]
    (%code: i4, %sum: f32) {
      %real = arith.sitofp %code : i4 to f32
      %next = arith.addf %real, %sum : f32
      linalg.yield %next : f32
    }
  return %sums : tensor<48xf32>
}
"""


def test_four_bit_arguments_are_tuned_and_checked(tiletune, store):
    report = tiletune("tune", write(NIBBLE_SUMS), "--trials", 2, "--threads", 1, "--json").json
    assert report["check"] == "ok"
    assert searched(store)[0].status == "ok"
