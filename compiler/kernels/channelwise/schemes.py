"""The legal schemes of depthwise convolutions and pools, those worth trying, and their cost."""

from itertools import product

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.kernels.windows import MAX_UNROLLED_TAPS
from ....models.scheme import ceil_div
from ..costs import (
    L3_BYTES_A_CYCLE,
    LATENCY,
    LOADS_A_CYCLE,
    Work,
    fused_cycles,
    tile_vectors,
)
from ..tiling import TileShape, tile_widths

_BY_LINE = 4
_MOST_SORTED_TAPS = 9
_FETCH = 2
"""A request for memory counts as so many instructions."""
_TESTING_AN_INPUT = 3
"""Instructions to choose between a pixel and the padding."""


def goes_by_line(scheme: KernelScheme, processor: Processor) -> bool:
    """2 steps unroll a whole window, for which NEON has no registers, and 4 unroll one line."""
    return scheme.unrolled >= (2 if processor.multiplies_by_lane else _BY_LINE)


def sorts_tiles(kernel: Channelwise, by_line: bool) -> bool:
    """Whether tiles that meet no padding get code of their own.

    With run-time sides, testing each input of a small window takes as long as using it.
    """
    if by_line:
        return any(window.is_padded for window in kernel.windows)
    is_tested = any(window.is_padded and not window.is_fixed for window in kernel.windows)
    return is_tested and kernel.sizes[2] <= _MOST_SORTED_TAPS


def skips_padding(kernel: Channelwise) -> bool:
    """Whether a window may leave out its lines above and below the image, as they add nothing."""
    return kernel.windows[0].is_padded and kernel.fill is None and kernel.operation != "max"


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
    heights = (1, 2, 4, 7) if processor.multiplies_by_lane else (1, 2, 4, 7, 8)
    pixels = {min(x, across.typical_outputs) for x in heights if x < 7 or not is_partial}
    steps = (1, 2) if processor.multiplies_by_lane else (1, 2, _BY_LINE)
    return [
        (rows, vectors * lanes, unrolled)
        for rows, vectors, unrolled in product(sorted(pixels), widths[:2], steps)
        if _registers(kernel, rows, vectors, unrolled, processor) < processor.hardware.registers
    ]


def _registers(
    kernel: Channelwise, rows: int, vectors: int, unrolled: int, processor: Processor
) -> int:
    """Going line by line, NEON holds a line's weights and one input beside its sums."""
    if not (processor.multiplies_by_lane and unrolled > 1):
        return (rows + 2 if unrolled == _BY_LINE else 2 * rows) * vectors
    return (rows + min(kernel.windows[1].taps, rows + 1) + 1) * vectors


def work(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    by_plane = _planes if kernel.operation == "weighted" else _pooled_planes
    return (by_plane if kernel.planar else _pixels)(kernel, scheme, processor)


def _pixels(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> Work:
    """A tile has a load for about every product, and the two overlap little."""
    (down, across), pixels = kernel.windows, scheme.tile_rows
    tiles = typical(kernel.images) * down.typical_outputs * ceil_div(across.typical_outputs, pixels)
    by_line, vectors = goes_by_line(scheme, processor), tile_vectors(scheme, processor)
    lines = _lines_met(kernel) if by_line else down.taps
    span = (pixels - 1) * across.stride + across.taps
    a_line = min(span, across.taps * pixels) if scheme.unrolled > 1 else across.taps * pixels
    inputs, steps = lines * a_line, lines * across.taps
    at_borders = _share_at_borders(kernel, pixels) if sorts_tiles(kernel, by_line) else 1
    # A tile's addresses wait on the stack, unless a loop finds them anew.
    each = _TESTING_AN_INPUT if by_line or scheme.unrolled == 1 else 1
    addresses = inputs * each * at_borders + by_line * lines * _TESTING_AN_INPUT
    fetches = processor.is_large(kernel) * pixels * (1 + down.stride * across.stride)
    instructions = vectors * (steps * pixels + inputs + steps) + addresses + _FETCH * fetches
    a_tile = max(instructions / processor.hardware.vector_pipes, steps * LATENCY / 2)
    finding = 0 if by_line else 2 * inputs * at_borders
    return Work(
        arithmetic=tiles * (a_tile * kernel.channels / scheme.tile_columns + finding),
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=tiles,
    )


def _lines_met(kernel: Channelwise) -> float:
    """On average. In a low image, most of a window's lines lie in the padding."""
    down = kernel.windows[0]
    if not skips_padding(kernel):
        return down.taps
    above = typical(down.padding)
    below = max(down.reach - above - down.typical_inputs, 0)
    skipped = sum(x * (x + down.stride) / 2 for x in (above, below)) / down.stride / down.dilation
    return max(down.taps - skipped / down.typical_outputs, 1)


def _share_at_borders(kernel: Channelwise, pixels: int) -> float:
    down, across = kernel.windows
    lines = 1 - (down.taps - 1) * down.dilation / down.typical_inputs
    return 1 - max(lines, 0) * max(1 - 2 * pixels / across.typical_outputs, 0)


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
