import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.samples import normal, onnx_model, write
from tiletune.compiler.iree.compiler import compile_file
from tiletune.models.work import Timing
from tiletune.runtime import CallError, Options, load
from tiletune.tuner.measuring import open_vino
from tiletune.tuner.tuning.whole_model import ModelTimer

DIM = ("--dim", "batch=4")


@pytest.fixture(autouse=True)
def dense(isolated):
    nodes = [("MatMul", "x w", "product"), ("Relu", "product", "y")]
    onnx_model(nodes, ["batch", 48], ["batch", 96], {"w": normal(48, 96)})
    write({"dispatches": {}}, "tiles.json")


def expected(x):
    return np.maximum(x @ normal(48, 96), 0)


def test_run_saves_the_outputs_under_their_names(tiletune):
    assert "built for" in tiletune("compile", "model.onnx", "-o", "net.vmfb").out
    assert repr(load("net.vmfb")) == "<Model (x: float32[batch, 48]) -> (y: float32[batch, 96])>"
    np.save("my x.npy", normal(5, 48))
    for name in ("x", " X ", "0"):
        tiletune("run", "net.vmfb", "--input", f"{name}=my x.npy", "-o", "out.npz")
        np.testing.assert_allclose(np.load("out.npz")["y"], expected(normal(5, 48)), atol=1e-4)
    assert tiletune("run", "net.vmfb", "--random-inputs", "--json").json[0]["shape"] == [8, 96]
    for words, cause in [
        (["net.vmfb"], "nothing was given for x"),
        (["net.vmfb", "--input", "z=my x.npy"], "no input 'z'"),
        (["net.vmfb", "--input", "x=out.npz"], "not a NumPy .npy"),
        (["model.onnx"], "not a module"),
    ]:
        assert cause in tiletune("run", *words, code=2).err


def test_the_module_holds_its_runtime_options(tiletune):
    words = ("compile", "model.onnx", *DIM, "--import-tiles", "tiles.json", "-o", "net.vmfb")
    assert tiletune(*words, "--threads", 8, "--json").json["runtime"]["threads"] == 1
    chosen = {"threads": 4, "allocator": "heap", "worker_spin_us": 7}
    write({"runtime": chosen, "dispatches": {}}, "tiles.json")
    flags = tiletune(*words, "--threads", 3, "--json").json["runtime_flags"]
    assert "--task_topology_group_count=3" in flags and "--task_worker_spin_us=7" in flags
    assert load("net.vmfb", 2).options == Options(2, "heap", 7)


