"""The analytic cost model: a step takes as long as the slower of the cores and the DMA engine."""

from collections import Counter
from typing import NamedTuple

from ..scheme import ceil_div
from ..snitch.hardware import CORES
from ..snitch.tiling import K, M, N
from ..space import Terms
from ..values import memoized
from .costs import GemmCosts, core_cycles, engine_cycles, issue_cycles
from .hardware import UNROLL
from .schedule import Product, distinct_steps
from .tiling import GemmTiling

_CAUSES: tuple[str, ...] = ("compute", "idle cores", "reloading C", "bank conflicts", "DMA")


class _StepLoad(NamedTuple):
    """What the time of a step depends on: the cores' product, and the DMA engine's work."""

    product: Product | None
    transfers: int
    rows: int
    lines: float


def cycles(tiling: GemmTiling, costs: GemmCosts) -> Terms:
    """The cycles by cause. `DMA` is only the part that the arithmetic does not hide."""
    terms = dict.fromkeys(_CAUSES, 0.0)
    for load, count in _loads(tiling).items():
        computing = Terms()
        if load.product:
            rows = ceil_div(load.product.sizes[M], CORES)
            computing = core_cycles(load.product, rows, load.lines, costs)
        moving = load.transfers * issue_cycles() + engine_cycles(load.rows, load.lines, costs)
        for cause, time in computing.items():
            terms[cause] += count * time
        terms["DMA"] += count * max(moving - sum(computing.values()), 0)
    useful = tiling.shape[M] * tiling.shape[N] * tiling.shape[K] / CORES
    terms["compute"], terms["idle cores"] = useful, terms["compute"] - useful
    return terms | {"synchronisation": (tiling.tile_count + 2) * costs.step}


def lower_bound(tiling: GemmTiling, costs: GemmCosts) -> float:
    """Cycles that `cycles` never goes below. It is quick, so that most tiles need no more."""
    outputs = tiling.rows_a_core * tiling.shape[N]
    reloading = costs.reload * outputs / UNROLL * (tiling.trips[K] - 1)
    useful = tiling.shape[M] * tiling.shape[N] * tiling.shape[K] / CORES
    stalls = reloading + costs.conflict * useful
    stalls += tiling.crowded_share * max(costs.crowded_conflict * useful - stalls, 0)
    return outputs * tiling.shape[K] + stalls + (tiling.tile_count + 2) * costs.step


@memoized(1024)
def _loads(tiling: GemmTiling) -> Counter[_StepLoad]:
    """How many steps there are of each load."""
    loads = Counter[_StepLoad]()
    for step, count in distinct_steps(tiling):
        rows, lines = sum(x.row_count for x in step.transfers), sum(x.lines for x in step.transfers)
        loads[_StepLoad(step.product, len(step.transfers), rows, lines)] += count
    return loads
