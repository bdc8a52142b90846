"""An event simulation of a schedule: the DMA core, the DMA engine, and the compute cores."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .costs import Costs, Kernel, bias_cycles, entry_cycles, kernel_cycles, transfer_cycles
from .schedule import ZEROS, AddBias, Clip, Command, Compute, Wait
from .tiling import Tiling
from .transfers import DmaTransfer


class BusySpan(NamedTuple):
    unit: str
    activity: str
    start: float
    cycles: float


class Cluster:
    """Times a schedule. `now` is the DMA core's clock, which the others join at each barrier."""

    def __init__(self, tiling: Tiling, kernels: Sequence[Kernel], costs: Costs) -> None:
        """`kernels` has what each busy core runs of one tile."""
        self._tiling, self._costs = tiling, costs
        self._cores = [kernel_cycles(kernel, costs) for kernel in kernels]
        self._arrivals = [0.0]
        self.now = entry_cycles(tiling, costs)
        self.spans: list[BusySpan] = []

    def run(self, commands: Iterable[Command]) -> int:
        """The cycles from the dispatch's entry to its exit."""
        for command in commands:
            match command:
                case DmaTransfer():
                    self._start(command)
                case Wait(pending):
                    self.now = max(self.now, self._arrivals[-1 - pending] + self._costs.latency)
                case Clip():
                    self.now += self._costs.ragged
                case Compute():
                    self._compute()
                case AddBias():
                    self._occupy_cores("bias", bias_cycles(self._tiling, self._costs))
        return round(self.now)

    def _start(self, transfer: DmaTransfer) -> None:
        clears = transfer.source == ZEROS
        self.now += self._costs.issue
        start, cycles = max(self.now, self._arrivals[-1]), transfer_cycles(transfer, self._costs)
        self._arrivals.append(start + cycles)
        self.spans.append(
            BusySpan("DMA", "clear" if clears else f"copy {transfer.source}", start, cycles)
        )

    def _compute(self) -> None:
        self.now += self._costs.tile / 2
        moving = max(self._arrivals[-1] - self.now, 0)
        ends = [core + self._costs.contention * min(core, moving) for core in self._cores]
        self._occupy_cores("compute", max(ends))
        self.now += self._costs.tile / 2

    def _occupy_cores(self, activity: str, cycles: float) -> None:
        self.spans.append(BusySpan("cores", activity, self.now, cycles))
        self.now += cycles
