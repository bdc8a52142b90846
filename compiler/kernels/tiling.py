"""How a scheme cuts any family's loops. Generators, rules and cost models all go by this."""

from collections.abc import Callable, Sequence
from itertools import product

from ...models.kernels.processor import Processor
from ...models.kernels.program import Extent
from ...models.kernels.scheme import KernelScheme, KernelTileSizes, Variant
from ...models.scheme import ceil_div

TileShape = tuple[int, int, int]
"""The rows, columns and depth of a register tile, or of a block."""
NO_BLOCKS: TileShape = (0, 0, 0)
MAX_UNROLLED = 8
_MOST_SCRATCH_BYTES = 2**28
_MOST_PIECES = 32
# More rows would need more addresses than there are registers for.
_MOST_TILE_ROWS, _MOST_LANE_TILE_ROWS = 12, 8
_KEPT_TILES = 5
_PROMPT_ROWS = 128
_BLOCK_TILES = (1, 2, 4, 8, 16, 32, 64)


def unshared_scheme(
    variant: Variant, tile: TileShape, block: TileShape = NO_BLOCKS
) -> KernelScheme:
    return KernelScheme(
        variant=variant, tile_sizes=KernelTileSizes(cache=block, vector=tile), workgroups=1
    )


def pieces_a_share(units: int | None, workgroups: int, threads: int) -> int:
    """Into how many pieces a workgroup's work is cut, for others to take some.

    With more workgroups than threads, IREE hands an idle thread a whole one instead. Units that
    only the run time tells are None.
    """
    if not 1 < workgroups <= threads:
        return 1
    return _MOST_PIECES if units is None else min(ceil_div(units, workgroups), _MOST_PIECES)


def block_rows(rows: int, scheme: KernelScheme) -> int:
    """The rows of one block, which is a whole number of register tiles."""
    return scheme.block_rows or ceil_div(rows, scheme.tile_rows) * scheme.tile_rows


def tile_heights(rows: int | None, full: int) -> list[int]:
    """The heights of register tile that a loop needs code for, the lowest first.

    With rows known only at run time (None), a single row still runs as a matrix-vector product.
    """
    if rows is None:
        return sorted({1, ceil_div(full, 2), full})
    return sorted({rows % full, full * (rows >= full)} - {0})


def past_one_row(rows: Extent) -> Extent:
    """A dynamic count that is typically 1, as a decoder's new tokens are, at a prompt's size.

    A single row has code of its own, so only the other calls depend on the tiles.
    """
    if isinstance(rows, int) or rows.typical > 1:
        return rows
    return rows.model_copy(update={"typical": _PROMPT_ROWS})


def tile_widths(columns: int, is_fixed: bool, processor: Processor) -> tuple[int, list[int]]:
    """The lanes of a vector, and the counts of vectors that suit a loop over so many columns."""
    lanes = processor.lanes_for(columns if is_fixed else processor.lanes)
    counts = range(1, processor.hardware.registers // 4 + 1)
    return lanes, [v for v in counts if v == 1 or (v - 1) * lanes < columns]


def product_tiles(
    rows: int | None, lanes: int, widths: Sequence[int], registers: int, by_lane: bool = False
) -> list[TileShape]:
    """The tiles whose sums and one step's weights fit so many registers.

    `rows` is the length of the loop, or None if only the run time tells. A tile that multiplies
    `by_lane` holds a vector of inputs for each row besides.
    """
    most = _MOST_LANE_TILE_ROWS if by_lane else _MOST_TILE_ROWS
    heights = range(1, min(most, rows or most) + 1)
    fitting = ((x, v) for x, v in product(heights, widths) if x * (v + by_lane) + v <= registers)
    return [(x, v * lanes, 4) for x, v in fitting]


def quickest_tiles(
    tiles: Sequence[TileShape], cycles: Callable[[TileShape], float], steps: Sequence[int] = (2, 4)
) -> list[TileShape]:
    """The few that take the fewest cycles, each with these counts of unrolled steps."""
    best = sorted(tiles, key=cycles)[:_KEPT_TILES]
    return [(rows, columns, unrolled) for rows, columns, _ in best for unrolled in steps]


def block_heights(rows: int, may_grow: bool, tile_rows: int, threads: int) -> list[int]:
    """Blocks are evened out, so that the last one is not much shorter than the others."""
    tiles = ceil_div(rows, tile_rows)
    counts = {ceil_div(tiles, x) for x in _BLOCK_TILES} | {1, threads}
    heights = {ceil_div(tiles, count) for count in counts}
    return sorted(x * tile_rows for x in heights.union(_BLOCK_TILES[3:] if may_grow else ()))


def too_much_scratch(elements: int, scheme: KernelScheme) -> str | None:
    if 4 * elements * scheme.workgroups > _MOST_SCRATCH_BYTES:
        return f"its blocks need over {_MOST_SCRATCH_BYTES // 2**20} MiB of scratch memory"
    return None
