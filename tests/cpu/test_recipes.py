"""Every recipe keeps a model's results, and its export builds the kernels that its import does."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import kernels
from tests.support.networks import RECIPE_CASES
from tests.support.onnx_graphs import assert_same, parsed, reference
from tests.support.samples import KINDS, SMALL_NET, normal, output_of, tiles, write
from tiletune import runtime
from tiletune.compiler.iree.compiler import CONFIGURED, compile_file
from tiletune.compiler.iree.mlir import load, walk
from tiletune.compiler.iree.program import Program
from tiletune.compiler.iree.recipes.steps import STEPS, SUPERSEDED, normalized
from tiletune.tuner.api import model_file


def annotations(path):
    return {function.name: function.annotations for function in Program(Path(path)).functions}


def test_every_cpu_step_has_a_case():
    assert {step for case, _ in RECIPE_CASES for step in case.split(",")} == set(STEPS) - {
        "named-convolutions"
    }


@pytest.mark.parametrize(("recipe", "network"), RECIPE_CASES)
def test_import_and_export_agree_with_the_untuned_build(recipe, network, tiletune):
    file, x = network()
    tiletune("compile", file, "-o", "plain.vmfb", "--emit-configured", "plain.mlir")
    tiletune("propose", file, "--recipe", recipe)
    tiletune(
        "compile",
        file,
        "--import-tiles",
        "tiles.json",
        "-o",
        "imported.vmfb",
        "--emit-configured",
        "imported.mlir",
    )
    exported = tiletune("export", "tiles.json", "--model", file, "-o", "spec.mlir", "--json").json
    source, flags = Path(exported["source"]), exported["flags"]
    compile_file(source, Path("exported.mlir"), [*flags, f"--compile-to={CONFIGURED}"])
    compile_file(source, Path("exported.vmfb"), flags)

    assert annotations("exported.mlir") == annotations("imported.mlir") != annotations("plain.mlir")
    plain, imported, exported = (
        output_of(f"{way}.vmfb", x) for way in ("plain", "imported", "exported")
    )
    assert np.array_equal(imported, exported)
    np.testing.assert_allclose(
        imported, plain, atol=2e-5 * np.abs(plain).max() * (recipe != "data-tiling")
    )


def test_a_stale_export_changes_no_result(tiletune):
    write(KINDS["matmul"])
    flags = shlex.split(tiletune("export", tiles(), "--model", "model.mlir", "-o", "spec.mlir").out)
    changed = write(kernels.matmul_transpose_b(64, 96, 48))
    compile_file(changed, Path("stale.mlir"), [*flags, f"--compile-to={CONFIGURED}"])
    compile_file(changed, Path("stale.vmfb"), flags)
    tiletune("compile", changed, "-o", "plain.vmfb", "--emit-configured", "plain.mlir")
    assert annotations("stale.mlir") == annotations("plain.mlir")
    a, b = normal(64, 48), normal(96, 48)
    np.testing.assert_allclose(output_of("stale.vmfb", a, b), a @ b.T, atol=1e-4)


def test_a_stale_recipe_changes_no_result(tiletune):
    tiletune("propose", write(KINDS["channels-first convolution"]), "--recipe", "channels-last")
    words = ("export", "tiles.json", "--model", "model.mlir", "-o", "spec.mlir", "--json")
    flags = tiletune(*words).json["flags"]
    assert any(flag.endswith("spec.recipe.mlir") for flag in flags)
    changed = write(kernels.conv_nchw(12, 4, 16))
    compile_file(changed, Path("stale.vmfb"), flags)
    tiletune("compile", changed, "-o", "plain.vmfb")
    inputs = normal(1, 4, 14, 14), normal(16, 4, 3, 3)
    stale, plain = (output_of(f"{way}.vmfb", *inputs) for way in ("stale", "plain"))
    np.testing.assert_allclose(stale, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "recipes"), [("matmul", [("kernels",), ()]), ("elementwise", [()])]
)
def test_kernels_are_tried_first_where_a_model_has_layers_for_them(kind, recipes, tuner):
    with tuner.builds(model_file(write(KINDS[kind]))) as builds:
        assert builds.recipes() == recipes


@pytest.mark.parametrize("step", SUPERSEDED)
def test_a_superseded_step_means_kernels(step):
    assert normalized(["channels-last", step]) == ("kernels",)


@pytest.mark.parametrize("batch", [1, "batch"])
def test_onnx_layers_reach_iree_under_linalgs_names(batch, tuner):
    model = parsed(
        f"""(float[{batch}, 4, 13, 15] x) => (float[{batch}, 6] y) {{
            wide = Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, a)
            apart = Conv<group = 8, pads = [1, 1, 1, 1], strides = [1, 2]>(wide, b)
            mixed = Conv<strides = [1, 2]>(apart, c)
            largest = MaxPool<kernel_shape = [3, 1], strides = [2, 1], pads = [1, 0, 1, 0]>(mixed)
            mean = AveragePool<kernel_shape = [2, 2], strides = [2, 1]>(largest)
            rows = Flatten(mean)
            y = MatMul(rows, w)
        }}""",
        a=normal(8, 4, 3, 3),
        b=normal(8, 1, 3, 3),
        c=normal(5, 8, 1, 1),
        w=normal(20, 6),
    )
    onnx.save(model, "model.onnx")
    feed = {"x": normal(1 if batch == 1 else 3, 4, 13, 15)}
    with tuner.builds(model_file(Path("model.onnx"))) as builds:
        names = Counter(op.name.partition(".")[2] for op in walk(load(builds.mlir(()))))
        for recipe in ((), ("channels-last",)):
            result = runtime.load(builds.module(recipe, {}))(**feed)
            assert_same([result], reference(model)(feed))
    ops = (
        "conv_2d_nchw_fchw",
        "depthwise_conv_2d_nchw_chw",
        "pooling_nchw_max",
        "pooling_nchw_sum",
    )
    assert [names[op] for op in (*ops, "matmul")] == [2, 1, 1, 1, 1]
    assert names["pad"] == (3 if batch == 1 else 0)


def test_channels_last_holds_for_arguments(tuner):
    dispatches = tuner.inspect(model_file(SMALL_NET), ["channels-last"])
    inputs = [d.signature.inputs for d in dispatches if d.signature.family == "convolution"]
    assert [[operand.shape for operand in pair] for pair in inputs] == [
        [(1, 34, 34, 16), (3, 3, 16, 32)],
        [(1, 16, 16, 32), (3, 3, 32, 64)],
    ]
