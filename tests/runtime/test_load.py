import gc
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.support.samples import normal
from tiletune.compiler.iree.compiler import compile_file
from tiletune.runtime import CallError, LoadError, Options, load, processor
from tiletune.runtime.buffers import LEAST_LENT_BYTES
from tiletune.runtime.device import calling
from tiletune.tuner.api import Tuner, model_file

ROWS = "tensor<?x16xf32>"
SHARED_ROWS = LEAST_LENT_BYTES // 64
"""From so many on, an array is used in place."""
SOURCE = f"""
func.func @main(%left: {ROWS}, // the first %term: of the sum
                %right: {ROWS}) -> {ROWS} {{
  %sum = arith.addf %left, %right : {ROWS}
  return %sum : {ROWS} }}
func.func @echo(%x: {ROWS}) -> ({ROWS}, tensor<2xi32> {{iree.abi.name = "pair"}}) {{
  %pair = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %x, %pair : {ROWS}, tensor<2xi32> }}
func.func @nibbles(%a: tensor<8xi4>) -> (tensor<8xi32>, tensor<8xi4>) {{
  %wide = arith.extsi %a : tensor<8xi4> to tensor<8xi32>
  return %wide, %a : tensor<8xi32>, tensor<8xi4> }}
func.func @kinds(%a: tensor<2xbf16>, %b: tensor<i1>, %n: i32)
    -> (tensor<2xbf16>, tensor<i1>, i32) {{
  %twice = arith.addf %a, %a : tensor<2xbf16>
  %m = arith.addi %n, %n : i32
  return %twice, %b, %m : tensor<2xbf16>, tensor<i1>, i32 }}"""
STATEFUL = f"""
util.global private mutable @last = dense<0.0> : {ROWS}
func.func @keep(%x: {ROWS}) {{
  util.global.store %x, @last : {ROWS}
  return }}
func.func @swap(%x: {ROWS}) -> {ROWS} {{
  %old = util.global.load @last : {ROWS}
  util.global.store %x, @last : {ROWS}
  return %old : {ROWS} }}""".replace(ROWS, f"tensor<{SHARED_ROWS}x16xf32>")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and scheduler")


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    source = tmp_path_factory.mktemp("module") / "model.mlir"
    source.write_text(SOURCE)
    Tuner(threads=2).compile(model_file(source), source.with_suffix(".vmfb"))
    source.with_suffix(".vmfb").chmod(0o444)
    return source.with_suffix(".vmfb")


def statistics(model):
    return model._contexts[model.options.threads].allocator.statistics


def aligned(array):
    memory = np.empty(array.nbytes + 64, np.uint8)
    result = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    result[:] = array.ravel()
    return result.reshape(array.shape)


@pytest.mark.parametrize("rows", [6, SHARED_ROWS])
@pytest.mark.parametrize("threads", [1, 2])
def test_inputs_go_by_name_or_position_in_any_layout(module, threads, rows):
    model, a = load(module, options=Options(threads)), normal(rows, 16)
    assert [str(x) for x in model.inputs] == ["left: float32[?, 16]", "right: float32[?, 16]"]
    frozen = aligned(a)
    frozen.flags.writeable = False
    shifted = aligned(np.append(np.float32(0), a))[1:].reshape(a.shape)
    for other in (aligned(a), frozen, shifted, np.asfortranarray(a), a.tolist()):
        np.testing.assert_array_equal(model(a, right=other), 2 * a)
    assert model(a[:0], a[:0]).shape == (0, 16)


def test_other_types(module):
    twice, flag, number = load(module, function="kinds")(np.ones(2, ml_dtypes.bfloat16), True, 21)
    assert (twice.dtype, twice.tolist()) == (ml_dtypes.bfloat16, [2, 2])
    assert (flag.dtype, flag.tolist(), number.tolist()) == (bool, True, 42)
    codes = [-8, 7, 0, -1, 1, 2, -3, 5]
    results = load(module, function="nibbles")(np.array(codes, ml_dtypes.int4))
    assert [result.tolist() for result in results] == [codes, codes]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, a: model(a), "nothing was given for right"),
        (lambda model, a: model(a, a, a), "3 inputs"),
        (lambda model, a: model(a, rigth=a), "no input 'rigth'"),
        (lambda model, a: model(a, left=a), "twice"),
        (lambda model, a: model(a, a.astype(float)), "right holds float64"),
        (lambda model, a: model(a, None), "right holds object"),
        (lambda model, a: model(a, [[1], [2, 3]]), "right: "),
        (lambda model, a: model(a, a.T), r"shape \(16, 6\)"),
        (lambda model, a: model(a, a[0]), r"shape \(16,\)"),
    ],
)
def test_wrong_inputs_are_named(module, call, cause):
    with pytest.raises(CallError, match=cause):
        call(load(module), normal(6, 16))


