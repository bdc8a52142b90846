"""The processor time and memory of `compile --auto-tiles`, as a model grows and for given files."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.tables import print_machine, print_table


def write_blocks(path, blocks, width):
    """Residual blocks of a norm and two matmuls, over a dynamic number of rows."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for i in range(blocks):
        shapes = {"scale": (width,), "up": (width, width), "down": (width, width)}
        for name, shape in shapes.items():
            values = random.standard_normal(shape, "f") / np.float32(width**0.5)
            weights.append(numpy_helper.from_array(values, f"{name}{i}"))
        nodes += [
            helper.make_node("LayerNormalization", [x, f"scale{i}"], [f"a{i}"]),
            helper.make_node("MatMul", [f"a{i}", f"up{i}"], [f"b{i}"]),
            helper.make_node("Relu", [f"b{i}"], [f"c{i}"]),
            helper.make_node("MatMul", [f"c{i}", f"down{i}"], [f"d{i}"]),
            helper.make_node("Add", [x, f"d{i}"], [x := f"y{i}"]),
        ]
    ends = [[helper.make_tensor_value_info(name, 1, ["length", width])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "main", *ends, weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)


def cost(model, folder, flags):
    """Seconds on the processor, of all processes, and the bytes of the largest one."""
    command = [sys.executable, "-m", "tiletune.cli", "compile", model, "--auto-tiles", *flags]
    child = subprocess.Popen([*command, "-o", folder / "out.vmfb"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{model} did not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def rows(files, folder, flags):
    def row(label, model):
        seconds, peak = cost(model, folder, flags)
        return label, f"{model.stat().st_size / 1e6:.0f}", f"{seconds:.1f}", f"{peak / 1e6:.0f}"

    yield from (row(str(path), path) for path in files)
    for blocks, width in () if files else ((60, 64), (600, 64), (6, 1024), (6, 3240)):
        write_blocks(model := folder / "blocks.onnx", blocks, width)
        yield row(f"{3 * blocks} kernels of width {width}", model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="in place of the seeded models")
    options, flags = parser.parse_known_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        header = ["model", "MB", "CPU seconds", "peak MB"]
        print_table(header, rows(options.files, Path(folder), flags))


if __name__ == "__main__":
    main()
