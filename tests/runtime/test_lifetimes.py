"""A model among forks, pickles, replaced files, failed calls and results that outlive it."""

import gc
import itertools
import pickle
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.runtime.test_load import SHARED_ROWS, STATEFUL, aligned, linux_only
from tests.support.samples import normal
from tiletune.runtime import CallError, Options, load
from tiletune.runtime.lending import MOST_LENDERS
from tiletune.tuner.api import Tuner, model_file

MESSAGE = "layer /a/GATHER_1; while invoking it: 100%s déjà OUT_OF_RANGE; and\na second line"
SOURCE = f"""
!rows = tensor<?x256xf32>
!square = tensor<256x256xf32>
func.func @main(%x: !rows) -> !rows {{
  %y = arith.addf %x, %x : !rows
  return %y : !rows }}
func.func @twins(%x: !square) -> (!square, tensor<65536xf32>, !square, tensor<128x256xf32>,
                                  !square, !square) {{
  %y = arith.addf %x, %x : !square
  %flat = tensor.collapse_shape %y [[0, 1]] : !square into tensor<65536xf32>
  %half = tensor.extract_slice %y[128, 0] [128, 256] [1, 1] : !square to tensor<128x256xf32>
  %weights = arith.constant dense<"0x{np.arange(65536, dtype="f").tobytes().hex()}"> : !square
  return %y, %flat, %y, %half, %x, %weights
    : !square, tensor<65536xf32>, !square, tensor<128x256xf32>, !square, !square }}
func.func @checked(%x: !rows, %w: !square, %valid: i32) -> !rows {{
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %no = arith.constant 0 : i32
  %n = tensor.dim %x, %c0 : !rows
  %empty = tensor.empty(%n) : !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
  %a = linalg.matmul ins(%x, %w : !rows, !square) outs(%zeros : !rows) -> !rows
  %ok = arith.cmpi ne, %valid, %no : i32
  cf.assert %ok, "{MESSAGE.replace(chr(10), chr(92) + "0A")}"
  %b = linalg.matmul ins(%a, %w : !rows, !square) outs(%zeros : !rows) -> !rows
  return %b : !rows }}"""
both = pytest.mark.parametrize("threads", [1, 2])


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    source = tmp_path_factory.mktemp("module") / "model.mlir"
    source.write_text(SOURCE, encoding="utf-8")
    Tuner(threads=2).compile(model_file(source), source.with_suffix(".vmfb"))
    return source.with_suffix(".vmfb")


def run(module, threads, script):
    """In a process of its own, which must end well and say nothing on stderr."""
    start = f"""
        import os, signal, sys, threading, numpy as np
        from tiletune.runtime import CallError, Options, load
        def opened(**more): return load({str(module)!r}, options=Options({threads}), **more)
        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                work()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        x = np.ones((256, 256), "f")"""
    code = textwrap.dedent(start) + textwrap.dedent(script)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@both
def test_a_forked_child_may_ignore_drop_call_or_reload_a_model(module, threads):
    script = """
        model = opened()
        kept = [model(x), model(x)]
        def reload():
            global model, kept
            model = opened()
            assert (kept[1] == 2).all() and (model(x) == 2).all()
            kept = None
        def call():
            assert (model(3 * x) == 6).all() and (kept[1] == 2).all()
        for work in (lambda: None, reload, call, lambda: (call(), in_child(call))):
            in_child(work)
        call()"""
    run(module, threads, script)


@both
def test_a_child_forked_during_another_threads_call_works(module, threads):
    script = """
        model, stop = opened(function="checked"), threading.Event()
        def work():
            assert (model(x, x, 1) == 65536).all()
        def keep_calling():
            while not stop.is_set():
                work()
        threading.Thread(target=keep_calling).start()
        try:
            for _ in range(8):
                in_child(lambda: (work(), sys.stdout.flush(), os._exit(0)))
        finally:
            stop.set()"""
    run(module, threads, script)


def test_state_is_never_lost_in_silence():
    Path("state.mlir").write_text(STATEFUL)
    Tuner().compile(model_file("state.mlir", function="swap"), Path("state.vmfb"))
    script = f"""
        x = np.ones(({SHARED_ROWS}, 16), "f")
        one, two = opened(threads=1), opened()
        in_child(lambda: print(two(x).max(), two(x).max()))
        one(x), two(x)
        def work():
            try:
                two(x)
            except CallError as error:
                print(one(x).max(), "fork" in str(error))
        in_child(work)"""
    assert run("state.vmfb", 2, script) == "0.0 1.0\n1.0 True\n"
    model = pickle.loads(pickle.dumps(load("state.vmfb")))
    model(normal(SHARED_ROWS, 16))
    with pytest.raises(pickle.PicklingError, match="state"):
        pickle.dumps(model)