def test_a_wrong_shape_is_refused_each_time_and_after_a_right_one(module):
    model, a = load(module), normal(6, 16)
    for _ in range(2):
        np.testing.assert_array_equal(model(a, a), 2 * a)
        with pytest.raises(CallError, match="right has the shape"):
            model(a, a.T)


@pytest.mark.parametrize("rows", [4, SHARED_ROWS])
def test_results_are_the_callers_own_and_outlive_the_model(module, rows):
    model, a = load(module, function="echo"), aligned(normal(rows, 16))
    same, pair = model(a)
    assert model.outputs[1].name == "pair" and not np.shares_memory(same, a)
    pair += 1
    assert model(a)[1].tolist() == [1, 2]
    row = load(module)(a, a)[2]
    gc.collect()
    load(module)(-a, -a)
    np.testing.assert_array_equal(row, 2 * a[2])


def test_a_result_feeds_the_next_call_with_no_copy(module):
    model, a = load(module, options=Options(1, "heap")), normal(SHARED_ROWS, 16)
    first = model(a, a)
    before = statistics(model)["device_bytes_allocated"]
    np.testing.assert_array_equal(model(first, first), 4 * a)
    assert statistics(model)["device_bytes_allocated"] - before < 1.5 * a.nbytes


def test_a_module_with_state_keeps_no_memory_of_the_callers():
    Path("model.mlir").write_text(STATEFUL)
    Tuner().compile(model_file("model.mlir", function="swap"), Path("model.vmfb"))
    model, a = load("model.vmfb"), aligned(normal(SHARED_ROWS, 16))
    model(a)
    a[:] = 0
    np.testing.assert_array_equal(model(a), normal(SHARED_ROWS, 16))
    assert model.options.threads == 1
    assert load("model.vmfb", function="keep")(a) == ()
    by_size = Options(2, one_thread_elements=(100,))
    assert load("model.vmfb", options=by_size).options == Options(2)


def test_a_limit_on_one_threads_calls_is_for_the_entry_point_and_no_state():
    copy = SOURCE[: SOURCE.index("func.func @echo")]
    Path("two.mlir").write_text(copy + copy.replace("@main", "@other"))
    Tuner(threads=2).compile(model_file("two.mlir"), Path("two.vmfb"))
    assert load("two.vmfb").options.one_thread_elements
    assert not load("two.vmfb", function="other").options.one_thread_elements
    Path("state.mlir").write_text(copy + STATEFUL)
    assert Tuner(threads=2).compile(model_file("state.mlir"), Path("s.vmfb")).runtime == Options(2)


def test_the_cache_of_buffers_is_bounded_when_sizes_vary(module):
    model = load(module, 1)
    for rows in range(1000, 1100):
        model(a := normal(rows, 16), a)
    assert statistics(model)["device_bytes_peak"] < 32 * a.nbytes


def test_empty_inputs_leave_room_in_the_cache_of_buffers():
    unused = "".join(f", %past{i}: {ROWS}" for i in range(70))
    Path("first.mlir").write_text(f"""func.func @main(%x: {ROWS}{unused}) -> {ROWS} {{
      %y = arith.addf %x, %x : {ROWS}
      return %y : {ROWS} }}""")
    Tuner(threads=1).compile(model_file("first.mlir"), Path("first.vmfb"))
    model, inputs = load("first.vmfb"), [aligned(normal(SHARED_ROWS, 16)), *[normal(0, 16)] * 70]
    model(*inputs)
    before = statistics(model)["device_bytes_allocated"]
    np.testing.assert_array_equal(model(*inputs), 2 * inputs[0])
    assert statistics(model)["device_bytes_allocated"] - before < inputs[0].nbytes


