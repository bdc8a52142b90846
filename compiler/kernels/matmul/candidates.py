"""The schemes worth trying for a product, from its sizes and the processor alone."""

from itertools import product

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.program import FusedProgram, typical
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import divisors
from ..costs import matrix_registers, shared_cycles
from ..instructions import INSTRUCTION_SETS
from ..tiling import (
    NO_BLOCKS,
    TileShape,
    block_heights,
    past_one_row,
    product_tiles,
    quickest_tiles,
    tile_widths,
    unshared_scheme,
)
from .cost import work
from .layout import (
    INNER_STEPS,
    instructions_for,
    pairs_blocks,
    product_rows,
    step_depth,
    strassen_depth,
    takes_lanes,
)
from .rules import (
    adds_operands,
    suits_dots,
    suits_strassen,
    suits_winograd,
    suits_winograd_1d,
    suits_winograd_inner,
)

_LEAST_WINOGRAD_CHANNELS = 8
_LEAST_STRASSEN_SIZE = 32
_PAIRED_TILES = 4
_DOTS_AT_ONCE, _DOT_TILES = (2, 4, 8), 64
# Blocks for a depth that only the run time tells. Their panels fit the first or the second cache.
_RUN_TIME_DEPTHS = (128, 256, 512)


def tiles(kernel: Matmul, variant: Variant, processor: Processor) -> list[TileShape]:
    if variant not in _variants(kernel, processor):
        return []
    if variant == "dots":
        return [(rows, processor.lanes, 1) for rows in _DOTS_AT_ONCE]
    lanes, widths = tile_widths(kernel.sizes[1], isinstance(kernel.columns, int), processor)
    rows = product_rows(kernel, variant) if kernel.has_fixed_rows else None
    if variant == "winograd-inner":
        fitting, steps = _inner_tiles(rows, lanes, widths, processor), (INNER_STEPS,)
    elif INSTRUCTION_SETS[instructions_for(kernel, processor)].multiplies_matrices:
        fitting, steps = _matrix_tiles(rows, lanes, widths, processor), (4, 8)
    else:
        by_lane = takes_lanes(kernel, processor)
        registers = processor.hardware.registers - _spare_registers(kernel, processor)
        fitting = product_tiles(rows, lanes, widths, registers, by_lane)
        steps = (1,) if kernel.rounded_run else (4, 8) if by_lane else (2, 4)
    return quickest_tiles(
        fitting,
        lambda tile: (
            work(kernel, _for_comparing(kernel, variant, tile, processor), processor).arithmetic
        ),
        steps,
    )


def blocks(
    kernel: Matmul, variant: Variant, tile: TileShape, processor: Processor
) -> list[TileShape]:
    if kernel.has_planar_result:
        return [NO_BLOCKS]
    if variant == "dots":
        return [(_DOT_TILES * tile[0], 0, 0)]
    rows, may_grow = product_rows(kernel, variant), not kernel.has_fixed_rows
    heights = block_heights(rows, may_grow, tile[0], processor.threads)
    if not isinstance(kernel.depth, int):
        return list(product(heights, [0], _RUN_TIME_DEPTHS))
    depths = [0]
    if variant in ("direct", "winograd-inner") and not kernel.rounded_run:
        depths += _cache_depths(kernel, kernel.depth, kernel.taps, tile, processor)
    if variant == "strassen":
        depths += _cache_depths(kernel, strassen_depth(kernel), 1, tile, processor)
    return list(product(heights, [0], depths))


def with_several_rows(kernel: Matmul) -> Matmul:
    has_one_row_code = not kernel.windows and (kernel.input == "f32" or kernel.rounded_run)
    rows = past_one_row(kernel.rows) if has_one_row_code else kernel.rows
    return kernel.model_copy(update={"rows": rows})


