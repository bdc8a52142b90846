"""Stock iree-compile with an exported spec, beside `compile --import-tiles`, for tuned models."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import models
from benchmarks.lone import tuned_report
from benchmarks.racing import iree_runner, race, seeded_inputs, speedup
from benchmarks.tables import print_machine, print_table
from tiletune.compiler.iree.compiler import compile_file
from tiletune.tuner.api import Tuner


def compare(name, folder):
    model, tiles, tuner = models.load(name), tuned_report(name).tiles, Tuner(threads=1)
    paths = {way: folder / f"{name} {way}.vmfb" for way in ("imported", "exported")}
    tuner.compile(model, paths["imported"], tiles)
    exported = tuner.export(model, tiles, folder / "spec.mlir")
    compile_file(exported.source, paths["exported"], exported.flags)
    with tuner.builds(model) as builds:
        function, inputs = seeded_inputs(builds)
    times = race({way: iree_runner(path, function, inputs, 1) for way, path in paths.items()}, 5)
    return name, "+".join(tiles.recipe), f"{speedup(times, 'exported', 'imported'):.3f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm", "minilm-int8"])
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        rows = (compare(name, Path(folder)) for name in parser.parse_args().models)
        print_table(["model", "recipe", "speed of the export"], rows)


if __name__ == "__main__":
    main()
