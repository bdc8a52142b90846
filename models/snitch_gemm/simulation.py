"""An event simulation of the kernel: the DMA core, the DMA engine, and each compute core."""

from collections.abc import Iterable
from typing import NamedTuple

from ..snitch.hardware import CORES
from ..snitch.simulation import BusySpan
from ..snitch.tiling import M
from .costs import GemmCosts, core_cycles, engine_cycles, issue_cycles
from .schedule import PipelineStep, distinct_steps
from .tiling import GemmTiling


class _Timed(NamedTuple):
    spans: list[BusySpan]
    end: float


def simulated_cycles(tiling: GemmTiling, costs: GemmCosts) -> int:
    """Nothing is under way at a barrier, so steps that are alike are simulated once."""
    return round(sum(count * _run(step, 0, costs).end for step, count in distinct_steps(tiling)))


def timeline(steps: Iterable[PipelineStep], costs: GemmCosts) -> list[BusySpan]:
    """When the DMA engine and each core are busy."""
    spans, now = list[BusySpan](), 0.0
    for step in steps:
        more, now = _run(step, now, costs)
        spans += more
    return spans


def _run(step: PipelineStep, barrier: float, costs: GemmCosts) -> _Timed:
    """Simulates one step, from the barrier before it to the one after it."""
    start = barrier + costs.step
    spans = _move(step, start, costs)
    if step.product:
        lines = sum(transfer.lines for transfer in step.transfers)
        for core in range(min(CORES, step.product.sizes[M])):
            rows = len(range(core, step.product.sizes[M], CORES))
            cycles = sum(core_cycles(step.product, rows, lines, costs).values())
            spans.append(BusySpan(f"core {core}", "compute", start, cycles))
    return _Timed(spans, max((span.start + span.cycles for span in spans), default=start))


def _move(step: PipelineStep, start: float, costs: GemmCosts) -> list[BusySpan]:
    """The DMA core starts a transfer while the engine works on the one before it."""
    spans, core, engine = list[BusySpan](), start, start
    for transfer in step.transfers:
        core += issue_cycles()
        activity = "store C" if transfer is step.store else f"fetch {transfer.source}"
        cycles = engine_cycles(transfer.row_count, transfer.lines, costs)
        spans.append(BusySpan("DMA", activity, max(core, engine), cycles))
        engine = spans[-1].start + spans[-1].cycles
        if transfer is step.store:
            core = engine
    return spans
