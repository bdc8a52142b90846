"""The files in `classifier` are proposals of the release that read ONNX through IREE's import."""

import json
from pathlib import Path

import onnx

from tests.support.networks import classifier, transformer
from tests.support.onnx_graphs import assert_same, reference
from tests.support.programs import require
from tiletune.models.tiles import Entry, Tiles
from tiletune.runtime import load
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.targets.cpu import devices
from tiletune.tuner.tiles.applying import apply_tiles, read_tiles

FOLDER = Path(__file__).with_name("classifier")


def test_a_scheme_follows_its_layer_and_a_lost_dispatch_gives_way_to_kernels():
    tuner = Tuner(device="x86-64-v3", threads=2)
    with tuner.builds(model_file(classifier()[0])) as builds:
        applied = {
            path.stem: apply_tiles(builds, read_tiles(path, tuner.target), None)
            for path in FOLDER.iterdir()
        }
    assert {x.tiles.recipe for x in applied.values()} == {("kernels",)}
    assert "kernels take their place" in " ".join(applied["none"].warnings)
    assert "matches no dispatch" in " ".join(applied["superseded"].warnings)

    stored = json.loads((FOLDER / "kernels.json").read_text())["dispatches"]
    old = {name.split("_")[1]: entry.get("scheme") for name, entry in stored.items()}
    new = {
        x.signature.family: applied["kernels"].scheme_of(x) for x in applied["kernels"].dispatches
    }
    for family in ("convolution", "pooling", "softmax"):
        assert new[family] == old[family]
    assert (old["matmul"]["variant"], new["matmul"]["variant"]) == ("strassen", "direct")


def test_without_kernels_the_cost_model_proposes_for_a_lost_dispatch():
    tiles = Tiles(dispatches={"gone": Entry(signature="0" * 32, scheme={"tile-sizes": {}})})
    with Tuner("apple-m1-gpu").builds(model_file(transformer()[0])) as builds:
        applied = apply_tiles(builds, tiles, None)
    assert applied.proposed and "proposals take their place" in applied.warnings[0]


def test_a_file_with_a_withdrawn_scheme_compiles_to_the_right_results(tiletune):
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "a processor with AVX2")
    file, x = classifier()
    built = tiletune("compile", file, "--import-tiles", FOLDER / "kernels.json", "-o", "out.vmfb")
    assert "gives way to a proposal" in built.err
    assert_same([load("out.vmfb")(x)], reference(onnx.load(file))({"x": x}))
