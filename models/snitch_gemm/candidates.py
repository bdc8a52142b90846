"""The legal tilings that are worth a look for one shape, and the fastest of them."""

from bisect import insort
from collections.abc import Iterator

from ..scheme import ceil_div
from ..snitch.hardware import CORES, LINE_WORDS, WORD_BYTES
from ..snitch.tiling import K, M, N, Triple
from .costs import GemmCosts
from .cycles import cycles, lower_bound
from .hardware import LEAST_DEPTH, UNROLL
from .tiling import GemmTiling

# Where the DMA engine limits the speed, the lower bound rules out little. This caps the work.
_MOST_ESTIMATES_A_RESULT = 12


def fastest(shape: Triple, l1_bytes: int, costs: GemmCosts, count: int) -> list[GemmTiling]:
    """Up to `count` tilings, the fastest first by the analytic model."""
    bounds = sorted((lower_bound(t, costs), t.tile) for t in tilings(shape, l1_bytes))
    best: list[tuple[float, Triple]] = []
    for bound, tile in bounds[: count * _MOST_ESTIMATES_A_RESULT]:
        if len(best) >= count and bound >= best[count - 1][0]:
            break
        insort(best, (sum(cycles(GemmTiling(shape, tile), costs).values()), tile))
    return [GemmTiling(shape, tile) for _, tile in best[:count]]


def tilings(shape: Triple, l1_bytes: int) -> Iterator[GemmTiling]:
    """Tiles whose rows the cores share evenly, or that have all rows, each in a few depths."""
    words = l1_bytes // (2 * WORD_BYTES)
    for m in sorted({*range(CORES, min(shape[M], words), CORES), shape[M]}):
        for n in range(UNROLL, min(shape[N], words // m) + 1, UNROLL):
            options = (
                GemmTiling(shape, (m, n, k)) for k in _depths(shape[K], (words - m * n) // (m + n))
            )
            yield from (tiling for tiling in options if not tiling.violation(l1_bytes))


def _depths(size: int, deepest: int) -> set[int]:
    """Depths for the fewest tiles along K, and for one more.

    Equal depths leave the last tile the most time to hide the next fetch, and whole lines make a
    fetch cheaper.
    """
    if deepest < LEAST_DEPTH:
        return set()
    fewest = ceil_div(size, deepest)
    even = ceil_div(size, fewest)
    aligned = ceil_div(even, LINE_WORDS) * LINE_WORDS
    depths = {even, aligned, deepest, ceil_div(size, fewest + 1)}
    return {k for k in depths if k <= min(deepest, size)}