def test_threads_share_models_with_different_options(module):
    models, a = [load(module, options=Options(n)) for n in (1, 2, 3)], normal(64, 16)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: models[n % 3](a * n, a), range(120)))
    np.testing.assert_array_equal(results, [a * n + a for n in range(120)])


@linux_only
def test_only_a_waiting_caller_yields(module):
    before = set(Path("/proc/self/task").iterdir()), os.sched_getaffinity(0)
    model = load(module, options=Options(2))
    model(normal(4, 16), normal(4, 16))
    with calling(model.options):
        assert os.sched_getscheduler(0) == os.SCHED_BATCH
    started = [int(task.name) for task in set(Path("/proc/self/task").iterdir()) - before[0]]
    assert {os.sched_getscheduler(task) for task in (0, *started)} == {os.SCHED_OTHER}
    assert os.sched_getaffinity(0) == before[1] and len(started) >= 2
    assert all(os.sched_getaffinity(task) <= before[1] for task in started)


@linux_only
def test_only_a_call_past_the_limit_wakes_a_worker(module):
    def sleeps():
        """How often the workers have gone to sleep, once all of them are."""
        while not all("State:\tS" in (task / "status").read_text() for task in workers):
            time.sleep(0.001)
        texts = ((task / "status").read_text() for task in workers)
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", x)[1]) for x in texts)

    before = set(Path("/proc/self/task").iterdir())
    model = load(module, options=Options(2, one_thread_elements=(160, 160)))
    started = set(Path("/proc/self/task").iterdir()) - before
    workers = [task for task in started if "iree-worker" in (task / "comm").read_text()]
    for rows, wakes in [(10, False), (11, True), (1, False), (11, True)]:
        earlier, a = sleeps(), normal(rows, 16)
        np.testing.assert_array_equal(model(a, a), 2 * a)
        assert (sleeps() > earlier) == wakes


@pytest.mark.parametrize("kept", [0, 3, 100, 0.5, 0.9])
def test_a_cut_file_is_refused(module, kept):
    whole = module.read_bytes()
    Path("cut.vmfb").write_bytes(whole[: int(kept * len(whole)) if kept < 1 else kept])
    with pytest.raises(LoadError, match=r"cut\.vmfb"):
        load("cut.vmfb")


def test_other_mistakes_in_loading(module):
    for arguments, cause in [
        ({"path": "gone.vmfb"}, "No such file"),
        ({"path": "."}, "directory"),
        ({"path": module, "function": "tail"}, "main, echo, nibbles, kinds"),
        ({"path": module, "threads": 0}, "from 1"),
    ]:
        with pytest.raises(LoadError, match=cause):
            load(**arguments)


@linux_only
def test_a_module_for_another_cpu_is_refused(module):
    # No x86 processor has both of AMD's old extensions and AVX2's successors.
    here = processor.architecture() == "x86_64"
    for device in ("bdver2", "neoverse-n1") if here else ("x86-64-v3",):
        Tuner(device=device).compile(model_file(module.with_suffix(".mlir")), Path("other.vmfb"))
        with pytest.raises(LoadError, match=f"built for {device}"):
            load("other.vmfb")


def test_a_module_from_stock_iree_loads(module):
    flags = Tuner().target.backend.device_flags
    compile_file(module.with_suffix(".mlir"), Path("stock.vmfb"), flags)
    model, a = load("stock.vmfb"), normal(2, 16)
    assert str(model.inputs[1]) == "arg1: float32[?, 16]"
    np.testing.assert_array_equal(model(a, a), 2 * a)


def test_the_import_is_lean_and_the_exit_is_clean(module):
    script = f"""if True:
        import sys, numpy as np
        from tiletune.runtime import Options, load
        model = load({str(module)!r}, options=Options(2, one_thread_elements=(8000, 8000)))
        first = [model(*[np.ones((rows, 16), "f")] * 2) for rows in (3, 497, 1000)]
        kept = [model(x, x) for x in first]
        heavy = ("iree.compiler", "optuna", "sqlalchemy", "pydantic", "tiletune.tuner")
        print(sum(x.sum() for x in kept), [name for name in heavy if name in sys.modules])"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "96000.0 []\n", "")
