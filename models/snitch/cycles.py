"""Snitch's analytic cost model: the schedule's time in closed form."""

from ..space import Terms
from .costs import Costs, Kernel, kernel_cycles, transfer_cycles
from .hardware import LINE_WORDS
from .schedule import fetch
from .tiling import INPUT_LOOPS, Input, K, M, N, Tiling


def cycles(tiling: Tiling, costs: Costs) -> Terms:
    tiles = tiling.runs(len(tiling.loops))
    kernel = kernel_cycles(Kernel.expected(*tiling.shares()[0], tiling.tile[K]), costs)
    useful = 1.0
    for loop in (M, N, K):
        useful *= tiling.shape[loop] / tiling.padded(loop)
    terms = _around_the_loops(tiling, costs)
    terms["compute"] += tiles * kernel * useful
    terms["padding"] += tiles * kernel * (1 - useful)
    terms["synchronisation"] += tiles * costs.tile

    pipelined: list[Input] = [name for name in INPUT_LOOPS if tiling.copies(name) == 2]
    for name in INPUT_LOOPS:
        fetches = tiling.runs(tiling.depth(name))
        terms["synchronisation"] += fetches * costs.issue
        terms["padding"] += fetches * _padding(tiling, name, costs)
        if name not in pipelined:
            terms["DMA"] += fetches * (_fetching(tiling, name, costs) + costs.latency)
    if pipelined:
        # The pipeline fills anew on every trip of the loops around it. After that, a fetch shows
        # only as far as it outlasts the tile that is computed meanwhile.
        fills = tiling.runs(len(tiling.loops) - 1)
        moving = sum(_fetching(tiling, name, costs) for name in pipelined)
        busy = kernel + costs.tile + costs.issue * len(pipelined) * (not tiling.pads(K))
        lost = costs.contention * min(moving, kernel)
        terms["DMA"] += fills * (moving + costs.latency) + (tiles - fills) * max(
            moving - busy, lost
        )
    return terms


def _around_the_loops(tiling: Tiling, costs: Costs) -> Terms:
    """Clearing the sums, adding the bias, and sending the result out."""
    outputs = tiling.shape[M] * tiling.shape[N]
    clearing = costs.clear_line * tiling.padded(M) * tiling.padded(N) / LINE_WORDS
    moving = costs.line * (outputs + tiling.shape[N]) / LINE_WORDS
    unpadding = costs.issue + costs.line * outputs / LINE_WORDS
    return {
        "compute": costs.output * outputs,
        "DMA": clearing + moving + 3 * costs.latency,
        "synchronisation": costs.dispatch + 3 * costs.issue,
        "padding": unpadding * tiling.pads(M, N),
    }


def _fetching(tiling: Tiling, name: Input, costs: Costs) -> float:
    """Of the mean tile: the last ones along each loop may be shorter."""
    rows, last_k = INPUT_LOOPS[name][0], {K: tiling.trips[K] - 1}
    full, last = (transfer_cycles(fetch(tiling, name, at), costs) for at in ({}, last_k))
    filled = tiling.shape[rows] / tiling.trips[rows] / min(tiling.tile[rows], tiling.shape[rows])
    return filled * (full + (last - full) / tiling.trips[K])


def _padding(tiling: Tiling, name: Input, costs: Costs) -> float:
    lines = tiling.tile[INPUT_LOOPS[name][0]] * tiling.tile[K] / LINE_WORDS
    clearing = costs.issue + costs.clear_line * lines + costs.latency
    return costs.ragged * tiling.pads(*INPUT_LOOPS[name]) + clearing * tiling.pads(K)
