"""The legal schemes of a kernel over rows, those worth trying, and what each should cost."""

from math import prod

from ....models.kernels.processor import Processor
from ....models.kernels.program import REDUCTIONS
from ....models.kernels.rows import Rows
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ..costs import L2_BYTES_A_CYCLE, LATENCY, Work, fused_cycles, widest_fused
from ..tiling import TileShape, tile_widths

SPAN = 4096


def is_cut_into_spans(kernel: Rows) -> bool:
    """Whether workgroups share each row too, as they must for a signal that is one long row."""
    program = kernel.program
    is_plain = program.is_vector(program.results[0]) and not any(map(program.has, REDUCTIONS))
    return is_plain and kernel.sizes[1] > SPAN


def violation(kernel: Rows, scheme: KernelScheme, processor: Processor) -> str | None:
    fixed = prod(size for size in kernel.program.loops[:-1] if isinstance(size, int))
    if scheme.unrolled > 1 or any(scheme.tile_sizes.cache) or scheme.tile_columns.bit_count() > 1:
        return "rows take no blocks, and a vector tile of some rows, a power of two, and 1"
    if fixed % scheme.tile_rows:
        return f"the vector tile's {scheme.tile_rows} rows must divide {fixed}"
    return None


def tiles(kernel: Rows, variant: Variant, processor: Processor) -> list[TileShape]:
    is_fixed = isinstance(kernel.program.loops[-1], int)
    lanes, widths = tile_widths(kernel.sizes[1], is_fixed, processor)
    widths = [v for v in widths if v == 1 or v * lanes <= widest_fused(kernel.program, processor)]
    heights = (1, 2, 4) if any(map(kernel.program.has, REDUCTIONS)) else (1,)
    return [(x, v * lanes, 1) for x in heights for v in (1, 2, 4) if v in widths and x * v <= 8]


def work(kernel: Rows, scheme: KernelScheme, processor: Processor) -> Work:
    rows, columns, _ = kernel.sizes
    reductions = sum(step.op in REDUCTIONS for step in kernel.program.steps)
    # A reduction's additions wait for each other, along the row and then across the lanes.
    chain = ceil_div(columns, scheme.tile_columns) + 2 * scheme.tile_columns.bit_length()
    return Work(
        arithmetic=rows * reductions * chain * LATENCY * (1 + 1 / scheme.tile_rows) / 2,
        fused=fused_cycles(kernel.program, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=ceil_div(rows, scheme.tile_rows)
        * (ceil_div(columns, SPAN) if is_cut_into_spans(kernel) else 1),
    )
