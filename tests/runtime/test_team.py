"""Helper threads that share a module's kernels with its caller."""

import platform
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from benchmarks.onnx_reference import reference
from tests.runtime.test_lifetimes import Growth, run
from tests.support.onnx_graphs import normal, parsed
from tiletune.runtime import Options, load, team
from tiletune.tuner.api import Tuner, model_file

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="teams are for x86-64 Linux"
)
MODEL = parsed(
    """(float[n,256] x) => (float[n,256] y) {
        a = MatMul(x, w)  b = Tanh(a)  c = Softmax(b)  t = Transpose(b)
        s = MatMul(c, t)  y = MatMul(s, a)
    }""",
    w=normal(256, 256, scale=0.1),
)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    onnx.save(MODEL, source := tmp_path_factory.mktemp("team") / "model.onnx")
    Tuner(threads=4).compile(model_file(source), source.with_suffix(".vmfb"), auto_tiles="scyc")
    return source.with_suffix(".vmfb")


def helpers():
    tasks = Path("/proc/self/task").iterdir()
    return {int(x.name) for x in tasks if (x / "comm").read_text() == "tiletune-helper\n"}


@pytest.mark.parametrize(("threads", "spin_us"), [(2, 0), (2, 500), (4, 20), (9, 0)])
def test_any_number_of_helpers_gives_the_bits_of_one_thread(module, threads, spin_us):
    alone, shared = load(module, 1), load(module, options=Options(threads, helper_spin_us=spin_us))
    inputs = [normal(n, 256) for n in (1, 2, 37, 300)]
    expected = list(map(alone, inputs))
    np.testing.assert_allclose(expected[-1], reference(MODEL)({"x": inputs[-1]})[0], atol=2e-3)
    for case in np.random.default_rng(0).integers(0, len(inputs), 300):
        np.testing.assert_array_equal(shared(inputs[case]), expected[case])


def test_irees_workers_run_the_same_module(module, monkeypatch):
    x, with_team = normal(300, 256), load(module, options=Options(3))
    monkeypatch.setattr(team, "suits", lambda *_: False)
    np.testing.assert_array_equal(load(module, options=Options(3))(x), with_team(x))


def test_helpers_work_then_sleep_and_end_with_their_model(module):
    growth, before = Growth(), helpers()
    model, x = load(module, options=Options(3, helper_spin_us=0)), normal(900, 256)
    own, deadline = helpers() - before, time.monotonic() + 60

    def have_worked():
        return any(x.user_time for x in psutil.Process().threads() if x.id in own)

    def sleep():
        return all(psutil.Process(x).status() == psutil.STATUS_SLEEPING for x in own)

    assert len(own) == 2
    while not have_worked() and time.monotonic() < deadline:
        result = model(x)
    while not sleep() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert have_worked() and sleep()
    del model
    growth.assert_at_most(0)
    assert np.isfinite(result).all()


def test_a_team_survives_forks_signals_and_the_exit(module):
    script = """
        model, stop = opened(), threading.Event()
        expected = model(x)
        def work():
            assert (model(x) == expected).all()
        def keep_calling():
            while not stop.is_set():
                work()
        signal.signal(signal.SIGUSR1, lambda *_: None)
        (caller := threading.Thread(target=keep_calling)).start()
        for _ in range(8):
            os.kill(os.getpid(), signal.SIGUSR1)
            in_child(lambda: (work(), os._exit(0)))
        stop.set(), caller.join()
        for child in (lambda: None, work):
            in_child(child)
        work()"""
    run(module, 3, script)
