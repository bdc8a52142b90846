"""Generated kernels and typical sizes, as they pass through tiles files and builds."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import dynamic_dense, transformer
from tests.support.samples import SCHEME, write
from tiletune.compiler.iree.compiler import compile_file
from tiletune.runtime import load
from tiletune.tuner.api import model_file

IMPORT = ("--import-tiles", "tiles.json", "--strict")


def saved():
    return json.loads(Path("tiles.json").read_text())


def test_export_builds_the_very_module_that_compile_does(tiletune, tuner):
    file, _ = transformer()
    tiletune("propose", file, "--threads", 1)
    tiletune("compile", file, *IMPORT, "-o", "proposed.vmfb")
    tiles, dispatch = saved(), tuner.inspect(model_file(file), ["kernels"])[0]
    assert (tiles["version"], tiles["recipe"]) == (2, ["kernels"]) and dispatch.signature.kernel
    other = tuner.target.space.schemes(dispatch.signature)[-1]
    tiles["dispatches"][dispatch.name]["scheme"] = other.to_json()
    tiletune("compile", file, "--import-tiles", write(tiles, "tiles.json"), "-o", "compiled.vmfb")
    exported = tiletune("export", "tiles.json", "--model", file, "-o", "spec.mlir", "--json").json
    compile_file(Path(exported["source"]), Path("exported.vmfb"), exported["flags"])
    proposed, compiled, stock = (
        Path(f"{way}.vmfb").read_bytes() for way in ("proposed", "compiled", "exported")
    )
    assert (stock == compiled, compiled == proposed) == (True, False)


@pytest.mark.parametrize("by_name", [False, True])
def test_an_illegal_kernel_scheme_is_refused_with_its_entrys_name(by_name, tiletune):
    file, _ = transformer()
    [row, *_] = tiletune("propose", file, "--json").json["rows"]
    name, legal = row["name"] if by_name else "my first layer", row["pick"]["scheme"]
    entry = {} if by_name else {"signature": row["signature"]}
    for scheme in (legal | {"variant": "winograd-4"}, legal | {"workgroups": 0}, SCHEME):
        dispatches = {name: entry | {"scheme": scheme}}
        write({"version": 2, "recipe": ["kernels"], "dispatches": dispatches}, "tiles.json")
        assert name in tiletune("compile", file, *IMPORT, "-o", "out.vmfb", code=2).err
    assert not Path("out.vmfb").exists()


def test_the_tiles_file_carries_typical_sizes_to_compile(tiletune):
    file, x = dynamic_dense()
    assumed = tiletune("propose", file, "--threads", 1, "--json").json
    assert "--typical" in assumed["notes"][0] and "typical" not in saved()
    words = ("--typical", " ROWS = 2; 40", "--threads", 1, "--trials", 2, "--recipe", "kernels")
    report = tiletune("tune", file, *words, "--json").json
    assert list(saved()["typical"].values()) == [[2, 40]] and saved()["version"] == 2
    assert report["check"] == "ok"

    # Whether so small a model keeps its kernels depends on timings; a proposal always has them.
    tiletune("propose", file, "--typical", "rows=2,41", "--threads", 1)
    keys = {entry["signature"] for entry in saved()["dispatches"].values()}
    assert keys.isdisjoint(row["signature"] for row in assumed["rows"])
    assert tiletune("compile", file, *IMPORT, "-o", "out.vmfb", "--json").json["tiled"] == 1
    tiletune("compile", file, "-o", "plain.vmfb")
    for rows in (x[:1], x, np.tile(x, (20, 1))):
        np.testing.assert_allclose(load("out.vmfb")(rows), load("plain.vmfb")(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["rows"], "write it as"),
        (["rows=-1"], "whole numbers"),
        (["rows=8,many"], "whole numbers"),
        (["rows=1,2,3,4,5,6,7,8,9"], "up to 8"),
        (["rows=8", "--typical", "ROWS=9"], "twice"),
        (["columns=8"], "it has rows"),
        (["rows=8", "--dim", "rows=8"], "fixed"),
    ],
)
def test_bad_typical_sizes_are_refused(words, cause, tiletune):
    assert cause in tiletune("propose", dynamic_dense()[0], "--typical", *words, code=2).err
    assert not Path("tiles.json").exists()
