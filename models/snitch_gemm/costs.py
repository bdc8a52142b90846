"""What the parts of one step cost. The estimate and the simulation share this."""

from functools import cache
from importlib.resources import files

from ..regression import Regression
from ..snitch import costs as cluster
from ..snitch.hardware import BANKS, CORES
from ..space import Terms
from ..values import Record
from .hardware import UNROLL
from .schedule import Product


class GemmCosts(Record):
    """In cycles."""

    step: float
    """Every core's work in each step: finding its tiles, setting up streams, and the barrier."""
    reload: float
    """Loading eight sums from C, and the software loop around that."""
    line: float
    """The DMA engine's time for a 64-byte line of main memory."""
    conflict: float
    """What a multiply-add loses, on average, when two streams want the same bank."""
    contention: float
    """What the cores lose for each line that the DMA engine moves in L1 meanwhile."""
    crowded_conflict: float
    """`conflict`, where all rows of B start in one bank. All cores then read the same eight banks
    in every cycle, so that any other access to those banks makes a core wait."""
    crowded_contention: float
    """`contention` in that case."""


class GemmFit(Record):
    """`python -m benchmarks.snitch_gemm --fit` writes it."""

    credit: str
    costs: GemmCosts
    correction: Regression | None = None


@cache
def fitted() -> GemmFit:
    return GemmFit.model_validate_json(
        files(__package__ or "").joinpath("constants.json").read_bytes()
    )


def core_cycles(product: Product, rows: int, lines: float, costs: GemmCosts) -> Terms:
    """The time of a core that has `rows` of a tile, while the DMA engine moves `lines`."""
    m, n, k = product.sizes
    # The FPU starts one multiply-add a cycle: eight independent sums hide its latency.
    arithmetic = rows * n * k
    reloading = costs.reload * rows * n / UNROLL * product.accumulates
    # Cores that have run out of rows leave the banks to the others.
    busy = min(m / (CORES * rows), 1)
    lines = min(lines, arithmetic)
    stalls = busy * (costs.conflict * arithmetic + costs.contention * lines)
    if n % BANKS == 0:
        # The banks set the pace, and other cores use them while one reloads its sums.
        crowded = busy * (costs.crowded_conflict * arithmetic + costs.crowded_contention * lines)
        stalls = max(stalls, crowded - reloading)
    return {"compute": arithmetic, "reloading C": reloading, "bank conflicts": stalls}


def issue_cycles() -> float:
    """The DMA core's work to start a transfer, as fitted for `snitch` on the same engine."""
    return cluster.fitted().costs.issue


def engine_cycles(rows: int, lines: float, costs: GemmCosts) -> float:
    """How long the DMA engine is busy with this many rows and lines."""
    return cluster.fitted().costs.row * rows + costs.line * lines
