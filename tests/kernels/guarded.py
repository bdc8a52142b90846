"""Runs kernels on buffers that touch pages which may not be read or written.

`python -m tests.kernels.guarded FILE` dies of a segmentation fault if a kernel strays.
"""

import ctypes
import mmap
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from tests.support.programs import ROOT
from tiletune.compiler.iree import kernel_probes as probes
from tiletune.compiler.iree.builder import MlirBuilder, MlirValue
from tiletune.compiler.iree.compiler import KEEP_F64, compile_file
from tiletune.compiler.iree.counters import Counters
from tiletune.compiler.iree.dtypes import DTYPES
from tiletune.compiler.iree.executables import dispatch, executable, packed
from tiletune.compiler.iree.mlir import save
from tiletune.runtime import load

# NaNs, and words that could pass for counters of work.
POISONS = np.uint8([0xFF]), np.array([1, 0x0100_5A17_7FA5_C3E1], np.uint64).view(np.uint8)
_mapped = []


def guarded_address(count, at_end):
    """So many bytes, with a forbidden page right after them or right before."""
    size = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    _mapped.append(mmap.mmap(-1, size + 2 * mmap.PAGESIZE))
    start = ctypes.addressof(ctypes.c_char.from_buffer(_mapped[-1])) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0) == 0
    return start + (size - count) * at_end


def run_guarded(kernels, backend, calls=None):
    """Runs pairs of a kernel and a scheme in another process, and returns each call's results.

    A call gives each kernel its run-time sizes by number, and its input arrays by name. Constants
    come packed. Without calls, there is one at the typical sizes.
    """
    job = (kernels, backend.processor, backend.device_flags, calls)
    Path("kernels").write_bytes(pickle.dumps(job))
    command = [sys.executable, "-m", "tests.kernels.guarded", "kernels"]
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    ended = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert ended.returncode == 0, f"exit {ended.returncode}: {ended.stderr.decode()}"
    return pickle.loads(Path("results").read_bytes())


def guarded_copy(array, at_end):
    address = guarded_address(array.nbytes, at_end)
    ctypes.memmove(address, array.tobytes(), array.nbytes)
    return address


def typical_call(kernel, scheme, processor):
    arrays = {name: np.zeros(x.bytes, np.int8) for name, x in kernel.inputs.items()}
    arrays |= packed(probes.seeded_constants(kernel), kernel, scheme, processor)
    return {x.argument: x.typical for x in kernel.run_time_sizes}, arrays


def compiled(executables, flags):
    """A binding holds an address, which the kernel is made to use in the binding's place.

    A size comes as the length of a tensor, less one.
    """
    build, counters, texts, arguments, results = MlirBuilder(), Counters(), [], [], []

    def argument(shape):
        arguments.append(MlirValue(f"%cell{len(arguments)}", shape, "i64"))
        return arguments[-1]

    zero, one = (build.index(f"arith.constant {x} : index") for x in (0, 1))
    for number, built in enumerate(executables):
        name = f"{built.name}_{number}"
        text = re.sub(
            r"(%(?!counters)\w+) = (llvm.inttoptr %\w+_address : i64 to !llvm.ptr)",
            r"\1_cell = \2\n\1 = llvm.load \1_cell : !llvm.ptr -> !llvm.ptr",
            built.text,
        )
        texts.append(text.replace(f"@{built.name}", f"@{name}"))
        inputs = [argument((1,)) for _ in built.inputs]
        written = [argument((1,)) for _ in range(len(built.outputs) + bool(built.scratch_bytes))]
        cells = [argument((-1,)) for _ in built.sizes]
        lengths = [build.index(f"tensor.dim {x.name}, {zero} : {x.type}") for x in cells]
        sizes = [build.index(f"arith.subi {length}, {one} : index") for length in lengths]
        renamed = replace(built, name=name, scratch_bytes=0, growing_scratch=())
        results += dispatch(build, renamed, inputs, sizes, written, True, counters)[:1]
    text = "".join(texts) + build.function("main", arguments, results, True)
    save(build.parse(text), Path("guarded.mlirbc"))
    compile_file(Path("guarded.mlirbc"), Path("guarded.vmfb"), [*flags, KEEP_F64])
    return load("guarded.vmfb", threads=2)  # One thread would start a single workgroup.


def run(model, kernels, executables, call, at_end):
    """Results and scratch memory start out poisoned, in two ways."""
    arguments, places = [], []
    for kernel, built, (sizes, arrays) in zip(kernels, executables, call, strict=True):
        shapes = [
            [n if isinstance(n, int) else sizes[n.argument] for n in x.extents]
            for x in kernel.results
        ]
        results = [
            np.empty(n, DTYPES[x.element]) for n, x in zip(shapes, kernel.results, strict=True)
        ]
        scratch = built.scratch_bytes + sum(sizes[x] * each for x, each in built.growing_scratch)
        lengths = [x.nbytes for x in results] + [scratch] * bool(scratch)
        written = [guarded_copy(np.resize(POISONS[at_end], n), at_end) for n in lengths]
        addresses = [guarded_copy(arrays[name], at_end) for name in built.inputs] + written
        arguments += [np.array([address]) for address in addresses]
        arguments += [np.zeros(sizes[number] + 1, np.int64) for number in built.sizes]
        places.append(list(zip(results, written, strict=False)))
    model(*arguments)
    for result, address in chain(*places):
        ctypes.memmove(result.ctypes.data, address, result.nbytes)
    return [[result for result, _ in own] for own in places]


def main(kernels, processor, flags, calls=None):
    executables = [executable(kernel, scheme, processor) for kernel, scheme in kernels]
    model, described = compiled(executables, flags), [kernel for kernel, _ in kernels]
    found = []
    for call in calls or [[typical_call(*pair, processor) for pair in kernels]]:
        first, second = (run(model, described, executables, call, x) for x in (True, False))
        for one, other in zip(chain(*first), chain(*second), strict=True):
            assert not calls or one.tobytes() == other.tobytes(), "a result depends on the poison"
        found.append(first)
    Path("results").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*pickle.loads(Path(sys.argv[1]).read_bytes()))
