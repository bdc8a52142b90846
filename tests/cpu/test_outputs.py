"""What `compile`, `export` and `run` write, when something stands in the way."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import transformer
from tests.support.samples import KINDS, normal, output_of, tiles, write
from tiletune.compiler.builds import Builds
from tiletune.compiler.iree.compiler import CompileError
from tiletune.compiler.iree.recipes import steps as recipes
from tiletune.system.children import Exit
from tiletune.tuner.api import Tuner


def test_an_output_never_replaces_an_input(tiletune):
    model, file = write(KINDS["matmul"]), tiles()
    tiletune("compile", model, "-o", "net.vmfb")
    np.save("a.npy", normal(64, 48))
    Path("link").symlink_to(model)
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    commands = {
        ("compile", model, "--import-tiles", file, "-o"): (model, file.absolute(), "link"),
        ("compile", model, "-o", "out.vmfb", "--emit-configured"): (model,),
        ("export", file, "--model", model, "-o"): (model, file, "link"),
        ("run", "net.vmfb", "--input", "0=a.npy", "--random-inputs", "-o"): ("net.vmfb", "a.npy"),
    }
    for words, outputs in commands.items():
        for output in outputs:
            assert str(output) in tiletune(*words, output, code=2).err
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_a_proposed_recipe_that_does_not_compile_gives_way_to_the_next(tiletune, monkeypatch):
    file, x = transformer()
    monkeypatch.setitem(recipes.STEPS, "kernels", recipes.RecipeStep(flags=("--no-such-flag",)))
    result = tiletune("compile", file, "--auto-tiles", "-o", "out.vmfb", "--json")
    assert "warning: recipe kernels left out" in result.err and result.json["proposed"] > 0
    tiletune("compile", file, "-o", "plain.vmfb")
    np.testing.assert_allclose(output_of("out.vmfb", x), output_of("plain.vmfb", x), atol=1e-5)


def test_so_does_one_that_fails_only_when_its_code_is_generated(tiletune, monkeypatch):
    module, attempts = Builds.module, []

    def fail_at_first(*arguments):
        attempts.append(arguments)
        if len(attempts) == 1:
            raise CompileError(Exit("failed", 1, '<unknown>:0: error: loc("/dense"): too large'))
        return module(*arguments)

    monkeypatch.setattr(Builds, "module", fail_at_first)
    said = tiletune("compile", transformer()[0], "--auto-tiles", "-o", "out.vmfb").err
    assert "recipe kernels left out: IREE cannot compile it at the layer /dense: too large" in said
    assert [recipe for _, recipe, *_ in (attempts[0], attempts[-1])] == [("kernels",), ()]
    tiletune("run", "out.vmfb", "--random-inputs")


@pytest.mark.parametrize("target", ["cpu", "apple-m1", "apple-m1-gpu"])
def test_an_unknown_key_under_hardware_is_refused_with_the_files_name(target, tiletune):
    platform = Tuner(target).platform.partial.to_json()
    platform["hardware"]["l4_bytes"] = 2**20
    words = ["--import-tiles", tiles(platform=platform), "-o", "out.vmfb"]
    said = tiletune("compile", write(KINDS["matmul"]), *words, code=2).err
    assert "tiles.json: platform.hardware.l4_bytes" in said and not Path("out.vmfb").exists()
