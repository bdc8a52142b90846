"""The schemes worth trying for a kernel, from its sizes and the processor alone."""

from collections.abc import Iterator
from itertools import product

from ..scheme import ceil_div, divisors
from ..values import memoized
from . import cycles
from .blocks import product_rows, strassen_depth
from .families import Attention, Channelwise, Kernel, Matmul, Rows
from .legal import adds_operands, suits_strassen, suits_winograd, violation
from .processor import CACHE_LINE, Processor
from .program import REDUCTIONS, FusedProgram
from .scheme import KernelScheme, KernelTileSizes, Variant

Tile = tuple[int, int, int]

# More rows would need more addresses than there are registers for.
_MOST_TILE_ROWS = 12
_KEPT_TILES = 5
_BLOCK_TILES = (1, 2, 4, 8, 16, 32, 64)
_QUERY_TILES = (4, 16, 32)
_WORKGROUPS_A_THREAD = (1, 4)
_LEAST_WINOGRAD_CHANNELS = 8
_LEAST_STRASSEN_SIZE = 32


@memoized(1024)
def ranked(kernel: Kernel, processor: Processor) -> list[KernelScheme]:
    """All candidates, the lowest predicted time first."""
    schemes = [
        shared
        for variant in _variants(kernel, processor)
        for tile in _best_tiles(kernel, variant, processor)
        for block in _blocks(kernel, variant, tile, processor)
        for shared in _shares(kernel, _scheme(variant, tile, block), processor)
        if not violation(kernel, shared, processor)
    ]
    schemes = sorted(dict.fromkeys(schemes), key=lambda scheme: _cost(kernel, scheme, processor))
    if isinstance(kernel, Matmul) and kernel.windows and not isinstance(kernel.rows, int):
        return _suiting_one_image(kernel, schemes, processor)
    return schemes


def best_with(kernel: Kernel, tile: Tile, processor: Processor) -> KernelScheme:
    """The direct scheme with this register tile and the best blocks, legal or not."""
    if violation(kernel, plain := _scheme("direct", tile), processor):
        return plain
    blocked = (_scheme("direct", tile, x) for x in _blocks(kernel, "direct", tile, processor))
    schemes = (shared for scheme in blocked for shared in _shares(kernel, scheme, processor))
    return min(schemes, key=lambda scheme: _cost(kernel, scheme, processor))


def _suiting_one_image(
    kernel: Matmul, schemes: list[KernelScheme], processor: Processor
) -> list[KernelScheme]:
    """Drops the variants that lose a single image more time than they save the typical batch.

    A dynamic batch is often 1, and one image may not repay the reading of a variant's larger
    weights. The search times the typical batch alone, so it would not notice.
    """
    loops = [size if isinstance(size, int) else 1 for size in kernel.epilogue.loops]
    epilogue = FusedProgram.model_validate(kernel.epilogue.to_json() | {"loops": loops})
    single = kernel.model_copy(update={"rows": 1, "epilogue": epilogue})
    best = {scheme.variant: scheme for scheme in reversed(schemes)}
    alone = {variant: _cost(single, scheme, processor) for variant, scheme in best.items()}
    both = {x: alone[x] + _cost(kernel, scheme, processor) for x, scheme in best.items()}
    favourite = min(both, key=both.__getitem__)
    return [x for x in schemes if x.variant == "direct" or alone[x.variant] <= alone[favourite]]


def _variants(kernel: Kernel, processor: Processor) -> list[Variant]:
    if not adds_operands(kernel, processor):
        return ["direct"]
    if suits_winograd(kernel, 2) and min(kernel.sizes[1:]) >= _LEAST_WINOGRAD_CHANNELS:
        larger: list[Variant] = ["winograd-4"] if suits_winograd(kernel, 4) else []
        return ["direct", "winograd-2", *larger]
    if suits_strassen(kernel) and min(kernel.sizes) >= _LEAST_STRASSEN_SIZE:
        return ["direct", "strassen"]
    return ["direct"]


def _best_tiles(kernel: Kernel, variant: Variant, processor: Processor) -> list[Tile]:
    def cost(tile: Tile) -> float:
        return cycles.cycles(kernel, _scheme(variant, tile), processor)["arithmetic"]

    tiles = list(_tiles(kernel, variant, processor))
    if isinstance(kernel, Rows | Channelwise):
        return tiles
    best = sorted(tiles, key=cost)[:_KEPT_TILES]
    steps = (1,) if _is_rounded(kernel) else (2, 4)
    return [(rows, columns, unrolled) for rows, columns, _ in best for unrolled in steps]


