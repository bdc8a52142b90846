"""Time and memory of `tune` at ten times the distinct dispatches, and ten times the weights."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

from benchmarks.tables import print_machine, print_table
from benchmarks.whole_models import tune
from tests.support.samples import normal, onnx_model
from tiletune.tuner.api import model_file

CASES = {
    "12 layers": [128 + 16 * n for n in range(13)],
    "120 layers": [128 + 4 * n for n in range(121)],
    "50 MB of weights": [1024] * 13,
    "500 MB of weights": [3232] * 13,
}


def measure(widths, folder):
    """A chain of dense layers; layers of equal widths share one signature."""
    names = ["x", *(f"h{n}" for n in range(len(widths) - 2)), "y"]
    weights = {
        f"w{n}": normal(a, b) / a**0.5 + n * 1e-6 for n, (a, b) in enumerate(pairwise(widths))
    }
    nodes = [("MatMul", f"{a} w{n}", b) for n, (a, b) in enumerate(pairwise(names))]
    file = onnx_model(nodes, [16, widths[0]], [16, widths[-1]], weights, folder / "model.onnx")
    tune(
        model_file(file),
        ["--threads=1", "--trials=2", "--recipe=kernels"],
        folder / "result",
    )
    figures = json.loads((folder / "result").read_text())
    return f"{figures['seconds']:.0f}", f"{figures['bytes'] / 1e9:.1f}"


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        rows = ([name, *measure(widths, Path(folder))] for name, widths in CASES.items())
        print_table(["model", "seconds", "GB"], rows)


if __name__ == "__main__":
    main()
