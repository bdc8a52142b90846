"""What each step of a dispatch costs. The estimate and the simulation share this."""

from functools import cache
from importlib.resources import files
from math import gcd
from typing import NamedTuple, Self

from ..regression import Regression
from ..scheme import divisors
from ..values import Record
from .hardware import BANKS, FMA_LATENCY, MOST_INTERLEAVED
from .tiling import M, N, Tiling
from .transfers import DmaTransfer


class Costs(Record):
    """The fitted constants, in cycles unless said otherwise."""

    dispatch: float
    tiled: float
    """Once in a dispatch with loops, probably for its longer code's instruction misses."""
    output: float
    """Adding the bias to one result."""
    column: float
    """The same work's share for each column, however many rows there are."""
    issue: float
    """The DMA core's work to start a transfer."""
    latency: float
    """From a transfer's last word to the end of a wait for it."""
    row: float
    line: float
    """For each 64-byte line that a row touches."""
    ragged: float
    """Working out how much of a tile lies within an input that is padded."""
    tile: float
    """Two barriers, a fence, and configuring the streams."""
    looping: float
    """Entering a kernel that loops over groups of sums."""
    group: float
    accumulator: float
    """Loading and storing one sum."""
    row_loop: float
    """The least that an output takes where a kernel loops, because the address arithmetic of all
    cores queues on one multiplier."""
    column_loop: float
    both_loops: float
    queue_overlap: float
    """The share of the shorter of that queueing and the arithmetic that is not hidden."""
    conflict_8: float
    """Extra arithmetic time, as a share, where rows of this many words start in the same banks."""
    conflict_16: float
    conflict_32: float
    contention: float
    """The share of their overlap that the cores lose to the DMA engine's use of the banks."""


class SnitchFit(Record):
    """`python -m benchmarks.snitch --fit` writes it."""

    credit: str
    costs: Costs
    correction: Regression | None = None


@cache
def fitted() -> SnitchFit:
    return SnitchFit.model_validate_json(
        files(__package__ or "").joinpath("constants.json").read_bytes()
    )


class Kernel(NamedTuple):
    """One core's microkernel: for each group of sums, a hardware loop over their multiply-adds."""

    rows: int
    groups: int
    interleaved: int
    steps: int

    @classmethod
    def expected(cls, rows: int, columns: int, depth: int) -> Self:
        interleaved = divisors(columns, MOST_INTERLEAVED)[-1]
        return cls(rows, rows * columns // interleaved, interleaved, depth)


def entry_cycles(tiling: Tiling, costs: Costs) -> float:
    return costs.dispatch + costs.tiled * bool(tiling.loops)


def bias_cycles(tiling: Tiling, costs: Costs) -> float:
    return tiling.shape[N] * (costs.column + costs.output * tiling.shape[M])


def kernel_cycles(kernel: Kernel, costs: Costs) -> float:
    conflicts = {8: costs.conflict_8, 16: costs.conflict_16, BANKS: costs.conflict_32}
    slowdown = 1 + conflicts.get(gcd(kernel.steps, BANKS), 0)
    products = max(kernel.interleaved * slowdown, FMA_LATENCY) * kernel.steps
    arithmetic = kernel.groups * (products + costs.group + costs.accumulator * kernel.interleaved)
    loops = (kernel.rows > 1, kernel.groups > kernel.rows)
    least = {
        (True, False): costs.row_loop,
        (False, True): costs.column_loop,
        (True, True): costs.both_loops,
    }
    queueing = kernel.groups * kernel.interleaved * least.get(loops, 0)
    overlap = costs.queue_overlap * min(arithmetic, queueing)
    return costs.looping * any(loops) + max(arithmetic, queueing) + overlap


def transfer_cycles(transfer: DmaTransfer, costs: Costs) -> float:
    """How long the engine is busy."""
    return costs.row * transfer.row_count + costs.line * transfer.lines