def _tiles(kernel: Kernel, variant: Variant, processor: Processor) -> Iterator[Tile]:
    columns, registers = kernel.sizes[1], processor.hardware.registers
    lanes = processor.lanes_for(columns if _has_fixed_columns(kernel) else processor.lanes)
    widths = [v for v in range(1, registers // 4 + 1) if v == 1 or (v - 1) * lanes < columns]
    if isinstance(kernel, Rows):
        heights = (1, 2, 4) if any(map(kernel.program.has, REDUCTIONS)) else (1,)
        yield from (
            (x, v * lanes, 1) for x in heights for v in (1, 2, 4) if v in widths and x * v <= 8
        )
    elif isinstance(kernel, Channelwise) and kernel.planar:
        lines = {min(x, kernel.windows[0].outputs) for x in (2, 4, 7, 8)}
        yield from ((x, processor.lanes, 1) for x in sorted(lines))
    elif isinstance(kernel, Channelwise):
        pixels = {min(x, kernel.windows[1].outputs) for x in (1, 2, 4, 7)}
        for rows, vectors, unrolled in product(sorted(pixels), widths[:2], (1, 2)):
            yield from [(rows, vectors * lanes, unrolled)] * (2 * rows * vectors < registers)
    else:
        most = min(_MOST_TILE_ROWS, _loop_rows(kernel, variant) or _MOST_TILE_ROWS)
        spare = _spare_registers(kernel, processor)
        # The softmax keeps whole rows of scores in variables, which LLVM splits in halves only.
        widths = [v for v in widths if v.bit_count() == 1 or isinstance(kernel, Matmul)]
        for rows, vectors in product(range(1, most + 1), widths):
            yield from [(rows, vectors * lanes, 4)] * ((rows + 1) * vectors + spare <= registers)


def _has_fixed_columns(kernel: Kernel) -> bool:
    if isinstance(kernel, Rows):
        return isinstance(kernel.program.loops[-1], int)
    return not isinstance(kernel, Attention) or isinstance(kernel.queries, int)


def _loop_rows(kernel: Matmul | Attention, variant: Variant) -> int | None:
    """The most rows that a tile can be given; None if only the run time tells."""
    if isinstance(kernel, Attention) or not isinstance(kernel.rows, int):
        return None
    return product_rows(kernel, variant)


def _spare_registers(kernel: Matmul | Attention, processor: Processor) -> int:
    """For the broadcast input, and with integers for constants and a product besides."""
    if isinstance(kernel, Attention):
        return 1
    if kernel.rounded_run:
        return 4
    return 1 if kernel.input == "f32" else 2 + (processor.instructions_for(kernel) == "pmaddubs")


def _is_rounded(kernel: Kernel) -> bool:
    return isinstance(kernel, Matmul) and kernel.rounded_run > 0


def _blocks(kernel: Kernel, variant: Variant, tile: Tile, processor: Processor) -> list[Tile]:
    if isinstance(kernel, Rows | Channelwise) or (
        isinstance(kernel, Matmul) and kernel.has_planar_result
    ):
        return [(0, 0, 0)]
    rows = product_rows(kernel, variant) if isinstance(kernel, Matmul) else kernel.sizes[0]
    tiles = ceil_div(rows, tile[0])
    # Blocks are evened out, so that the last one is not much shorter than the others.
    counts = {ceil_div(tiles, x) for x in _BLOCK_TILES} | {1, processor.threads}
    heights = sorted({ceil_div(tiles, count) * tile[0] for count in counts})
    if _grows(kernel):
        heights = sorted({*heights, *(x * tile[0] for x in _BLOCK_TILES[3:])})
    if isinstance(kernel, Attention):
        # Each tile of the values reads a block's scores again, and a cache line for each key.
        most = processor.hardware.l1_bytes * 3 // 4 // (4 * tile[1] + CACHE_LINE)
        fitting = [x for x in heights if x <= most] or heights[:1]
        return list(product(fitting, _query_blocks(kernel, tile), [0]))
    depths = [0]
    if variant == "direct" and not kernel.rounded_run:
        depths += _cache_depths(kernel, kernel.depth, kernel.taps, tile, processor)
    if variant == "strassen":
        depths += _cache_depths(kernel, strassen_depth(kernel), 1, tile, processor)
    return list(product(heights, [0], depths))


def _query_blocks(kernel: Attention, tile: Tile) -> list[int]:
    """One tile, which copies no keys, and even blocks of several."""
    tiles = ceil_div(kernel.sizes[1], tile[1])
    each = {ceil_div(tiles, ceil_div(tiles, most)) for most in _QUERY_TILES}
    return [0, *(x * tile[1] for x in sorted(each - {1}))]


def _grows(kernel: Matmul | Attention) -> bool:
    return not isinstance(kernel.rows if isinstance(kernel, Matmul) else kernel.keys, int)


def _cache_depths(
    kernel: Matmul, depth: int, taps: int, tile: Tile, processor: Processor
) -> list[int]:
    """The deepest blocks of a panel that leave room in the first and the second cache."""
    each = processor.step_depth(kernel)
    caches = (processor.hardware.l1_bytes * 3 // 4, processor.hardware.l2_bytes // 4)
    limits = (size * each // (4 * tile[1] * taps) for size in caches)
    step = max(each, kernel.weight_block, 16)
    fitting = (
        [x for x in divisors(depth, limit) if x % step == 0][-1:]
        for limit in limits
        if limit < depth
    )
    return [x for found in fitting for x in found]


def _shares(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> list[KernelScheme]:
    """One workgroup, which wakes no thread, and some for each thread."""
    threads, units = processor.threads, cycles.units(kernel, scheme, processor)
    counts = {min(threads * each, units) for each in _WORKGROUPS_A_THREAD if threads > 1}
    if _has_run_time_size(kernel):
        counts = {max(count, threads) for count in counts} or {1}
    else:
        counts.add(1)
    return [scheme.model_copy(update={"workgroups": count}) for count in sorted(counts)]


def _has_run_time_size(kernel: Kernel) -> bool:
    """Such a kernel may be given far more work than it is tuned for."""
    return any(not isinstance(size, int) for size in kernel.program.loops)


def _scheme(variant: Variant, tile: Tile, block: Tile = (0, 0, 0)) -> KernelScheme:
    return KernelScheme(
        variant=variant, tile_sizes=KernelTileSizes(cache=block, vector=tile), workgroups=1
    )


def _cost(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> float:
    return sum(cycles.cycles(kernel, scheme, processor).values())
