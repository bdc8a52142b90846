import os
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import kernels, mobilenet
from benchmarks.lone import dispatches_of, kernels_of
from tests.support.samples import KINDS, SCHEME, model, normal, signature_of, tiles, write
from tests.support.servers import is_alive, wait_for
from tiletune.compiler.iree.mlir import walk
from tiletune.models.work import Build, ModelWork
from tiletune.system import children
from tiletune.system.children import Limits, run
from tiletune.tuner.api import Tuner
from tiletune.tuner.measuring import dispatches, probes, sessions, timing_process, whole_models
from tiletune.tuner.measuring.comparison import Tolerance
from tiletune.tuner.measuring.inputs import dispatch_tolerance
from tiletune.tuner.measuring.statistics import summarize
from tiletune.tuner.measuring.tensors import is_informative, mismatch

OTHER = {"tile-sizes": {"distribution": [0, 0, 0], "vector": [4, 16, 2]}}


@pytest.fixture
def matmul(tuner):
    yield from kernels_of(tuner, [KINDS["matmul"]])


def test_a_planted_wrong_kernel_is_rejected(tuner, monkeypatch):
    """The bad scheme's kernel adds its first input to itself, and not to the second."""
    honest = probes.apply_scheme
    bad, good = ({"tile-sizes": {"distribution": [0], "vector": [n]}} for n in (16, 32))

    def sabotaged(backend, function, scheme):
        honest(backend, function, scheme)
        addition = next(walk(function.op, "arith.addf"))
        addition.operands[1] = addition.block.arguments[int(scheme.main_tiles != (16,))]

    monkeypatch.setattr(probes, "apply_scheme", sabotaged)
    for lone in kernels_of(tuner, [KINDS["elementwise"]]):
        wrong, right = lone.measure([bad, good], "search")
    assert (wrong.status, wrong.timing) == ("wrong-output", None)
    assert right.status == "ok" and right.timing


def test_a_build_that_is_wrong_in_a_later_call_on_threads_is_rejected(monkeypatch):
    monkeypatch.setattr(timing_process, "_THREADED_CHECK_SECONDS", float("inf"))
    honest, calls = sessions.RuntimeSession.outputs, count()

    def wrong_once(session, build):
        return [output + (next(calls) == 9) for output in honest(session, build)]

    def in_this_process(comparison, _, folder):
        return map(timing_process.Comparer(comparison, folder).result, comparison.candidates)

    monkeypatch.setattr(sessions.RuntimeSession, "outputs", wrong_once)
    monkeypatch.setattr(whole_models, "compare", in_this_process)
    with (tuner := Tuner(threads=2)).builds(model(KINDS["matmul"])) as builds:
        build = Build(trial=32 * "a")
        work = ModelWork(platform=tuner.platform, module=builds.model, candidates=[build], rounds=0)
        [outcome] = whole_models.measure_builds(builds.backend, work, builds.modules)
    assert outcome.status == "wrong-output"


def test_a_module_that_crashes_costs_one_trial(matmul, monkeypatch):
    honest, candidates = dispatches.compile_file, count()

    def damaging(source, output, flags, limits):
        honest(source, output, flags, limits)
        if limits is dispatches.COMPILE_LIMITS and next(candidates) == 0:
            output.write_bytes(b"no module")

    monkeypatch.setattr(dispatches, "compile_file", damaging)
    assert sorted(o.status for o in matmul.measure([SCHEME, OTHER], "search")) == ["crash", "ok"]


def test_a_compile_past_its_limit_costs_one_trial(matmul, monkeypatch):
    monkeypatch.setattr(dispatches, "COMPILE_LIMITS", Limits(seconds=0))
    monkeypatch.setattr(children, "_POLL_S", 0.001)
    assert [o.status for o in matmul.measure([SCHEME, None], "search")] == ["timeout", "ok"]


def test_equal_binaries_are_timed_once_and_illegal_schemes_never(matmul):
    illegal = {"tile-sizes": {"distribution": [0, 0, 16]}}
    outcomes = matmul.measure([SCHEME, SCHEME | {"loop-order": [0, 1, 2]}, illegal], "search")
    assert [outcome.status for outcome in outcomes] == ["ok", "duplicate", "illegal"]


def test_a_constant_reference_proves_nothing(tuner):
    saturated = kernels.elementwise(48, 128).replace(
        "%y = math.tanh %sum",
        "%far = arith.constant dense<1.0e9> : tensor<48x128xf32>\n%y = arith.maximumf %sum, %far",
    )
    for lone in kernels_of(tuner, [saturated]):
        assert [outcome.status for outcome in lone.measure([None], "search")] == ["unchecked"]
    assert not is_informative([np.full(9, np.nan)]) and is_informative([normal(9)])


