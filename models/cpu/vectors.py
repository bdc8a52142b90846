"""The vector tiles worth a look, derived from a signature's maps and types."""

from collections.abc import Iterator
from itertools import combinations, product
from math import prod

from ..elements import width
from ..scheme import ceil_div, divisors
from ..signature import Signature
from .hardware import CpuHardware

Tile = tuple[int, ...]

_ROWS = (2, 4, 6, 8, 12, 16)
_MOST_ROWS = 16
_MOST_UNROLLED_VECTORS = 256


def lanes(signature: Signature, hardware: CpuHardware) -> int:
    """Elements of the result in one register."""
    return hardware.vector_bytes // max(2, width(signature.result.type))


def lane_loop(signature: Signature) -> int | None:
    """The parallel loop along which results are neighbours in a register."""
    return next((i for i in reversed(signature.parallel) if signature.sizes[i] > 1), None)


def streams(signature: Signature, loop: int) -> bool:
    """Whether some input lies contiguously along a loop, and none lies strided."""
    strides = [x.strides[loop] for x in signature.inputs if loop in x.strides and x.in_memory]
    return bool(strides) and all(stride == 1 for stride in strides)


def vector_tiles(signature: Signature, hardware: CpuHardware) -> list[Tile]:
    register = lanes(signature, hardware)
    tiles: list[Tile] = []
    for parallel, reduction in product(
        _parallel_tiles(signature, register), _reduction_tiles(signature, register)
    ):
        tile = tuple({**parallel, **reduction}.get(i, 1) for i in range(len(signature.loops)))
        results = ceil_div(prod(parallel.values()), register)
        unrolled = ceil_div(prod(tile), register)
        most = _MOST_UNROLLED_VECTORS if signature.is_contraction else hardware.registers
        if results <= hardware.registers and unrolled <= most:
            tiles.append(tile)
    return tiles


def _widths(size: int, register: int, most: int) -> list[int]:
    """Powers of two, since other widths compile to shuffles; and a short loop as a whole."""
    powers = [w for w in (2**k for k in range(9)) if register // 2 <= w <= min(size, most)]
    return powers + ([size] if size < register and size not in powers else [])


def _parallel_tiles(signature: Signature, register: int) -> Iterator[dict[int, int]]:
    lane = lane_loop(signature)
    if lane is None:
        yield {}
        return
    sizes = signature.sizes
    widths = _widths(sizes[lane], register, 8 * register)
    if any(streams(signature, loop) for loop in signature.reductions[-1:]):
        # The lanes may run along the reduction instead, with a few rows side by side.
        widths = sorted({*widths, *(w for w in (1, 2, 4, 8) if w <= sizes[lane])})
    rows = [i for i in signature.parallel if i != lane and sizes[i] > 1]
    if signature.is_contraction:
        # A row is worth a register only if it shares its loads with the others.
        shared = [x for x in signature.inputs if lane in x.loops]
        rows = [i for i in rows if any(i not in x.loops for x in shared)] or rows[-1:]
    heights = {
        i: sorted({*divisors(sizes[i], _MOST_ROWS), *(h for h in _ROWS if h < sizes[i])} - {1})
        for i in rows
    }
    shapes: list[dict[int, int]] = [{}]
    if signature.windows:
        # The tile must leave a 1-D convolution, so only the last image axis unrolls.
        sliding = [i for i in rows if any(_slides(signature, i, w) for w in signature.windows)]
        lane_slides = any(_slides(signature, lane, w) for w in signature.windows)
        rows = [i for i in rows if i not in sliding] if lane_slides else sliding[-1:]
    shapes += [{i: height} for i in rows for height in heights[i]]
    short = [i for i in rows if sizes[i] <= 4 and not signature.windows]
    shapes += [{i: sizes[i], j: sizes[j]} for i, j in combinations(short, 2)]
    for shape, columns in product(shapes, widths):
        yield {**shape, lane: columns}


def _slides(signature: Signature, loop: int, window: int) -> bool:
    names = {f"d{loop}", f"d{window}"}
    return any(names <= set(index.split()) for x in signature.inputs for index in x.map)


def _reduction_tiles(signature: Signature, register: int) -> list[dict[int, int]]:
    loops = [i for i in signature.reductions if signature.sizes[i] > 1]
    if not loops:
        return [{}]
    # Unroll the channels of a convolution, else the innermost reduction.
    loop = next((i for i in reversed(loops) if i not in signature.windows), loops[-1])
    size = signature.sizes[loop]
    steps = {1, *(step for step in (2, 4, 8) if size % step == 0), *([size] if size < 8 else [])}
    if not signature.is_contraction and not signature.windows:
        steps = {1}
    if streams(signature, loop) and loop not in signature.windows:
        steps = {1, *_widths(size, register, 8 * register), *({4, 8} if size > 8 else ())}
    return [{loop: step} for step in sorted(steps)]
