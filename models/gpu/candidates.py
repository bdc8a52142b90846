"""The SPIR-V schemes worth a look, derived from a signature's loops and types."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from ..elements import width
from ..scheme import divisors
from ..signature import Signature
from .hardware import GpuHardware
from .scheme import GRID_AXES, GpuScheme, GpuTileSizes, is_matmul, threads_for

Tile = tuple[int, ...]

# A thread loads 16 bytes at once, and SPIR-V has vectors of 2 and 4 elements.
VECTOR_BYTES, VECTOR_ELEMENTS = 16, 4
_MOST_RESULTS, _MOST_ROWS = 64, 8
_MOST_THREADS = 256
_PROMOTED_DEPTHS = (8, 16, 32)


def vector_width(signature: Signature) -> int:
    """The widest vector that divides the last parallel loop; 1 if none does."""
    size = signature.sizes[signature.parallel[-1]]
    return next(n for n in (VECTOR_ELEMENTS, 2, 1) if size % n == 0)


def thread_tiles(signature: Signature) -> Iterator[Tile]:
    """Vectors along the last parallel loop, and rows along the one before it."""
    *outer, lane = signature.parallel
    least = vector_width(signature)
    widest = VECTOR_BYTES // width(signature.result.type) * (2 if signature.is_contraction else 1)
    widths = [
        w
        for w in (least, 2 * least, 4 * least)
        if signature.sizes[lane] % w == 0 and w <= max(widest, least)
    ]
    if not signature.is_contraction or len(outer) == 0:
        widths = sorted({1, *widths})
    heights = divisors(signature.sizes[outer[-1]], _MOST_ROWS) if outer else [1]
    for columns, rows in product(widths, heights):
        if columns * rows <= _MOST_RESULTS:
            sizes = {lane: columns, **dict.fromkeys(outer[-1:], rows)}
            yield tuple(sizes.get(i, int(i in outer)) for i in range(len(signature.loops)))


def thread_schemes(
    signature: Signature, hardware: GpuHardware, thread: Tile
) -> Iterator[GpuScheme]:
    for workgroup in _workgroup_tiles(signature, hardware, thread):
        threads = threads_for(signature, workgroup, thread)
        for reduction in _reduction_tiles(signature, (VECTOR_ELEMENTS, 8)):
            tiles = GpuTileSizes(workgroup=workgroup, thread=thread, reduction=reduction)
            yield GpuScheme(tile_sizes=tiles, workgroup_size=threads)
        for reduction in (
            _reduction_tiles(signature, _PROMOTED_DEPTHS) if is_matmul(signature) else ()
        ):
            tiles = GpuTileSizes(workgroup=workgroup, thread=thread, reduction=reduction)
            if prod(threads) > hardware.simd_width and reduction[-1] in _PROMOTED_DEPTHS:
                yield GpuScheme(tile_sizes=tiles, workgroup_size=threads, pipeline="promote")


def subgroup_schemes(signature: Signature, hardware: GpuHardware) -> Iterator[GpuScheme]:
    """A workgroup to a row, with its threads side by side along the reduction."""
    rows, zeros = (
        tuple(int(i in signature.parallel) for i in range(len(signature.loops))),
        (0,) * len(signature.loops),
    )
    for groups, each in product((1, 2, 3, 4, 6, 8), (1, 2, VECTOR_ELEMENTS)):
        threads = groups * hardware.simd_width
        tiles = GpuTileSizes(workgroup=rows, thread=zeros, reduction=(*zeros[1:], threads * each))
        yield GpuScheme(
            tile_sizes=tiles, workgroup_size=(threads, 1, 1), pipeline="subgroup-reduce"
        )


def _workgroup_tiles(signature: Signature, hardware: GpuHardware, thread: Tile) -> list[Tile]:
    """Whole SIMD groups; or, where no such count divides the loops, the fullest partial one."""
    axes = signature.parallel[-GRID_AXES:]
    # The batches of a matmul share nothing, so they gain nothing from one workgroup.
    most = [1 if is_matmul(signature) and loop not in axes[-2:] else _MOST_THREADS for loop in axes]
    options = [
        divisors(signature.sizes[loop] // thread[loop], n)
        for loop, n in zip(axes, most, strict=True)
    ]
    counts = [c for c in product(*options) if prod(c) <= _MOST_THREADS]
    whole = [c for c in counts if prod(c) % hardware.simd_width == 0]
    partial = max(
        (c for c in counts if prod(c) <= hardware.simd_width), key=lambda c: (prod(c), c[-1])
    )
    along = (dict(zip(axes, c, strict=True)) for c in whole or [partial])
    return [tuple(tile * count.get(loop, 1) for loop, tile in enumerate(thread)) for count in along]


def _reduction_tiles(signature: Signature, depths: Sequence[int]) -> list[Tile]:
    """The channels of a convolution unroll, else the innermost reduction."""
    loops = [loop for loop in signature.reductions if loop not in signature.windows][-1:]
    size = signature.sizes[loops[0]] if loops else 1
    short = size if size < VECTOR_ELEMENTS else divisors(size, 2)[-1]
    steps = [step for step in depths if size % step == 0] or [short]
    ones = [int(loop in signature.reductions) for loop in range(len(signature.loops))]
    return [
        tuple(step if loop in loops else one for loop, one in enumerate(ones)) for step in steps
    ]