def suiting_one_image(
    kernel: Matmul, schemes: list[KernelScheme], processor: Processor
) -> list[KernelScheme]:
    """Drops the variants that lose a single image more time than they save the typical batch.

    A dynamic batch is often 1, and one image may not repay the reading of a variant's larger
    weights. The search times the typical batch alone, so it would not notice.
    """
    if not kernel.windows or isinstance(kernel.rows, int):
        return schemes
    loops = [1 if size == kernel.rows else typical(size) for size in kernel.epilogue.loops]
    epilogue = FusedProgram.model_validate(kernel.epilogue.to_json() | {"loops": loops})
    single = kernel.model_copy(update={"rows": 1, "epilogue": epilogue})
    best = {scheme.variant: scheme for scheme in reversed(schemes)}
    alone = {variant: _cost(single, scheme, processor) for variant, scheme in best.items()}
    both = {x: alone[x] + _cost(kernel, scheme, processor) for x, scheme in best.items()}
    favourite = min(both, key=both.__getitem__)
    return [x for x in schemes if x.variant == "direct" or alone[x.variant] <= alone[favourite]]


def _for_comparing(
    kernel: Matmul, variant: Variant, tile: TileShape, processor: Processor
) -> KernelScheme:
    """Without blocks, unless they let a matrix instruction have its rows in pairs."""
    blocked = unshared_scheme(variant, tile, (_PAIRED_TILES * tile[0], 0, 0))
    return blocked if pairs_blocks(kernel, blocked, processor) else unshared_scheme(variant, tile)


def _variants(kernel: Matmul, processor: Processor) -> list[Variant]:
    is_inner = processor.has_spare_adders and suits_winograd_inner(kernel)
    if not adds_operands(kernel, processor):
        return ["direct", "winograd-inner"] if is_inner else ["direct"]
    is_wide = min(kernel.sizes[1:]) >= _LEAST_WINOGRAD_CHANNELS
    if suits_winograd(kernel, 2) and is_wide:
        larger: list[Variant] = ["winograd-4"] if suits_winograd(kernel, 4) else []
        return ["direct", "winograd-2", *larger]
    suited: dict[Variant, bool] = {
        "direct": True,
        "dots": suits_dots(kernel),
        "winograd-1d": suits_winograd_1d(kernel) and is_wide,
        "winograd-inner": is_inner,
        "strassen": suits_strassen(kernel) and min(kernel.sizes) >= _LEAST_STRASSEN_SIZE,
    }
    return [variant for variant, suits in suited.items() if suits]


def _inner_tiles(
    rows: int | None, lanes: int, widths: list[int], processor: Processor
) -> list[TileShape]:
    """It holds the weights and the inputs of two steps, and their sums for all but one vector."""
    registers = processor.hardware.registers - 2
    return [
        (x, columns, steps)
        for x, columns, steps in product_tiles(rows, lanes, widths, registers)
        if (vectors := columns // lanes) % 2 == 0
        if (x + 2) * vectors + 2 * (vectors > 2) <= registers
    ]


def _matrix_tiles(
    rows: int | None, lanes: int, widths: list[int], processor: Processor
) -> list[TileShape]:
    """Those that fit if their rows are copied in pairs. The cost model knows when they are."""
    registers = processor.hardware.registers
    return [
        (x, columns, steps)
        for x, columns, steps in product_tiles(rows, lanes, widths, registers)
        if matrix_registers(x, columns // lanes, interleaves=False) <= registers
    ]


def _spare_registers(kernel: Matmul, processor: Processor) -> int:
    """For the broadcast input, and with integers for constants and a product besides."""
    if kernel.rounded_run:
        return 4
    return (
        1
        if kernel.input == "f32"
        else INSTRUCTION_SETS[instructions_for(kernel, processor)].spare_registers
    )


def _cache_depths(
    kernel: Matmul, depth: int, taps: int, tile: TileShape, processor: Processor
) -> list[int]:
    """The deepest blocks of a panel that leave room in the first and the second cache."""
    each = step_depth(kernel, processor)
    caches = (processor.hardware.l1_bytes * 3 // 4, processor.hardware.l2_bytes // 4)
    limits = (size * each // (4 * tile[1] * taps) for size in caches)
    step = max(each, kernel.weight_block, 16)
    fitting = (
        [x for x in divisors(depth, limit) if x % step == 0][-1:]
        for limit in limits
        if limit < depth
    )
    return [x for found in fitting for x in found]


def _cost(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> float:
    return sum(shared_cycles(kernel, work(kernel, scheme, processor), scheme, processor).values())
