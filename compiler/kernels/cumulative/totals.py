"""Totals are taken strictly in order, so they round as a plain loop's do.

for each outer position, and each block of the inner axis:
    for each step along the middle axis:
        for each vector of the block:
            take it into its total

A block of one vector or less has the last two loops the other way round, with a total in registers.
"""

from ....models.elements import is_float, width
from ....models.kernels.cumulative import CumulativeKernel
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits
from ..copies import at_least, first_true
from ..costs import L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, LATENCY, Work
from ..fused import vectors
from ..registers import Index, Variable
from ..sharing import share_of

_BLOCK = 1024
"""Elements: runs this long are read at the memory's full speed, and their totals stay near."""


def generate(
    code: Code, kernel: CumulativeKernel, scheme: KernelScheme, processor: Processor
) -> None:
    source, result = code.input("source", kernel.type), code.output("result0", kernel.type)
    outer, length, inner = map(code.extent, (kernel.outer, kernel.length, kernel.inner))
    is_sum, lanes = kernel.reduction == "sum", scheme.tile_columns
    neutral, blocks = code.constant(0 if is_sum else 1, kernel.type), ceil_div(inner, _BLOCK)

    def take(total: Variable, first: Index, step: Index) -> None:
        at = first + (length - 1 - step if kernel.reverse else step) * inner
        before, new = total.get(), source.at(at).load(total.lanes)
        total.set(after := before + new if is_sum else before * new)
        result.at(at).store(before if kernel.exclusive else after)

    for unit in share_of(code, outer * blocks):
        line, block = digits(unit, [outer, blocks])
        start = line * length * inner + block * _BLOCK
        columns = code.least(inner - block * _BLOCK, _BLOCK)
        for is_narrow in first_true(code, [at_least(columns, lanes + 1), True]):
            if is_narrow:
                for column, used in vectors(code, columns, lanes):
                    total = code.variable(neutral.broadcast(used))
                    for step in code.range(0, length):
                        take(total, start + column, step)
                continue
            totals = code.scratch(_BLOCK, kernel.type)
            for column, used in vectors(code, columns, lanes):
                totals.at(column).store(neutral.broadcast(used))
            for step in code.range(0, length):
                for column, used in vectors(code, columns, lanes):
                    take(Variable(totals.at(column), used), start + column, step)


def work(kernel: CumulativeKernel, scheme: KernelScheme, processor: Processor) -> Work:
    """A step waits for the one before it, unless it has enough registers to store."""
    outer, inner, length = kernel.sizes
    stores = inner * width(kernel.type) / processor.hardware.vector_bytes
    rate = L3_BYTES_A_CYCLE if processor.is_large(kernel) else L2_BYTES_A_CYCLE
    return Work(
        arithmetic=outer * length * max(LATENCY if is_float(kernel.type) else 1, 2 * stores),
        fused=0,
        memory=kernel.memory_bytes / rate,
        units=outer * -(-inner // _BLOCK),
    )
