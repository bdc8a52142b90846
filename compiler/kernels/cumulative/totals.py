"""Totals are taken strictly in order, so they round as a plain loop's do.

for each outer position, and each vector of the inner axis:
    walk along the middle axis, with the total in a register
"""

from ....models.elements import is_float, width
from ....models.kernels.cumulative import CumulativeKernel
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits
from ..costs import L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, LATENCY, Work
from ..fused import vectors
from ..sharing import share_of


def generate(
    code: Code, kernel: CumulativeKernel, scheme: KernelScheme, processor: Processor
) -> None:
    source, result = code.input("source", kernel.type), code.output("result0", kernel.type)
    outer, length, inner = map(code.extent, (kernel.outer, kernel.length, kernel.inner))
    is_sum, lanes = kernel.reduction == "sum", scheme.tile_columns
    tiles = ceil_div(inner, lanes)
    for unit in share_of(code, outer * tiles):
        line, tile = digits(unit, [outer, tiles])
        start = line * length * inner + tile * lanes
        for column, used in vectors(code, code.least(inner - tile * lanes, lanes), lanes):
            total = code.variable(code.constant(0 if is_sum else 1, kernel.type, used))
            for step in code.range(0, length):
                at = start + column + (length - 1 - step if kernel.reverse else step) * inner
                before, new = total.get(), source.at(at).load(used)
                total.set(before + new if is_sum else before * new)
                result.at(at).store(before if kernel.exclusive else total.get())


def work(kernel: CumulativeKernel, scheme: KernelScheme, processor: Processor) -> Work:
    """A step waits for the one before it, unless it has enough registers to store."""
    outer, inner, length = kernel.sizes
    stores = min(inner, scheme.tile_columns) * width(kernel.type) / processor.hardware.vector_bytes
    units = outer * -(-inner // scheme.tile_columns)
    rate = L3_BYTES_A_CYCLE if processor.is_large(kernel) else L2_BYTES_A_CYCLE
    return Work(
        arithmetic=units * length * max(LATENCY if is_float(kernel.type) else 1, stores),
        fused=0,
        memory=kernel.memory_bytes / rate,
        units=units,
    )
