"""The legal schemes of depthwise convolutions and pools, those worth trying, and their cost."""

from itertools import product

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.kernels.windows import MAX_UNROLLED_TAPS
from ....models.scheme import ceil_div
from ..costs import (
    INSTRUCTIONS_A_CYCLE,
    L3_BYTES_A_CYCLE,
    LATENCY,
    LOADS_A_CYCLE,
    Work,
    fused_cycles,
    tile_vectors,
)
from ..tiling import TileShape, tile_widths


def violation(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> str | None:
    if any(scheme.tile_sizes.cache):
        return "a window over single channels has no blocks"
    if kernel.planar:
        fits = scheme.tile_rows <= kernel.windows[0].typical_outputs and scheme.unrolled == 1
        return (
            None if fits else "the vector tile takes no more lines than the result has, and 1 step"
        )
    if isinstance(width := kernel.windows[1].outputs, int) and scheme.tile_rows > width:
        return "the vector tile has more pixels than a line of the result"
    if scheme.unrolled > 1 and kernel.sizes[2] > MAX_UNROLLED_TAPS:
        return f"only windows of up to {MAX_UNROLLED_TAPS} taps are unrolled"
    return None


def tiles(kernel: Channelwise, variant: Variant, processor: Processor) -> list[TileShape]:
    down, across = kernel.windows
    if kernel.planar:
        heights = (2, 4, 7, 8) if kernel.operation == "weighted" else (1,)
        lines = {min(x, down.typical_outputs) for x in heights}
        return [(x, processor.lanes, 1) for x in sorted(lines)]
    lanes, widths = tile_widths(kernel.channels, True, processor)
    # LLVM loads all inputs of part of a NEON vector ahead, and so needs registers for them.
    is_partial = processor.multiplies_by_lane and kernel.channels < lanes
    pixels = {min(x, across.typical_outputs) for x in (1, 2, 4, 7) if x < 7 or not is_partial}
    return [
        (rows, vectors * lanes, unrolled)
        for rows, vectors, unrolled in product(sorted(pixels), widths[:2], (1, 2))
        if _registers(kernel, rows, vectors, unrolled, processor) < processor.hardware.registers
    ]


def _registers(
    kernel: Channelwise, rows: int, vectors: int, unrolled: int, processor: Processor
) -> int:
    """Going line by line, a tile holds a line's weights and one input beside its sums."""
    if not (processor.multiplies_by_lane and unrolled > 1):
        return 2 * rows * vectors
    return (rows + min(kernel.windows[1].taps, rows + 1) + 1) * vectors


def work(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    by_plane = _planes if kernel.operation == "weighted" else _pooled_planes
    return (by_plane if kernel.planar else _pixels)(kernel, scheme, processor)


def _pixels(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    (down, across), pixels, taps = kernel.windows, scheme.tile_rows, kernel.sizes[2]
    tiles = typical(kernel.images) * down.typical_outputs * ceil_div(across.typical_outputs, pixels)
    span = (pixels - 1) * across.stride + across.taps
    inputs = min(down.taps * span, taps * pixels) if scheme.unrolled > 1 else taps * pixels
    addresses = inputs * (1 if scheme.unrolled > 1 else 4) / INSTRUCTIONS_A_CYCLE
    vectors = tile_vectors(scheme, processor)
    issue = vectors * max(inputs + taps, taps * pixels) / processor.hardware.vector_pipes
    a_tile = max(issue + addresses, taps * LATENCY / 2) * kernel.channels / scheme.tile_columns
    return Work(
        arithmetic=tiles * (a_tile + 2 * inputs),
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=tiles,
    )


def _planes(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    (down, across), lines, taps = kernel.windows, scheme.tile_rows, kernel.sizes[2]
    planes, pieces = (
        typical(kernel.images) * kernel.channels,
        ceil_div(across.typical_outputs, scheme.tile_columns),
    )
    # Most of these loads cross a cache line, and so count twice.
    loads = 2 * across.taps * min((lines - 1) * down.stride + down.taps, lines * down.taps)
    issue = max(loads / LOADS_A_CYCLE, taps * lines / processor.hardware.vector_pipes)
    a_tile = max(issue * tile_vectors(scheme, processor), taps * LATENCY / 2)
    return Work(
        arithmetic=planes
        * pieces
        * (ceil_div(down.typical_outputs, lines) * a_tile + 2 * down.typical_inputs),
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=planes,
    )


def _pooled_planes(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    (down, across), planes = kernel.windows, typical(kernel.images) * kernel.channels
    vectors = ceil_div(across.typical_inputs, processor.lanes) * down.typical_outputs
    # Most loads along a line cross a cache line, and so count twice.
    return Work(
        arithmetic=planes * vectors * (down.taps + 1 + 2 * across.taps) / LOADS_A_CYCLE,
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=planes,
    )
