import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.samples import (
    KINDS,
    MATMUL,
    SCHEME,
    SMALL_NET,
    normal,
    output_of,
    signature_of,
    tiles,
    write,
)
from tiletune.compiler.iree.program import Program

COMPILE = ("compile", "model.mlir", "--import-tiles", "tiles.json", "-o", "out.vmfb")


@pytest.fixture(autouse=True)
def matmul(isolated):
    write(KINDS["matmul"])


def applied(tuner, path="configured.mlir"):
    backend = tuner.target.backend
    functions = Program(Path(path)).functions
    return [backend.read_scheme(f.signature, f.annotations).to_json() for f in functions]


def test_tiles_are_applied_deterministically_with_no_store(tiletune, tuner):
    tiles()
    tiletune(*COMPILE, "--emit-configured", "configured.mlir", "--server", "http://127.0.0.1:1")
    first = Path("out.vmfb").read_bytes()
    tiletune(*COMPILE)
    assert applied(tuner) == [SCHEME] and Path("out.vmfb").read_bytes() == first
    assert not Path("data").exists()
    a, b = normal(64, 48), normal(48, 96)
    np.testing.assert_allclose(output_of("out.vmfb", a, b), a @ b, atol=1e-4)


def test_an_entry_follows_its_signature_through_a_renaming(tiletune):
    entry = {"signature": signature_of(KINDS["matmul"]).key, "scheme": SCHEME}
    write({"dispatches": {"old_dispatch_7": entry}}, "tiles.json")
    assert tiletune(*COMPILE, "--strict", "--json").json["tiled"] == 1


def test_a_file_as_an_editor_saves_it(tiletune):
    text = json.dumps(
        {"recipe": [], "dispatches": {f" {MATMUL.upper()} ": {"scheme": SCHEME}}}, indent=1
    )
    Path("tiles.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert tiletune(*COMPILE, "--strict", "--json").json["tiled"] == 1


@pytest.mark.parametrize(
    ("make", "causes"),
    [
        (lambda: tiles({"tile-sizes": {"distribution": [1] * 7}}), [MATMUL, "7 sizes"]),
        (lambda: tiles({"tile-sizes": {"distribution": [0, 0, 8]}}), [MATMUL, "reduction"]),
        (lambda: tiles({"tile-sizes": {"distribution": [-1, 0, 0]}}), [MATMUL, "distribution"]),
        (lambda: tiles(SCHEME | {"flags": ["--x"]}), [MATMUL, "flags"]),
        (lambda: tiles(version=3), ["newer"]),
        (lambda: tiles(recipe=["--iree-hal-dump-executable-files-to=x"]), ["unknown recipe"]),
        (lambda: write('{"dispatches": {', "tiles.json"), ["not valid JSON"]),
        (lambda: write('{"version": 1, "version": 2}', "tiles.json"), ["'version' appears twice"]),
        (lambda: tiles({"tile-sizes": {"distribution": [np.nan, 0, 0]}}), [MATMUL, "distribution"]),
        (lambda: write("", "tiles.json"), ["empty"]),
        (lambda: write("[]", "tiles.json"), ["JSON object"]),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_written(make, causes, tiletune):
    make()
    write("an earlier build", "out.vmfb")
    message = tiletune(*COMPILE, code=2).err
    assert all(cause in message for cause in causes)
    assert Path("out.vmfb").read_text() == "an earlier build"


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"name": "gone"}, "gone matches no dispatch"),
        ({"platform": {"compiler": "3.0.0"}}, "another platform"),
    ],
)
def test_warnings_that_strict_makes_errors(fields, warning, tiletune):
    tiles(**fields)
    assert warning in tiletune(*COMPILE, "--strict", code=2).err
    assert not Path("out.vmfb").exists()
    assert warning in tiletune(*COMPILE).err


def test_auto_tiles_proposes_only_for_what_the_file_leaves_out(tiletune, tuner):
    name = tiletune("inspect", SMALL_NET, "--json").json[-1]["name"]
    tiles(name=name)
    words = ["--import-tiles", "tiles.json", "--auto-tiles", "--emit-configured", "configured.mlir"]
    result = tiletune("compile", SMALL_NET, *words, "-o", "out.vmfb", "--json").json
    assert result["tiled"] == result["proposed"] + 1 > 1
    assert applied(tuner)[-1] == SCHEME


def test_a_recipe_never_overrides_the_users_flags(tiletune):
    tiles(recipe=["data-tiling"])
    assert "sets a flag" in tiletune(*COMPILE, "--", "--iree-opt-data-tiling=false", code=2).err


def test_the_files_device_is_the_one_built_for(tiletune):
    tiletune("propose", "model.mlir", "--device", "neoverse-n1", "--threads", 4)
    tiletune(*COMPILE, "--strict")
    assert b"embedded-elf-arm_64" in Path("out.vmfb").read_bytes()
