"""Large weights stay beside the IR, and still reach the module."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.samples import normal, onnx_model, write
from tiletune.compiler.builds import Builds
from tiletune.runtime import load
from tiletune.tuner.api import model_file

DEPTH, COLUMNS = 1024, 1100


def with_resource(weights):
    """As PyTorch's exporter writes weights. With none, they were elided."""
    blob = "" if weights is None else f'w: "0x04000000{weights.tobytes().hex()}"'
    types = "tensor<8x96xf32>", "tensor<96x80xf32>", "tensor<8x80xf32>"
    return write(f"""func.func @main(%x: {types[0]}) -> {types[2]} {{
      %w = arith.constant dense_resource<w> : {types[1]}
      %z = arith.constant dense<0.0> : {types[2]}
      %y = linalg.matmul ins(%x, %w : {types[0]}, {types[1]}) outs(%z : {types[2]}) -> {types[2]}
      return %y : {types[2]} }}
      {{-# dialect_resources: {{ builtin: {{ {blob} }} }} #-}}""")


@pytest.mark.parametrize("recipe", ["none", "kernels"])
def test_a_large_model_gets_its_weights_and_its_tiles(recipe, tiletune, tuner):
    x, w = normal(8, DEPTH), normal(DEPTH, COLUMNS)
    nodes, b = [("MatMul", "x w", "p"), ("Add", "p b", "y")], normal(COLUMNS)
    file = onnx_model(nodes, [8, DEPTH], [8, COLUMNS], {"w": w, "b": b})
    steps = () if recipe == "none" else (recipe,)
    with tuner.builds(model_file(file)) as builds:
        assert builds.mlir(steps).stat().st_size < 1.5 * w.nbytes  # As text, twice.
        [dispatch] = builds.dispatches(steps)
    modules = []
    for scheme in tuner.target.space.schemes(dispatch.signature)[:2]:
        entry = {"signature": dispatch.signature.key, "scheme": scheme.to_json()}
        tiles = {"version": 2, "recipe": steps, "dispatches": {"layer": entry}}
        Path("tiles.json").write_text(json.dumps(tiles))
        tiletune("compile", file, "--import-tiles", "tiles.json", "--threads", 1, "-o", "m.vmfb")
        model = load("m.vmfb")
        np.testing.assert_allclose(model(x=x), x @ w + b, atol=1e-2)
        assert model.options.threads == 1
        modules.append(Path("m.vmfb").read_bytes())
    assert modules[0] != modules[1]


def test_resources_are_read_as_weights(tiletune, tuner):
    file = with_resource(normal(96, 80))
    [dispatch] = tuner.inspect(model_file(file), ["kernels"])
    assert dispatch.signature.kernel.constant_weights
    tiletune("compile", file, "--auto-tiles", "-o", "m.vmfb")
    expected = normal(8, 96) @ normal(96, 80)
    np.testing.assert_allclose(load("m.vmfb")(normal(8, 96)), expected, atol=1e-4)


def test_a_resource_with_no_data_is_named(tiletune):
    refusal = tiletune("compile", with_resource(None), "-o", "m.vmfb", code=2).err
    assert "does not hold the weights dense_resource<w>" in refusal


@pytest.mark.parametrize("recipe", [(), ("kernels",)])
def test_dispatches_fit_whatever_layout_the_last_compile_gives_memory(recipe, tuner, monkeypatch):
    """IREE's layout varies by chance between compiles. Here a flag makes it vary for sure."""
    x, w, b = normal(7, DEPTH), normal(DEPTH, COLUMNS), normal(COLUMNS, 9) / 99
    nodes = [("MatMul", "x w", "p"), ("MatMul", "p b", "q"), ("Transpose", "q", "t")]
    file = onnx_model([*nodes, ("Sin", "t", "y")], [7, DEPTH], [9, 7], {"w": w, "b": b})
    honest = Builds._compile

    def spread_out(self, source, output, *flags, **options):
        wider = ["--iree-stream-resource-min-offset-alignment=4096"] * (output.suffix == ".vmfb")
        honest(self, source, output, *flags, *wider, **options)

    monkeypatch.setattr(Builds, "_compile", spread_out)
    with tuner.builds(model_file(file)) as builds:
        signatures = [d.tunable for d in builds.dispatches(recipe) if d.tunable]
        schemes = {x.key: tuner.target.space.schemes(x)[0].to_json() for x in signatures}
        result = load(builds.module(recipe, schemes))(x)
    np.testing.assert_allclose(result, np.sin(x @ w @ b).T, atol=1e-3)
