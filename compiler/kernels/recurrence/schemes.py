"""The legal schemes of a recurrent cell, those worth trying, and what each should cost."""

from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.recurrence import RecurrenceKernel
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ..costs import (
    INSTRUCTIONS_A_CYCLE,
    L2_BYTES_A_CYCLE,
    L3_BYTES_A_CYCLE,
    LATENCY,
    LOADS_A_CYCLE,
    UNHIDDEN,
    Work,
)
from ..tiling import TileShape, too_much_scratch
from .products import GatePanels, heights_of

_MOST_TILE_ROWS = 6
_BLOCK_TILES = (1, 2, 4, 8)
_ACTIVATIONS = {"lstm": 5, "gru": 3, "rnn": 1}
_ACTIVATION_INSTRUCTIONS = 18
"""With its share of the loads and sums around it."""
_PACKING_CYCLES = 2
"""For each weight that is no constant."""


def violation(kernel: RecurrenceKernel, scheme: KernelScheme, processor: Processor) -> str | None:
    if not scheme.block_rows or scheme.block_columns or scheme.block_depth:
        return "a recurrent cell takes a block of some rows, with 0 columns and 0 depth"
    columns = GatePanels(kernel, scheme, processor).columns
    packed = 0 if kernel.constant_weights else columns * kernel.size
    return too_much_scratch(scheme.block_rows * (columns + 2 * kernel.size + 2) + packed, scheme)


def tiles(kernel: RecurrenceKernel, variant: Variant, processor: Processor) -> list[TileShape]:
    """A batch that only a call tells gets a tile of several rows, whatever its typical size."""
    is_fixed, registers = isinstance(kernel.batch, int), processor.hardware.registers
    heights = range(1, min(kernel.sizes[0], _MOST_TILE_ROWS) + 1) if is_fixed else (4, 6)
    return [
        (rows, vectors * processor.lanes, unrolled)
        for rows in heights
        for vectors in (2, 3, 4)
        for unrolled in (2, 4)
        if (rows + 1) * vectors < registers
    ]


def blocks(
    kernel: RecurrenceKernel, variant: Variant, tile: TileShape, processor: Processor
) -> list[TileShape]:
    count = ceil_div(kernel.sizes[0], tile[0])
    heights = {ceil_div(count, ceil_div(count, x)) for x in _BLOCK_TILES}
    return [(x * tile[0], 0, 0) for x in sorted(heights)]


def work(kernel: RecurrenceKernel, scheme: KernelScheme, processor: Processor) -> Work:
    """In each step, a block reads all its direction's weights, from the cache that holds them."""
    hardware, layout = processor.hardware, GatePanels(kernel, scheme, processor)
    batch, steps, size = typical(kernel.batch), kernel.repeats, kernel.size
    blocks, weights = ceil_div(batch, scheme.block_rows), layout.columns * size

    def tile_cycles(rows: int) -> float:
        height = min(x for x in heights_of(kernel, scheme) if x >= rows)
        vectors = layout.taken_by(height) * layout.width // layout.lanes
        products, loads = height * vectors, height + vectors
        issue = (products + loads + 2 / scheme.unrolled) / INSTRUCTIONS_A_CYCLE
        step = max(products / hardware.vector_pipes, loads / LOADS_A_CYCLE, LATENCY, issue)
        # Weights may have to come from the second cache, so a tall tile beats a wide one.
        fetching = 4 * vectors * layout.lanes / L2_BYTES_A_CYCLE
        return weights / (vectors * layout.lanes) * (step + UNHIDDEN * (issue + fetching) / 2)

    whole, rest = divmod(batch, scheme.tile_rows)
    products = sum(map(tile_cycles, [rest] if rest else []))
    products += whole * tile_cycles(scheme.tile_rows) if whole else 0
    packing = 0 if kernel.constant_weights else kernel.directions * weights * _PACKING_CYCLES
    instructions = _ACTIVATIONS[kernel.cell.kind] * _ACTIVATION_INSTRUCTIONS
    past_first, past_second = (
        max(4 * weights - x, 0) for x in (hardware.l1_bytes, hardware.l2_bytes)
    )
    loading = (past_first - past_second) / L2_BYTES_A_CYCLE + past_second / L3_BYTES_A_CYCLE
    return Work(
        arithmetic=steps * products + blocks * packing,
        fused=steps * batch * ceil_div(size, layout.lanes) * instructions / hardware.vector_pipes,
        memory=steps * blocks * loading + kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=kernel.directions * blocks,
    )
