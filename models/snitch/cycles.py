"""Snitch's analytic cost model: the schedule's time in closed form."""

from typing import NamedTuple

from ..space import Terms
from .costs import Costs, Kernel, bias_cycles, entry_cycles, kernel_cycles, transfer_cycles
from .hardware import LINE_WORDS
from .schedule import fetch
from .tiling import INPUT_LOOPS, Input, K, M, N, Tiling


class _Load(NamedTuple):
    """The cycles that bring in one tile of an input."""

    preparing: float
    """The DMA core's work on padding."""
    clearing: float
    fetching: float


def cycles(tiling: Tiling, costs: Costs) -> Terms:
    tiles = tiling.runs(len(tiling.loops))
    # The last core's share is smaller, but slower where its columns do not interleave.
    kernels = (Kernel.expected(*share, tiling.tile[K]) for share in set(tiling.shares()))
    kernel = max(kernel_cycles(each, costs) for each in kernels)
    useful = 1.0
    for loop in (M, N, K):
        useful *= tiling.shape[loop] / tiling.padded(loop)
    terms = _around_the_loops(tiling, costs)
    terms["compute"] += tiles * kernel * useful
    terms["padding"] += tiles * kernel * (1 - useful)
    terms["synchronisation"] += tiles * costs.tile

    pipelined: list[_Load] = []
    for name in INPUT_LOOPS:
        load, fetches = _load(tiling, name, costs), tiling.runs(tiling.depth(name))
        terms["synchronisation"] += fetches * costs.issue
        terms["padding"] += fetches * load.preparing
        if tiling.copies(name) == 2:
            pipelined.append(load)
        else:
            terms["DMA"] += fetches * (load.fetching + costs.latency)
            terms["padding"] += fetches * load.clearing
    if pipelined:
        # The pipeline fills anew on every trip of the loops around it. A transfer shows only as
        # far as it outlasts starting the next, and after the first, the tile computed meanwhile.
        fills = tiling.runs(len(tiling.loops) - 1)
        preparing, clearing, fetching = map(sum, zip(*pipelined, strict=True))
        moving = clearing + fetching
        starting = costs.issue * len(pipelined) + preparing
        first = max(moving + costs.latency - starting, 0)
        lost = costs.contention * min(moving, kernel)
        later = max(moving - starting - kernel - costs.tile, lost)
        shown = fills * first + (tiles - fills) * later
        terms["DMA"] += shown * fetching / moving
        terms["padding"] += shown * clearing / moving
    return terms


def _around_the_loops(tiling: Tiling, costs: Costs) -> Terms:
    """The cycles outside the loops: clearing the sums, adding the bias, and storing the result."""
    outputs = tiling.shape[M] * tiling.shape[N]
    words = tiling.padded(M) * tiling.padded(N) + tiling.shape[N] + outputs
    unpadding = costs.issue + costs.line * outputs / LINE_WORDS
    return {
        "compute": bias_cycles(tiling, costs),
        "DMA": costs.line * words / LINE_WORDS + 3 * costs.latency,
        "synchronisation": entry_cycles(tiling, costs) + 3 * costs.issue,
        "padding": unpadding * tiling.pads(M, N),
    }


def _load(tiling: Tiling, name: Input, costs: Costs) -> _Load:
    rows, zeroed = INPUT_LOOPS[name][0], tiling.pads(K)
    return _Load(
        preparing=costs.ragged * tiling.pads(rows, K) + costs.issue * zeroed,
        clearing=costs.line * tiling.tile[rows] * tiling.tile[K] / LINE_WORDS * zeroed,
        fetching=_fetching(tiling, name, costs),
    )


def _fetching(tiling: Tiling, name: Input, costs: Costs) -> float:
    """The mean time to fetch a tile of an input. The last along each loop may be shorter."""
    rows, last_k = INPUT_LOOPS[name][0], {K: tiling.trips[K] - 1}
    full, last = (transfer_cycles(fetch(tiling, name, at), costs) for at in ({}, last_k))
    filled = tiling.shape[rows] / tiling.trips[rows] / min(tiling.tile[rows], tiling.shape[rows])
    return filled * (full + (last - full) / tiling.trips[K])
