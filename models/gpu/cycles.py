"""The GPU's analytic cost model, from occupancy, coalescing, reuse and register use.

No constant here was fitted: there are no measurements from a real device yet.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log2, prod

from ..elements import width
from ..scheme import ceil_div, spans
from ..signature import Operand, Signature
from ..space import Terms
from .candidates import VECTOR_BYTES
from .hardware import GpuHardware
from .scheme import GpuScheme, shared_bytes, workgroups

LINE_BYTES = 64
# Cycles of a core: for each cache line that a SIMD group's load touches, for each line of shared
# memory, and for a barrier.
_LINE_CYCLES, _SHARED_LINE_CYCLES, _BARRIER_CYCLES = 1.0, 0.5, 20
# Instructions for the address of a load, and for a trip of a loop.
_ADDRESSING, _LOOPING = 2, 3
_BOOKKEEPING_REGISTERS = 16
_LAUNCH_CYCLES = 2000


@dataclass(frozen=True)
class Launch:
    """A dispatch under one scheme, as a GPU core sees it."""

    signature: Signature
    hardware: GpuHardware
    scheme: GpuScheme

    @cached_property
    def step(self) -> tuple[int, ...]:
        """What one thread covers in one trip of its innermost loop."""
        tiles = self.scheme.tile_sizes
        step = [max(x, y, 1) for x, y in zip(tiles.thread, tiles.reduction, strict=True)]
        if self.scheme.pipeline == "subgroup-reduce":
            step[-1] = ceil_div(step[-1], self.scheme.threads)
        return tuple(step)

    @cached_property
    def groups(self) -> int:
        """SIMD groups in all; a partial one costs as much as a full one."""
        each = ceil_div(self.scheme.threads, self.hardware.simd_width)
        return prod(workgroups(self.signature, self.scheme)) * each

    @cached_property
    def trips(self) -> float:
        threads = prod(workgroups(self.signature, self.scheme)) * self.scheme.threads
        return max(1, self.signature.iterations / threads / prod(self.step))

    @cached_property
    def registers(self) -> float:
        """A thread's results, and one step of each input."""
        depth = prod(self.step[loop] for loop in self.signature.reductions)
        held = min(depth, 4) / depth  # The compiler loads a deep step piece by piece.
        words = [
            self._elements(x) * width(x.type) / 4 * (1 if x.output else held)
            for x in self.signature.operands
        ]
        return sum(words) + _BOOKKEEPING_REGISTERS

    @cached_property
    def occupancy(self) -> float:
        """The share of the cores' lanes that the SIMD groups in flight can keep busy."""
        hardware, each = self.hardware, ceil_div(self.scheme.threads, self.hardware.simd_width)
        by_registers = hardware.register_bytes / (
            4 * hardware.simd_width * min(self.registers, hardware.thread_registers)
        )
        shared = shared_bytes(self.signature, self.scheme)
        by_memory = each * (hardware.shared_bytes // shared) if shared else by_registers
        in_flight = min(by_registers, max(by_memory, each), self.groups / hardware.cores)
        # A thread with many independent sums hides as much latency as several threads.
        independent = min(4, prod(self.step[loop] for loop in self.signature.parallel)) ** 0.5
        return min(1, in_flight * independent / hardware.saturating_groups)

    @cached_property
    def loads(self) -> float:
        """Instructions in a trip: a vector along an operand's rows, else one an element."""
        return sum(self._elements(x) / self._run(x) for x in self._inputs)

    @cached_property
    def lines(self) -> float:
        """Cache lines that a SIMD group touches in a trip. Neighbouring threads share them."""
        return sum(self._lines(operand, self._group_tile) for operand in self._inputs)

    def cycles(self) -> Terms:
        hardware, signature = self.hardware, self.signature
        trips = self.groups * self.trips / hardware.cores
        issue = hardware.simd_width / hardware.lanes
        body = 1 if signature.is_contraction else max(1, len(signature.body))
        fused = (
            sum(op.iterations * len(op.body) for op in signature.after)
            / hardware.lanes
            / hardware.cores
        )
        spilled = max(0, self.registers - hardware.thread_registers)
        terms = {
            "arithmetic": trips * issue * prod(self.step) * body + fused,
            "addressing": trips * issue * (self.loads * _ADDRESSING + _LOOPING),
            "loads": trips * self._load_cycles()
            + self.groups / hardware.cores * self._store_cycles(),
            "spills": trips * 2 * spilled * hardware.simd_width * 4 / LINE_BYTES * _LINE_CYCLES,
        }
        busy = sum(terms.values())
        terms["idle lanes"] = busy * (1 / self.occupancy - 1)
        terms["memory"] = self._memory_bytes() / hardware.memory_bytes_a_second * hardware.hertz
        return terms | {"launch": _LAUNCH_CYCLES}

    def _load_cycles(self) -> float:
        if self.scheme.pipeline != "promote":
            return self.lines * _LINE_CYCLES
        # The workgroup loads each tile once, between two barriers.
        each = ceil_div(self.scheme.threads, self.hardware.simd_width)
        staging = shared_bytes(self.signature, self.scheme) / LINE_BYTES / each
        return (
            staging * (_LINE_CYCLES + _SHARED_LINE_CYCLES)
            + self.lines * _SHARED_LINE_CYCLES
            + 2 * _BARRIER_CYCLES / each
        )

    def _store_cycles(self) -> float:
        reduces = self.scheme.pipeline == "subgroup-reduce"
        shuffles = (log2(self.hardware.simd_width) + _BARRIER_CYCLES) * reduces
        return self._lines(self.signature.result, self._group_tile) * _LINE_CYCLES + shuffles

    def _memory_bytes(self) -> float:
        """An input that does not stay in the cache is read again by each workgroup that uses it."""
        counts = dict(
            zip(self.signature.parallel, workgroups(self.signature, self.scheme), strict=True)
        )
        large = [x for x in self._inputs if x.bytes > self.hardware.cache_bytes]
        again = [
            x.bytes * (prod(n for loop, n in counts.items() if loop not in x.loops) - 1)
            for x in large
        ]
        return self.signature.memory_bytes + sum(again)

    @cached_property
    def _inputs(self) -> list[Operand]:
        return [x for x in self.signature.inputs if x.in_memory and x.loops]

    @cached_property
    def _group_tile(self) -> tuple[int, ...]:
        """What one SIMD group covers in a trip. Its threads fill x first."""
        tile, left = list(self.step), self.hardware.simd_width
        axes = (
            [-1] if self.scheme.pipeline == "subgroup-reduce" else reversed(self.signature.parallel)
        )
        for loop, count in zip(axes, self.scheme.workgroup_size, strict=False):
            tile[loop] *= min(count, left)
            left = max(1, left // count)
        return spans(tuple(tile), self.signature.sizes)

    def _elements(self, operand: Operand) -> int:
        return prod(self.step[loop] for loop in operand.loops)

    def _run(self, operand: Operand) -> int:
        along = [self.step[loop] for loop, stride in operand.strides.items() if stride == 1]
        return min(max(along, default=1), VECTOR_BYTES // width(operand.type))

    def _lines(self, operand: Operand, tile: tuple[int, ...]) -> float:
        run = max(
            (tile[loop] for loop, stride in operand.strides.items() if stride == 1), default=1
        )
        return (
            prod(tile[loop] for loop in operand.loops)
            / run
            * ceil_div(run * width(operand.type), LINE_BYTES)
        )
