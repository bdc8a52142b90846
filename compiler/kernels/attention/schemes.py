"""Attention's legal schemes, those worth trying, and what each should cost."""

from itertools import product

from ....models.kernels.attention import Attention
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ..costs import (
    L2_BYTES_A_CYCLE,
    L3_BYTES_A_CYCLE,
    STEP_INSTRUCTIONS,
    UNHIDDEN,
    Work,
    program_instructions,
    tile_cycles,
    tile_vectors,
)
from ..tiling import (
    TileShape,
    block_heights,
    block_rows,
    past_one_row,
    product_tiles,
    quickest_tiles,
    tile_widths,
    too_much_scratch,
    unshared_scheme,
)

_QUERY_TILES = (4, 16, 32)


def violation(kernel: Attention, scheme: KernelScheme, processor: Processor) -> str | None:
    if scheme.block_depth:
        return "attention has no blocks of the depth"
    if scheme.block_columns % scheme.tile_columns:
        return f"a block of {scheme.block_columns} queries is no multiple of the vector tile's"
    keys, depth = block_rows(kernel.sizes[0], scheme), kernel.sizes[2]
    copies = (keys + scheme.block_columns) * depth * (scheme.block_columns > scheme.tile_columns)
    return too_much_scratch(keys * scheme.tile_columns + copies, scheme)


def tiles(kernel: Attention, variant: Variant, processor: Processor) -> list[TileShape]:
    lanes, widths = tile_widths(kernel.sizes[1], isinstance(kernel.queries, int), processor)
    # The softmax keeps whole rows of scores in variables, which LLVM splits in halves only.
    widths = [v for v in widths if v.bit_count() == 1]
    by_lane = processor.multiplies_by_lane
    return quickest_tiles(
        product_tiles(None, lanes, widths, processor.hardware.registers - 1, by_lane),
        lambda tile: work(kernel, unshared_scheme(variant, tile), processor).arithmetic,
        (4,) if by_lane else (2, 4),
    )


def blocks(
    kernel: Attention, variant: Variant, tile: TileShape, processor: Processor
) -> list[TileShape]:
    may_grow = not isinstance(kernel.keys, int)
    heights = block_heights(kernel.sizes[0], may_grow, tile[0], processor.threads)
    # Each tile of the values reads a block's scores again, and a cache line for each key.
    most = processor.hardware.l1_bytes * 3 // 4 // (4 * tile[1] + CACHE_LINE)
    fitting = [x for x in heights if x <= most] or heights[:1]
    return list(product(fitting, _query_blocks(kernel, tile), [0]))


def with_several_queries(kernel: Attention) -> Attention:
    return kernel.model_copy(update={"queries": past_one_row(kernel.queries)})


def _query_blocks(kernel: Attention, tile: TileShape) -> list[int]:
    """One tile, which copies no keys, and even blocks of several."""
    tiles = ceil_div(kernel.sizes[1], tile[1])
    each = {ceil_div(tiles, ceil_div(tiles, most)) for most in _QUERY_TILES}
    return [0, *(x * tile[1] for x in sorted(each - {1}))]


def work(kernel: Attention, scheme: KernelScheme, processor: Processor) -> Work:
    keys, queries, _ = kernel.sizes
    block, columns = min(block_rows(keys, scheme), keys), scheme.tile_columns
    pieces = kernel.repeats * ceil_div(queries, columns)
    scores = tile_cycles(keys, kernel.depth, 1, scheme, processor, 1, 4 * kernel.depth * columns)
    values = tile_cycles(kernel.value_depth, block, 1, scheme, processor, 1, 4 * block * columns)
    softmax = keys * (
        program_instructions(kernel.scores) + STEP_INSTRUCTIONS["exp-nonpositive"] + 4
    )
    transposes = 6 * (kernel.depth + kernel.value_depth)
    between = (
        (softmax + transposes) * tile_vectors(scheme, processor) / processor.hardware.vector_pipes
    )
    rescaling = ceil_div(keys, block) * kernel.value_depth * tile_vectors(scheme, processor)
    # Three passes go over a block's scores, and one for each tile of the values.
    far = 4 * block * columns > processor.hardware.l1_bytes
    rescaling += far * keys * 3 * 4 * columns / L2_BYTES_A_CYCLE * UNHIDDEN
    # Each block of queries reads its head's keys and values where they lie. A wide one copies them.
    blocks = kernel.repeats * ceil_div(queries, scheme.block_columns or columns)
    head_bytes = 4 * keys * kernel.sizes[2]
    near = head_bytes < processor.hardware.l2_bytes / 2
    reading = blocks * head_bytes / (L2_BYTES_A_CYCLE if near else L3_BYTES_A_CYCLE)
    copied = scheme.block_columns > columns
    return Work(
        arithmetic=pieces * (scores + values * keys / block + rescaling) + reading * copied,
        fused=pieces * between,
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE + reading * (not copied),
        units=blocks,
    )