def test_a_pickle_needs_no_file(module):
    model, x = load(shutil.copy(module, "m.vmfb"), 2, function="twins"), normal(256, 256)
    model(x)
    Path("m.vmfb").unlink()
    again = pickle.loads(pickle.dumps(model))
    assert again.options == model.options
    np.testing.assert_array_equal(again(x)[1], 2 * x.ravel())


@both
def test_results_share_memory_with_nothing(module, threads):
    model, x = load(module, function="twins", options=Options(threads)), aligned(normal(256, 256))
    weights = np.arange(65536).reshape(256, 256)
    for _ in range(3):
        results = model(x)
        expected = (2 * x, 2 * x.ravel(), 2 * x, 2 * x[128:], x, weights)
        assert all(map(np.array_equal, results, expected))
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *results], 2))
        for result in results:
            result[:] = -1


def test_a_loaded_model_does_not_follow_its_file(module):
    script = """
        model = opened(function="twins")
        whole, weights = open("m.vmfb", "rb").read(), model(x)[5].copy()
        for other in (whole.replace(weights.tobytes(), x.tobytes()), b""):
            with open("m.vmfb", "wb") as file:
                file.write(other)
            assert (model(x)[5] == weights).all()
            assert not other or (opened(function="twins")(x)[5] == 1).all()"""
    run(shutil.copy(module, "m.vmfb"), 1, script)


def test_copies_of_a_model_share_its_weights(module):
    assert load(module)._contents is load(shutil.copy(module, "m.vmfb"))._contents


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


class Growth:
    """The threads and descriptors that this process has gained since this was made.

    A released thread ends a moment later. So threads are told apart by their ids, and a limit is
    waited for.
    """

    def __init__(self):
        gc.collect()
        self._threads, self._descriptors = thread_ids(), psutil.Process().num_fds()

    def now(self):
        gc.collect()
        descriptors = psutil.Process().num_fds() - self._descriptors
        return np.array([len(thread_ids() - self._threads), descriptors])

    def assert_at_most(self, limit):
        deadline = time.monotonic() + 30
        while (self.now() > limit).any() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert (self.now() <= limit).all()


@pytest.mark.parametrize(
    ("threads", "calls", "at_once", "devices"),
    [(1, 2, True, 0), (2, 1, True, 0), (2, 2, False, 1), (2, 2, True, MOST_LENDERS)],
)
def test_kept_results_do_not_keep_their_models(module, threads, calls, at_once, devices):
    x, growth = normal(SHARED_ROWS * 16 // 256, 256), Growth()
    model = load(module, options=Options(threads))
    a_device, kept, models = growth.now(), [], []
    for n in range(12):
        model = load(module, options=Options(threads))
        kept.append([model(n * x) for _ in range(calls)][-1])
        models += [model] * at_once
        del model
    del models
    growth.assert_at_most(devices * a_device)
    np.testing.assert_array_equal(kept, [2 * (n * x) for n in range(12)])
    del kept
    growth.assert_at_most(0)


@linux_only
@both
def test_a_failed_check_gives_its_message_and_leaves_nothing_behind(module, threads):
    model, w = load(module, function="checked", options=Options(threads)), np.eye(256, dtype="f")

    def fail(times):
        for _ in range(times):
            with pytest.raises(CallError) as failure:
                model(aligned(np.ones((4096, 256), "f")), w, 0)  # It is freed at once.
            assert str(failure.value) == f"the model refused its inputs: {MESSAGE}"
            del failure
        return psutil.Process().memory_info().rss

    memory, growth = fail(5), Growth()
    assert fail(25) - memory < 2**25
    growth.assert_at_most(0)
    np.testing.assert_array_equal(model(x := normal(300, 256), w, 1), x)


@linux_only
def test_the_hosts_flags_are_left_as_they_were(module):
    script = """
        import iree.runtime as iree
        iree.flags.parse_flags("--task_topology_group_count=5", "--task_worker_spin_us=77")
        def count(): return len(os.listdir("/proc/self/task"))
        model, before = opened(), count()
        driver = iree._binding.create_hal_driver("local-task")
        print(count() - before, flush=True)
        iree.flags.parse_flags("--help")"""
    workers, _, flags = run(module, 2, script).partition("\n")
    assert workers == "5" and flags.count("\n--task_worker_spin_us=77\n") == 1
