"""Every recipe keeps a model's results, and its export builds the kernels that its import does."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf

from benchmarks import kernels
from tests.support.networks import RECIPE_CASES, convolutions, quantized, transformer
from tests.support.samples import KINDS, SMALL_NET, normal, onnx_model, output_of, tiles, write
from tiletune.compiler.iree.compiler import CONFIGURED, compile_file
from tiletune.compiler.iree.program import Program
from tiletune.compiler.iree.recipes.erf import DENOMINATOR, NUMERATOR, SATURATION
from tiletune.compiler.iree.recipes.steps import STEPS
from tiletune.compiler.iree.recipes.winograd import matrices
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
        imported, plain, atol=2e-5 * np.abs(plain).max() * ("integers" not in recipe)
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
    file, _ = transformer()
    tiletune("propose", file, "--recipe", "packed-weights")
    flags = tiletune("export", "tiles.json", "--model", file, "-o", "spec.mlir", "--json").json[
        "flags"
    ]
    file, x = transformer(depth=160)
    write({"dispatches": {}}, "none.json")
    source = tiletune("export", "none.json", "--model", file, "-o", "new.mlir", "--json").json[
        "source"
    ]
    compile_file(Path(source), Path("stale.vmfb"), flags)
    tiletune("compile", file, "-o", "plain.vmfb")
    assert np.array_equal(output_of("stale.vmfb", x), output_of("plain.vmfb", x))


@pytest.mark.parametrize(
    ("make", "step"),
    [(convolutions, "winograd"), (transformer, "packed-weights"), (quantized, "narrow-integers")],
)
def test_the_likeliest_recipe_follows_from_the_models_ops(make, step, tuner):
    with tuner.builds(model_file(make()[0])) as builds:
        recipes = builds.recipes()
    assert recipes[0] == ("kernels",) and step in recipes[1] and recipes[-1] == ()


@pytest.mark.parametrize(("element", "first"), [("f32", ()), ("i8", ("data-tiling",))])
def test_a_float_matmul_without_weights_is_first_tried_unpacked(element, first, tuner):
    text = kernels.matmul(64, 64, 64, element, "i32" if element == "i8" else None)
    with tuner.builds(model_file(write(text))) as builds:
        recipes = builds.recipes()
    assert recipes[:2] == [("kernels",), first] and {(), ("data-tiling",)} <= set(recipes)


def test_transposed_keys_leave_the_panels_innermost(tuner, tiletune):
    panel = tuner.target.backend.panel
    nodes = [
        ("MatMul", "x w", "keys"),
        ("Reshape", "keys shape", "heads"),
        ("Transpose", "heads", "y", {"perm": [0, 2, 3, 1]}),
    ]
    weights = {"w": normal(256, 4 * panel), "shape": np.array([1, 20, 4, panel])}
    file, x = onnx_model(nodes, [1, 20, 256], [1, 4, panel, 20], weights), normal(1, 20, 256)
    with tuner.builds(model_file(file)) as builds:
        signatures = [dispatch.signature for dispatch in builds.dispatches(("packed-weights",))]
    assert [s.sizes[-2] for s in signatures if s.is_contraction] == [panel]

    tiletune("propose", file, "--recipe", "packed-weights")
    tiletune("compile", file, "--import-tiles", "tiles.json", "-o", "packed.vmfb")
    keys = (x @ weights["w"]).reshape(1, 20, 4, panel).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(output_of("packed.vmfb", x), keys, atol=1e-3)


@pytest.mark.parametrize("m", [2, 4])
def test_winograds_matrices_give_a_correlation(m):
    output, kernel, data = matrices(m)
    d, g = normal(m + 2), normal(3)
    np.testing.assert_allclose(output @ (kernel @ g * (data @ d)), np.correlate(d, g), atol=1e-6)


def test_the_rational_erf_is_within_its_stated_error():
    x = np.linspace(-6, 6, 100_001)
    inner = x.clip(-SATURATION, SATURATION)
    ratio = inner * np.polyval(NUMERATOR, inner**2) / np.polyval(DENOMINATOR, inner**2)
    assert np.abs(ratio - erf(x)).max() < 5e-7


def test_a_patch_embedding_becomes_a_matmul(tuner):
    nodes, weights = [("Conv", "x w", "y", {"strides": [8, 8]})], {"w": normal(64, 3, 8, 8)}
    file = model_file(onnx_model(nodes, [1, 3, 32, 32], [1, 64, 4, 4], weights))
    families = {d.signature.family for d in tuner.inspect(file, ["packed-weights"]) if d.signature}
    assert "matmul" in families and "convolution" not in families


def test_channels_last_holds_for_arguments(tuner):
    dispatches = tuner.inspect(model_file(SMALL_NET), ["channels-last"])
    inputs = [d.signature.inputs for d in dispatches if d.signature.family == "convolution"]
    assert [[operand.shape for operand in pair] for pair in inputs] == [
        [(1, 34, 34, 16), (3, 3, 16, 32)],
        [(1, 16, 16, 32), (3, 3, 32, 64)],
    ]
