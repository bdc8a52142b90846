"""The check as the commands run it, on small models and with the real compiler."""

import json
import platform
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.onnx_graphs import normal, parsed
from tiletune.compiler.builds import Builds
from tiletune.compiler.iree.compiler import CompileError
from tiletune.compiler.iree.executables import executable
from tiletune.compiler.kernels import functions
from tiletune.system.children import Exit
from tiletune.tuner.api import model_file
from tiletune.tuner.tiles.kernel_coverage import kernel_warnings
from tiletune.tuner.tuning import limits

COMPILE = ("compile", "m.onnx", "--auto-tiles", "--threads", 1, "-o", "m.vmfb")
TUNE = ("tune", "m.onnx", "--threads", 1, "--trials", 1, "--json")
BRANCHING = """(float[n,24] x, bool[1] curved) => (float[n,24] y) {
    a = MatMul(x, w)
    b = If(curved) <
        then_branch = one () => (float[n,24] t) { p = MatMul(a, w) e = Erf(p) t = MatMul(e, w) },
        else_branch = other () => (float[n,24] t) { p = MatMul(a, v) t = MatMul(p, v) }>
    y = MatMul(b, v) }"""
WEIGHTS = {"w": normal(24, 24, scale=0.2), "v": normal(24, 24, scale=0.2, seed=1)}


def save(text, **constants):
    onnx.save(parsed(text, **constants), "m.onnx")


def save_quantized():
    """Its weights are large enough for ONNX Runtime's sums to saturate on AVX2."""
    layer = """q{0}, s{0}, z{0} = DynamicQuantizeLinear({1}) i{0} = MatMulInteger(q{0}, w, z{0})
        f{0} = Cast<to=1>(i{0}) m{0} = Mul(s{0}, k) r{0} = Mul(f{0}, m{0}) {2} = Erf(r{0}) """
    names = ["x", *"abcde", "y"]
    body = "".join(layer.format(i, *names[i : i + 2]) for i in range(6))
    w = np.random.default_rng(0).integers(-127, 128, (64, 64)).astype(np.int8)
    save(f"(float[n,64] x) => (float[n,64] y) {{ {body} }}", w=w, k=np.float32(0.002))


@pytest.fixture
def wrong_erf(monkeypatch):
    monkeypatch.setattr(functions, "SATURATION", 1.0)
    executable.cache_clear()
    yield
    executable.cache_clear()


def test_a_wrong_kernel_in_a_branch_is_named_and_writes_no_module(tiletune, wrong_erf):
    save(BRANCHING, **WEIGHTS)
    error = tiletune(*COMPILE, code=1).err
    assert "curved=True, first in layer MatMul_2: its result e (of MatMul, Erf)" in error
    assert not Path("m.vmfb").exists()
    assert "ONNX Runtime" not in tiletune(*COMPILE, "--no-check").out


def test_a_wrong_kernel_cannot_hide_in_quantization_noise(tiletune, wrong_erf, monkeypatch):
    monkeypatch.setattr(functions, "SATURATION", 2.2)  # That is under one step.
    save_quantized()
    assert "its result a " in tiletune(*COMPILE, code=1).err


def test_tune_keeps_the_kernels_of_a_quantized_model_with_no_untuned_build(tiletune, monkeypatch):
    def refusing(builds, recipe, *others, **options):
        if not recipe:
            raise CompileError(Exit("failed", 1, "error: too hard"))
        return dispatches(builds, recipe, *others, **options)

    dispatches = Builds.dispatches
    monkeypatch.setattr(Builds, "dispatches", refusing)
    save_quantized()
    np.save("x.npy", normal(300, 64))
    report = tiletune(*TUNE, "--input", "x=x.npy").json
    assert (report["recipe"], report["baseline"]) == (["kernels"], "proposal")
    assert report["verdict"]["status"] == "agrees" and report["verdict"]["by_layer"]
    assert report["verdict"]["calls"][0] == "on your inputs"
    assert json.loads(Path("tiles.json").read_text())["typical"] == {"n": [300]}


def test_a_default_build_that_would_eat_the_budget_is_never_compiled(tiletune, monkeypatch):
    def noting(builds, recipe, source, *flags, **options):
        compiled.append(source)
        return compile_with(builds, recipe, source, *flags, **options)

    compiled, compile_with = [], Builds._compile
    monkeypatch.setattr(Builds, "_compile", noting)
    monkeypatch.setattr(limits, "_CODEGEN_S", 1000)
    onnx.save(
        parsed("(float[8,24] x) => (float[8,24] y) { y = MatMul(x, w) }", **WEIGHTS), "m.onnx"
    )
    report = tiletune("tune", "m.onnx", "--threads", 1, "--budget", "1s", "--json").json
    assert (report["baseline"], report["verdict"]["status"]) == ("proposal", "agrees")
    assert report["timing"]["speedup"] == 1
    assert [row["pick"].get("evidence") for row in report["rows"]] != ["taken-back"]
    assert len(compiled) == 1