def test_gather_indices_stay_in_range(tuner):
    text = """
    func.func @main(%table: tensor<50x64xf32>, %ids: tensor<128xi64>) -> tensor<128x64xf32> {
      %empty = tensor.empty() : tensor<128x64xf32>
      %y = linalg.generic {iterator_types = ["parallel", "parallel"],
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}
          ins(%ids : tensor<128xi64>) outs(%empty : tensor<128x64xf32>) {
        ^bb0(%id: i64, %unused: f32):
        %j = linalg.index 1 : index
        %row = arith.index_cast %id : i64 to index
        %x = tensor.extract %table[%row, %j] : tensor<50x64xf32>
        linalg.yield %x : f32 } -> tensor<128x64xf32>
      return %y : tensor<128x64xf32> }"""
    statuses = [
        o.status for lone in dispatches_of(tuner, model(text)) for o in lone.measure([None])
    ]
    assert statuses == ["ok"]


def test_mutable_globals_are_reset_between_runs(tiletune):
    kind = "tensor<64x96xf32>"
    remembering = f"""%old = util.global.load @sum : {kind}
      %new = arith.addf %y, %old : {kind}
      util.global.store %new, @sum : {kind}
      return %new"""
    write(
        f"util.global private mutable @sum = dense<1.0> : {kind}\n"
        + KINDS["matmul"].replace("return %y", remembering)
    )
    assert "same outputs" in tiletune("check", tiles(), "--model", "model.mlir").out


def test_tolerance_follows_the_type_and_the_reduction():
    def relative(*shape):
        return dispatch_tolerance(signature_of(kernels.matmul(8, 64, *shape))).relative

    assert 0 == relative(64, "i32") < relative(64) < relative(4096) < relative(64, "f16")


@given(st.integers(0, 999), st.floats(1e-6, 1e6))
def test_one_wrong_element_is_found_at_any_scale(position, scale):
    reference, tolerance = normal(1000) * scale, Tolerance(relative=1e-5)
    wrong = reference.copy()
    wrong[position] += scale / 100
    assert mismatch([reference * (1 + 1e-6)], [reference], tolerance) is None
    assert f"element {position} " in mismatch([wrong], [reference], tolerance)


def test_a_binary_seldom_wins_against_itself():
    """Each load is lucky or unlucky by up to 12%, for as long as it stays loaded."""
    random = np.random.default_rng(0)

    def timing(gain):
        lucks = random.uniform(0.94, 1.06, (6, 1, 2)) * random.lognormal(0, 0.02, (6, 3, 2))
        return summarize((lucks * [gain, 1]).tolist(), repeats=1)

    assert sum(timing(1).beats_noise for _ in range(400)) <= 16
    assert all(timing(1.3).beats_noise for _ in range(50))


def test_a_timing_that_the_service_disturbs_is_taken_again(monkeypatch):
    comparer = object.__new__(timing_process.Comparer)
    comparer.comparison = type("Comparison", (), {"loads": 1, "repeats": 1})
    noisy, calm = [(1, 1), (3, 1), (1, 2)], [(2, 1)] * 3
    monkeypatch.setattr(timing_process.ServiceLoad, "was_busy", lambda _: True)
    for takes, speedup in (([noisy, calm], 2), ([noisy] * 3, None)):
        comparer._one_load = lambda *_, left=iter(takes), **__: next(left)  # noqa: B008
        timing = comparer._time(None)
        assert (timing and timing.speedup) == speedup


@pytest.mark.parametrize(
    ("work", "status"),
    [
        ("time.sleep(600)", "timeout"),
        ("x = b'x' * 2**29; time.sleep(600)", "out-of-memory"),
        ("os.abort()", "failed"),
    ],
)
def test_a_child_that_misbehaves_leaves_no_process(work, status):
    grandchild = "print(subprocess.Popen(['sleep', '600']).pid, flush=True)"
    script = f"import os, subprocess, time; {grandchild}; {work}"
    limits = Limits(60, 2**28)
    ending = run(
        [sys.executable, "-c", script],
        replace(limits, seconds=2) if status == "timeout" else limits,
    )
    pid = int(ending.output.split()[0])
    assert ending.status == status and pid != os.getpid()
    wait_for(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


def test_rescales_with_real_shifts_can_be_checked(tuner):
    for lone in dispatches_of(tuner, model(mobilenet.text(8, [(128, 1), (128, 1)]))):
        assert lone.measure([None], "search", rounds=0)[0].status == "ok"
