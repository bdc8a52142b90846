"""The tilings worth a look for one shape. All of them fit, and none has a hazard."""

from collections.abc import Iterator
from itertools import islice, product

from ..scheme import ceil_div, divisors
from .hardware import CORES, MOST_INTERLEAVED
from .tiling import MEASURED_ORDER, K, M, N, Tiling, Triple

# xDSL cannot lower a reduction of one step.
LEAST_DEPTH = 2
_LARGEST_TILE = 4096
_MOST_CUTS = 6
_EXACT_DEPTHS, _PADDED_DEPTHS = 4, 2


def tilings(
    shape: Triple, l1_bytes: int, order: tuple[int, ...] = MEASURED_ORDER
) -> Iterator[Tiling]:
    """The deepest tilings that fit, for each tile of the output. Shallower ones add overhead."""
    exact = [k for k in reversed(divisors(shape[K], _LARGEST_TILE)) if k >= LEAST_DEPTH]
    cuts = {max(ceil_div(shape[K], count), LEAST_DEPTH) for count in range(1, 33)}
    padded = sorted((cuts | {2, 4, 8, 12, 20, 28, 40, 60, 100, 200}) - set(exact), reverse=True)
    padded = [k for k in padded if k <= max(shape[K], LEAST_DEPTH)]
    for m, n, dual in product(_sides(shape[M]), _sides(shape[N]), (True, False)):
        for depths, most in ((exact, _EXACT_DEPTHS), (padded, _PADDED_DEPTHS)):
            # The tiles alone rule out most depths, at no cost.
            options = (
                Tiling(shape, (m, n, k), order, dual) for k in depths if 8 * k * (m + n) < l1_bytes
            )
            safe = (t for t in options if not t.hazard and (t.loops or not dual))
            fitting = (t for t in safe if t.l1_bytes < l1_bytes)
            yield from islice(fitting, most)


def smallest(shape: Triple) -> Tiling:
    return Tiling(shape, (1, 1, LEAST_DEPTH), dual_buffer=False)


def shares_evenly(tiling: Tiling) -> bool:
    return tiling.tile[tiling.split_loop] % CORES == 0


def _sides(size: int) -> list[int]:
    """Tile sizes for M or N: divisors, and multiples of the core count, which may pad."""
    shares = {
        *range(1, MOST_INTERLEAVED + 1),
        *(ceil_div(size, CORES * n) for n in range(1, _MOST_CUTS)),
    }
    even = {CORES * share for share in shares if CORES * (share - 1) < size}
    exact = {
        d for d in divisors(size, _LARGEST_TILE) if d % CORES == 0 or d < 4 * CORES or d == size
    }
    return sorted(even | exact)
