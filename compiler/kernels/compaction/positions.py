"""Lists the true elements in one pass, on one thread: each place depends on all before it."""

from ....models.kernels.compaction import CompactionKernel
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..costs import L2_BYTES_A_CYCLE, Work
from ..searching import MISPREDICTION, matches

_POSITION_CYCLES = 2


def generate(
    code: Code, kernel: CompactionKernel, scheme: KernelScheme, processor: Processor
) -> None:
    flags, result = code.input("flags", "i1"), code.output("result0", "i64")
    length, count = code.extent(kernel.length), code.extent(kernel.count)
    with code.when(code.index(code.workgroup).compare("==", 0)):
        found = code.variable(code.index(0))
        for at in matches(code, 0, length, scheme.tile_columns, lambda i, n: flags.at(i).load(n)):
            with code.when(found.get().compare("<", count)):
                result.at(found.get()).store(at)
                found.set(found.get() + 1)
        for place in code.range(found.get(), count):
            result.at(place).store(code.index(0))


def work(kernel: CompactionKernel, scheme: KernelScheme, processor: Processor) -> Work:
    """The loop over a vector's true lanes ends where no processor can guess."""
    count, tests = typical(kernel.count), typical(kernel.length) / scheme.tile_columns
    return Work(
        arithmetic=tests + min(tests, count) * MISPREDICTION + count * _POSITION_CYCLES,
        fused=0,
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=1,
    )
