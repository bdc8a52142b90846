"""Runs kernels on buffers that touch pages which may not be read or written.

`python -m tests.kernels.guarded FILE` dies of a segmentation fault if a kernel strays.
"""

import ctypes
import mmap
import pickle
import re
import sys
from pathlib import Path

import numpy as np

from tiletune.compiler.iree import kernel_probes as probes
from tiletune.compiler.iree.builder import Builder, Tensor
from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.executables import executable, packed
from tiletune.compiler.iree.mlir import save
from tiletune.runtime import load

_mapped = []


def guarded_address(count, at_end):
    """So many bytes, with a forbidden page right after them or right before."""
    size = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    _mapped.append(mmap.mmap(-1, size + 2 * mmap.PAGESIZE))
    start = ctypes.addressof(ctypes.c_char.from_buffer(_mapped[-1])) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0) == 0
    return start + (size - count) * at_end


def buffer_bytes(kernel, scheme, processor, built):
    """Of each binding, in order."""
    sizes = {name: x.bytes for name, x in kernel.inputs.items()}
    arrays = packed(probes.seeded_constants(kernel), kernel, scheme, processor)
    sizes |= {name: array.nbytes for name, array in arrays.items()}
    sizes |= {f"result{number}": x.bytes for number, x in enumerate(kernel.results)}
    found = [sizes[name] for name in (*built.inputs, *built.outputs)]
    return found + [built.scratch_bytes] * bool(built.scratch_bytes)


def main(kernels, processor, flags):
    """Each binding holds an address, which the kernel is made to use in the binding's place."""
    build, text, arguments, results, counts = Builder(), "", [], [], []
    for kernel, scheme in kernels:
        built = executable(kernel, scheme, processor)
        text += re.sub(
            r"(%\w+) = (llvm.inttoptr %\w+_address : i64 to !llvm.ptr)",
            r"\1_cell = \2\n\1 = llvm.load \1_cell : !llvm.ptr -> !llvm.ptr",
            built.text,
        )
        sizes = buffer_bytes(kernel, scheme, processor, built)
        cells = [Tensor(f"%cell{len(arguments) + i}", (1,), "i64") for i in range(len(sizes))]
        known = {x.argument: x.typical for x in kernel.run_time_sizes}
        numbers = [
            (build.index(f"arith.constant {known[x]} : index"), "index") for x in built.sizes
        ]
        operands = [(x.name, x.type) for x in cells]
        operands[len(built.inputs) : len(built.inputs)] = numbers
        names, types = (", ".join(side) for side in zip(*operands, strict=True))
        call = (
            f"flow.dispatch @{built.name}::@{built.name}({names}) : ({types}) -> {cells[-1].name}"
        )
        results += build.emit_several(cells[-1:], call)
        arguments += cells
        counts += sizes
    save(
        build.parse(text + build.function("main", arguments, results, True)), Path("guarded.mlirbc")
    )
    compile_file(Path("guarded.mlirbc"), Path("guarded.vmfb"), flags)
    model = load("guarded.vmfb", threads=2)  # One thread would start a single workgroup.
    for at_end in (True, False):
        model(*(np.array([guarded_address(count, at_end)]) for count in counts))


if __name__ == "__main__":
    main(*pickle.loads(Path(sys.argv[1]).read_bytes()))