@pytest.mark.parametrize("more", [(), ("--auto-tiles",)])
def test_a_dynamic_model_gets_threads_for_its_large_calls_alone(more, tiletune):
    said = tiletune("compile", "model.onnx", *more, "--threads", 2, "-o", "net.vmfb").out
    model = load("net.vmfb", 2)
    [limit] = model.options.one_thread_elements
    assert f"2 threads (1 for inputs of up to {limit} elements)" in said and 480 < limit < 480_000
    for x in (normal(1, 48), normal(limit // 48 + 1, 48)):
        np.testing.assert_allclose(model(x), expected(x), atol=1e-4)
    tiletune("compile", "model.onnx", *more, "--threads", 1, "-o", "alone.vmfb")
    assert load("alone.vmfb").options == Options(1)


def test_a_model_whose_smallest_call_is_long_gets_threads_for_all(tiletune):
    onnx_model([("MatMul", "x w", "y")], ["n", 900, 400], ["n", 900, 400], {"w": normal(400, 400)})
    compiled = tiletune("compile", "model.onnx", "--threads", 2, "-o", "net.vmfb", "--json").json
    assert (compiled["runtime"]["threads"], compiled["runtime"]["one_thread_elements"]) == (2, [])


def test_a_model_whose_sizes_follow_from_values_gets_threads_for_all_calls(tiletune):
    write("""func.func @main(%size: tensor<i32>) -> tensor<?xf32> {
      %number = tensor.extract %size[] : tensor<i32>
      %count = arith.index_cast %number : i32 to index
      %empty = tensor.empty(%count) : tensor<?xf32>
      %ramp = linalg.map outs(%empty : tensor<?xf32>) (%unused: f32) {
        %i = linalg.index 0 : index
        %whole = arith.index_cast %i : index to i32
        %value = arith.sitofp %whole : i32 to f32
        linalg.yield %value : f32 }
      return %ramp : tensor<?xf32> }""")
    compiled = tiletune("compile", "model.mlir", "--threads", 2, "-o", "net.vmfb", "--json").json
    assert (compiled["runtime"]["threads"], compiled["runtime"]["one_thread_elements"]) == (2, [])
    assert load("net.vmfb")(3).tolist() == [0, 1, 2]


def test_the_tiles_file_decides_up_to_which_size_a_call_gets_one_thread(tiletune):
    words = ("compile", "model.onnx", "--import-tiles", "tiles.json", "-o", "net.vmfb")
    for given, threads, kept in [([96], 2, (96,)), ([], 2, ()), ([96], 1, ())]:
        runtime = {"threads": 2, "one_thread_elements": given}
        write({"runtime": runtime, "dispatches": {}}, "tiles.json")
        tiletune(*words, "--threads", threads)
        assert load("net.vmfb", 2).options.one_thread_elements == kept
    write({"runtime": runtime | {"one_thread_elements": [5, 6]}, "dispatches": {}}, "tiles.json")
    ended = tiletune(*words, "--threads", 2)
    assert "one number for each input" in ended.err and "1 for inputs" not in ended.out


def test_tuning_times_threads_at_the_typical_sizes_and_at_those_of_real_inputs(
    tiletune, monkeypatch
):
    timed, at_size = [], ModelTimer.at_size

    def noting(timer, build, case, *rest, **options):
        outcome = at_size(timer, build, case, *rest, **options)
        if build.runtime is None:
            return outcome
        timed.append((case.elements, outcome.status))
        # Whatever the machine does, threads gain at the real inputs' size alone.
        speedup = 2 if case.elements == (48 * 37,) else 1
        timing = Timing(seconds=1, baseline_seconds=speedup, speedup=speedup)
        return outcome.model_copy(update={"timing": timing})

    monkeypatch.setattr(ModelTimer, "at_size", noting)
    np.save("x.npy", normal(37, 48))
    words = ("--typical", "batch=2", "--input", "x=x.npy", "--threads", 2, "--recipe", "none")
    report = tiletune("tune", "model.onnx", *words, "--trials", 1, "--json").json
    assert timed == [((48 * batch,), "ok") for batch in (1, 2, 37)]
    assert (report["runtime"]["threads"], report["runtime"]["one_thread_elements"]) == (2, [96])


def test_a_stock_build_of_an_export_knows_its_names(tiletune):
    words = ("export", "tiles.json", "--model", "model.onnx", *DIM, "-o", "spec.mlir", "--json")
    exported = tiletune(*words).json
    compile_file(Path(exported["source"]), Path("net.vmfb"), exported["flags"])
    model = load("net.vmfb")
    np.testing.assert_allclose(model(x=normal(4, 48)), expected(normal(4, 48)), atol=1e-4)
    assert model.options.threads == 1


def test_an_onnx_module_that_says_nothing_of_itself_goes_by_position(tuner):
    imported = [sys.executable, "-m", "iree.compiler.tools.import_onnx", "model.onnx"]
    subprocess.run([*imported, "-o", "model.mlir"], check=True)
    compile_file(Path("model.mlir"), Path("net.vmfb"), tuner.target.backend.device_flags)
    model = load("net.vmfb")
    np.testing.assert_allclose(model(normal(4, 48)), expected(normal(4, 48)), atol=1e-4)
    for wrong in (normal(4, 47), normal(4, 48).astype(float), np.array(["text"])):
        with pytest.raises(CallError):
            model(wrong)


def test_compare_and_check_give_the_difference_from_onnx_runtime(tiletune):
    pytest.importorskip("onnxruntime")
    words = ("compare", "model.onnx", *DIM, "--import-tiles", "tiles.json", "--time", "0.1s")
    others = tiletune(*words, "--json").json["others"]
    peers = ["ONNX Runtime", *["OpenVINO"] * open_vino.is_installed()]
    assert [other["name"] for other in others] == ["IREE's default", *peers]
    assert all(x["difference"]["relative"] < 1e-5 and x["timing"]["speedup"] > 0 for x in others)
    checked = tiletune("check", "tiles.json", "--model", "model.onnx", *DIM, "--threads", 1)
    assert "agrees with ONNX Runtime" in checked.out
