"""Reductions along other axes than the innermost.

for each row and tile of columns in this workgroup's share:
    for each run of the reduced loops:
        take in its terms, from a fresh start, since short sums round less
    the epilogue
"""

from ....models.kernels.columns import Columns
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div as whole_tiles
from ..code import Code, ceil_div, digits, size_product
from ..costs import L2_BYTES_A_CYCLE, LATENCY, Work, fused_cycles
from ..family import Family
from ..fused import Fused, reducer, vectors
from ..sharing import share_of
from ..tiling import TileShape, tile_widths

_RUN = 256


def _generate(code: Code, kernel: Columns, scheme: KernelScheme, processor: Processor) -> None:
    terms, epilogue = Fused(code, kernel.terms, "terms"), Fused(code, kernel.epilogue)
    *rows, columns = epilogue.sizes
    reduced, [result], width = (
        terms.sizes[len(rows) : -1],
        kernel.terms.results,
        scheme.tile_columns,
    )
    count, element = size_product(reduced), kernel.terms.steps[result].type
    start, combine = reducer(kernel.reduction, element)
    loops = [size_product(rows), ceil_div(columns, width)]
    for unit in share_of(code, size_product(loops)):
        row, tile = digits(unit, loops)
        first, outer = tile * width, digits(row, rows)
        for at, lanes in vectors(code, code.least(width, columns - first), width):
            total = code.variable(code.constant(start, element, lanes))
            for run in code.range(0, count, _RUN):
                part = code.variable(code.constant(start, element, lanes))
                for step in code.range(run, code.least(run + _RUN, count)):
                    position = [*outer, *digits(step, reduced), first + at]
                    term = terms.evaluate([result], position, lanes)[result]
                    part.set(combine(part.get(), term.broadcast(lanes)))
                total.set(combine(total.get(), part.get()))
            epilogue.store(row, first + at, lanes, {"sums": total.get()})


def _tiles(kernel: Columns, variant: Variant, processor: Processor) -> list[TileShape]:
    is_fixed = isinstance(kernel.epilogue.loops[-1], int)
    lanes, widths = tile_widths(kernel.sizes[1], is_fixed, processor)
    return [(1, count * lanes, 1) for count in (1, 2, 4, 8) if count in widths]


def _violation(kernel: Columns, scheme: KernelScheme, processor: Processor) -> str | None:
    plain = scheme.tile_rows == scheme.unrolled == scheme.tile_columns.bit_count() == 1
    fits = plain and not any(scheme.tile_sizes.cache)
    return None if fits else "columns take no blocks, and a vector tile of 1, a power of two, and 1"


def _work(kernel: Columns, scheme: KernelScheme, processor: Processor) -> Work:
    rows, columns, depth = kernel.sizes
    whole, rest = divmod(columns, scheme.tile_columns)
    passes = whole + rest // processor.lanes + rest % processor.lanes
    return Work(
        arithmetic=rows * passes * depth * LATENCY,
        fused=fused_cycles(kernel.terms, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=rows * whole_tiles(columns, scheme.tile_columns),
    )


FAMILY = Family[Columns](generate=_generate, tiles=_tiles, work=_work, violation=_violation)