def test_a_budget_too_short_for_one_build_goes_to_the_kernels_alone(tiletune, monkeypatch):
    onnx.save(
        parsed("(float[8,24] x) => (float[8,24] y) { y = MatMul(x, w) }", **WEIGHTS), "m.onnx"
    )
    with monkeypatch.context() as patch:
        patch.setattr(limits, "_KERNEL_CODEGEN_S", 1000)
        patch.delattr(Builds, "module")
        words = ("--threads", 1, "--budget", "10m", "--trials", 3, "--json")
        report = tiletune("tune", "m.onnx", *words).json
    assert "not had the whole-model check" in report["notes"][-1] and not report.get("timing")
    assert [row["trials"] for row in report["rows"]] == [3]
    words = ("--import-tiles", "tiles.json", "-o", "m.vmfb", "--json")
    assert tiletune("compile", "m.onnx", *words).json["verdict"]["status"] == "agrees"
    words = ("--threads", 1, "--budget", "20m", "--trials", 3, "--json")
    assert tiletune("tune", "m.onnx", *words).json["check"] == "ok"


@pytest.mark.parametrize(
    ("call_s", "budget_s", "is_built"), [(0.02, 30, True), (0.2, 180, False), (0.2, 900, True)]
)
def test_a_slow_default_build_is_timed_only_where_the_budget_is_long(call_s, budget_s, is_built):
    assert (limits.why_untuned_is_too_dear(1, call_s, budget_s) is None) == is_built


def test_random_operators_are_compared_on_the_same_noise(tiletune):
    save(
        "(float[seq,24] x) => (float[seq,24] y) { r = RandomNormalLike(x) "
        "s = Add(x, r) y = MatMul(s, w) }",
        **WEIGHTS,
    )
    verdict = tiletune(*COMPILE, "--json").json["verdict"]
    assert verdict["status"] == "agrees" and len(verdict["calls"]) > 1


def test_a_build_for_another_machine_is_checked_through_this_ones(tiletune):
    save("(float[n,24] x) => (float[n,24] y) { y = MatMul(x, w) }", **WEIGHTS)
    other = "x86-64-v3" if platform.machine() in ("aarch64", "arm64") else "neoverse-n1"
    text = tiletune(*COMPILE, "--device", other).out
    assert "cannot run here; this machine's" in text and "agrees with ONNX Runtime" in text


def test_a_model_that_shows_nothing_on_seeded_inputs_asks_for_real_ones(tiletune):
    save("(float[9] x) => (float[9] y) { d = Sub(x, c) y = Relu(d) }", c=np.float32(50))
    assert "was not checked" in (error := tiletune(*COMPILE).err) and "--input" in error
    np.save("x.npy", normal(9, scale=100))
    assert "agrees with ONNX Runtime" in tiletune(*COMPILE, "--input", "x=x.npy").out


def test_an_mlir_model_is_held_against_the_untuned_build(tiletune, wrong_erf):
    Path("m.mlir").write_text("""
    func.func @main(%a: tensor<8x16xf32>, %b: tensor<16x16xf32>) -> tensor<8x16xf32> {
      %zero = arith.constant dense<0.0> : tensor<8x16xf32>
      %c = linalg.matmul ins(%a, %b : tensor<8x16xf32>, tensor<16x16xf32>)
                         outs(%zero : tensor<8x16xf32>) -> tensor<8x16xf32>
      %y = math.erf %c : tensor<8x16xf32>
      return %y : tensor<8x16xf32>
    }""")
    assert (
        "disagrees with IREE's untuned" in tiletune("compile", "m.mlir", *COMPILE[2:], code=1).err
    )


def test_inspect_prints_the_graph(tiletune):
    save(BRANCHING, **WEIGHTS)
    assert "= kernel " in tiletune("inspect", "m.onnx", "--graph").out
    plain = tiletune("inspect", "m.onnx", "--graph", "--recipe", "none").out
    assert "kernel" not in plain and "# MatMul_0" in plain


def test_work_without_a_kernel_is_named(tuner):
    save("(float[400,400] x) => (float[] y) { y = ReduceProd(x) }")
    with tuner.builds(model_file("m.onnx")) as builds:
        [warning] = kernel_warnings(builds, ("kernels",))
    assert "of the work has no kernel" in warning and "ReduceProd_0" in warning


def test_a_branch_may_give_fixed_shapes_on_one_side_and_dynamic_ones_on_the_other(tiletune):
    """IREE once took the fixed side's offsets into the results' shared buffer for both sides."""
    save("""(float[seq,time,len] x, float[5,5,5] k, bool[1] c) => (float[] a, float[] b) {
        a, b = If(c) <
            then_branch = one () => (float[] p, float[] q) { p = Erf(x) q = Tanh(x) },
            else_branch = other () => (float[] p, float[] q) { p = Erf(k) q = Tanh(k) }> }""")
    assert "agrees with ONNX Runtime" in tiletune(*COMPILE, "--typical", "len=9").out
