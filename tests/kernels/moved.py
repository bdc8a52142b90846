"""Runs kernels that only move data between forbidden pages, and compares them with NumPy.

`python -m tests.kernels.moved FILE` dies of a segmentation fault if a kernel strays.
"""

import ctypes
import pickle
import re
import sys
from math import prod
from pathlib import Path

import numpy as np

from tiletune.compiler.iree.builder import Builder, Tensor
from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.executables import executable
from tiletune.compiler.iree.mlir import save
from tiletune.models.elements import width
from tiletune.runtime import load

from .guarded import guarded_address


def size_of(extent, sizes):
    return extent if isinstance(extent, int) else sizes[extent.argument]


def expected(kernel, inputs, sizes):
    shape = [size_of(x, sizes) for x in kernel.results[0].extents]
    if kernel.family == "transposition":
        return inputs["source"].transpose(kernel.order)
    if kernel.family == "concatenation":
        joined = np.concatenate(list(inputs.values()), axis=1)
        return np.pad(joined, [(0, 0), (0, shape[1])])[:, : shape[1]]
    result = np.full(shape, inputs["fill"][0])
    view = result[tuple(slice(size_of(x.before, sizes), None, x.spacing) for x in kernel.sides)]
    common = tuple(map(slice, np.minimum(view.shape, inputs["source"].shape)))
    view[common] = inputs["source"][common]
    return result


def module_of(executables):
    """A function for each. It takes the sizes, and the addresses to use in place of bindings."""
    build, text = Builder(), ""
    for number, built in enumerate(executables):
        text += re.sub(
            r"(%\w+) = (llvm.inttoptr %\w+_address : i64 to !llvm.ptr)",
            r"\1_cell = \2\n\1 = llvm.load \1_cell : !llvm.ptr -> !llvm.ptr",
            built.text,
        )
        buffers = len(built.inputs) + 1 + bool(built.scratch_bytes)
        cells = [Tensor(f"%cell{x}", (1,), "i64") for x in range(buffers)]
        sizes = [Tensor(f"%size{x}", (), "i64") for x in built.sizes]
        numbers = [build.index(f"tensor.extract {x.name}[] : {x.type}") for x in sizes]
        numbers = [(build.index(f"arith.index_cast {x} : i64 to index"), "index") for x in numbers]
        operands = [(x.name, x.type) for x in cells]
        operands[len(built.inputs) : len(built.inputs)] = numbers
        names, types = (", ".join(side) for side in zip(*operands, strict=True))
        call = f"@{built.name}::@{built.name}({names}) : ({types}) -> {cells[-1].name}"
        results = build.emit_several(cells[-1:], f"flow.dispatch {call}")
        text += build.function(f"move{number}", cells + sizes, results, True)
    return build.parse(text)


def guarded_array(tensor, sizes, at_end, random):
    shape = [size_of(x, sizes) for x in tensor.extents]
    count = prod(shape) * width(tensor.element)
    address = guarded_address(count, at_end)
    memory = np.frombuffer((ctypes.c_char * count).from_address(address), np.uint8)
    memory[:] = np.frombuffer(random.bytes(count), np.uint8)
    return address, memory.view(f"u{width(tensor.element)}").reshape(shape)


def check(model, kernel, built, sizes, at_end):
    random = np.random.default_rng(0)
    inputs = {name: guarded_array(x, sizes, at_end, random) for name, x in kernel.inputs.items()}
    address, result = guarded_array(kernel.results[0], sizes, at_end, random)
    addresses = [*(inputs[name][0] for name in built.inputs), address]
    addresses += [guarded_address(built.scratch_bytes, True)] * bool(built.scratch_bytes)
    model(*(np.array([x]) for x in addresses), *(np.array(sizes[x]) for x in built.sizes))
    wanted = expected(kernel, {name: x[1] for name, x in inputs.items()}, sizes)
    assert np.array_equal(result, wanted), (kernel, sizes)


def main(cases, processor, flags):
    """A case is a kernel, a scheme, and the lists of run-time sizes to call it with."""
    executables = [executable(kernel, scheme, processor) for kernel, scheme, _ in cases]
    save(module_of(executables), Path("moved.mlirbc"))
    compile_file(Path("moved.mlirbc"), Path("moved.vmfb"), flags)
    for number, ((kernel, _, calls), built) in enumerate(zip(cases, executables, strict=True)):
        model = load("moved.vmfb", function=f"move{number}", threads=2)
        print(kernel, file=sys.stderr, flush=True)
        for sizes in [{x.argument: x.typical for x in kernel.run_time_sizes}, *calls]:
            for at_end in (True, False):
                check(model, kernel, built, sizes, at_end)


if __name__ == "__main__":
    main(*pickle.loads(Path(sys.argv[1]).read_bytes()))
