"""The ways to wrap a vector tile in distribution tiles, cache tiles and a loop order."""

from collections.abc import Iterator
from itertools import product

from ..elements import width
from ..scheme import ceil_div
from ..signature import Signature
from .hardware import CpuHardware
from .scheme import CpuScheme, TileSizes, distribution_step
from .vectors import Tile, lane_loop, lanes

# A block of this many vector tiles hides the cost of starting a workgroup.
_TILES_A_BLOCK = 8
_ELEMENTS_A_BLOCK = 4096


def plain_schemes(signature: Signature, vector: Tile, threads: int) -> Iterator[CpuScheme]:
    for distribution in _distributions(signature, vector, threads):
        yield CpuScheme(tile_sizes=TileSizes(distribution=distribution, vector=vector))


def variations(
    signature: Signature, scheme: CpuScheme, hardware: CpuHardware
) -> Iterator[CpuScheme]:
    """A plain scheme with one more choice made. Not all of them are legal."""
    tiles = scheme.tile_sizes
    assert tiles.vector is not None
    ragged = any(size % tile for size, tile in zip(signature.sizes, tiles.vector, strict=True))
    if ragged and hardware.can_mask and not signature.windows:
        yield CpuScheme(tile_sizes=tiles, remainder="mask")
    lane = lane_loop(signature)
    if lane is None or signature.windows:
        return
    if fused := _fused_tile(signature, tiles.vector, lane, hardware):
        yield CpuScheme(tile_sizes=tiles.model_copy(update={"fused": fused}))
    if signature.is_contraction and not any(tiles.distribution) and not ragged:
        others = [loop for loop in signature.parallel if loop != lane]
        order = list(range(len(signature.loops)))
        for position, loop in zip(signature.parallel, [lane, *others], strict=True):
            order[position] = loop
        yield CpuScheme(tile_sizes=tiles, loop_order=tuple(order))
        blocks = (
            _block(size, tile) for size, tile in zip(signature.sizes, tiles.vector, strict=True)
        )
        cache = tuple(block * (loop in signature.parallel) for loop, block in enumerate(blocks))
        yield CpuScheme(tile_sizes=tiles.model_copy(update={"cache": cache}))


def distribution_schemes(signature: Signature) -> Iterator[CpuScheme]:
    """For dispatches whose layout fixes the vector tile."""
    step = distribution_step(signature)
    inside_packed = len(signature.loops) - 3 if "mmt4d" in signature.kind else len(signature.loops)
    loops = [i for i in signature.parallel if i < inside_packed and signature.sizes[i] > step]

    def choices(loop: int) -> list[int]:
        if loop not in loops[-2:]:
            return [step if loop in loops else 0]
        size = signature.sizes[loop]
        return [0, *(t for t in (step * 2**k for k in range(7)) if t < size and size % t == 0)]

    for distribution in product(*map(choices, range(len(signature.loops)))):
        yield CpuScheme(tile_sizes=TileSizes(distribution=distribution))


def _distributions(signature: Signature, vector: Tile, threads: int) -> Iterator[Tile]:
    """The two innermost choices that matter each take one tile, a block of them, or all."""
    sizes = signature.sizes
    split = [loop for loop in signature.parallel if sizes[loop] > vector[loop]]
    unrolled = [loop for loop in split if vector[loop] > 1]
    free = {*unrolled[-2:], *split[-2:]} if signature.is_contraction else {*split[:1], *split[-1:]}

    def choices(loop: int) -> list[int]:
        if loop not in free:
            ragged = sizes[loop] % vector[loop]
            return [
                vector[loop] if loop in split and signature.is_contraction and not ragged else 0
            ]
        single = [vector[loop]] if signature.reductions or loop != split[-1] else []
        tiles = _TILES_A_BLOCK if single else max(1, _ELEMENTS_A_BLOCK // vector[loop])
        block = _block(sizes[loop], vector[loop], tiles)
        # A tile that does not divide its loop makes all inner bounds dynamic: a last resort.
        usable = [t for t in (*single, block) if t and (threads > 1 or sizes[loop] % t == 0)]
        return list(dict.fromkeys([0, *usable]))

    return product(*map(choices, range(len(sizes))))


def _block(size: int, tile: int, tiles: int = _TILES_A_BLOCK) -> int:
    """A multiple of the tile, at most half the loop, that divides the loop if any does."""
    most = min(tiles, ceil_div(size, tile) // 2)
    exact = (tile * count for count in range(most, 1, -1) if size % (tile * count) == 0)
    return next(exact, tile * most if most > 1 else 0)


def _fused_tile(
    signature: Signature, vector: Tile, lane: int, hardware: CpuHardware
) -> Tile | None:
    """One row at a time, for fused ops too long or too wide to run on the whole tile."""
    steps = [step for op in signature.after for step in op.body]
    wider = any(width(step.type) > width(signature.result.type) for step in steps)
    special = any(step.op.startswith(("math.", "tosa.")) for step in steps)
    if not signature.is_contraction or not (wider or special or len(steps) > 8):
        return None
    columns = min(vector[lane], (1 if wider else 4) * lanes(signature, hardware))
    return tuple(columns if i == lane else int(i in signature.parallel) for i in range(len(vector)))
