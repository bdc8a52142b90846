"""Multiplies the states of some sequences by a cell's weights.

The weights lie in panels as wide as the register tile. A tile of few rows takes several panels at
once, so that it still has enough sums to hide their latency: a bundle is what a single row takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ....models.kernels.processor import Processor
from ....models.kernels.recurrence import RecurrenceKernel
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..family import Arrays
from ..functions import fma
from ..registers import Index, Pointer
from ..tiling import tile_heights

_ENOUGH_SUMS = 8
"""Two multiply-adds start in each cycle, and take four."""


@dataclass(frozen=True)
class Section:
    """The gates whose weights meet the same state."""

    gates: range
    start: int
    """Its first column among all products."""
    bundles: int


class GatePanels:
    """Where a direction's weights lie, and the products of one sequence."""

    def __init__(self, kernel: RecurrenceKernel, scheme: KernelScheme, processor: Processor):
        cell = kernel.cell
        self.size, self.width = kernel.size, scheme.tile_columns
        self.lanes = processor.lanes_for(self.width)
        self.bundle = self.width * self.taken_by(1)
        waits_for_reset = cell.kind == "gru" and not cell.resets_product
        self.sections: list[Section] = []
        self.columns = 0
        for gates in (range(2), range(2, 3)) if waits_for_reset else (range(cell.gates),):
            bundles = -(-len(gates) * self.size // self.bundle)
            self.sections.append(Section(gates, self.columns, bundles))
            self.columns += bundles * self.bundle

    def taken_by(self, rows: int) -> int:
        """How many panels a tile of so many rows takes at once."""
        return 1 << max(_ENOUGH_SUMS * self.lanes // (rows * self.width), 1).bit_length() - 1

    def start_of(self, gate: int) -> int:
        [section] = (x for x in self.sections if gate in x.gates)
        return section.start + section.gates.index(gate) * self.size


def pack(
    arrays: Arrays, kernel: RecurrenceKernel, scheme: KernelScheme, processor: Processor
) -> Arrays:
    if not kernel.constant_weights:
        return {}
    layout, size, ways = GatePanels(kernel, scheme, processor), kernel.size, kernel.directions
    weights = arrays["weights"].reshape(ways, kernel.cell.gates, size, size)
    padded = np.zeros((ways, layout.columns, size), np.float32)
    for gate in range(kernel.cell.gates):
        padded[:, layout.start_of(gate) :][:, :size] = weights[:, gate]
    return {"panels": padded.reshape(ways, -1, layout.width, size).swapaxes(2, 3).ravel()}


def pack_at_run_time(code: Code, layout: GatePanels, weights: Pointer, panels: Pointer) -> None:
    """The same for one direction. Its last column stands in for the padding."""
    size, width = layout.size, layout.width
    for section in layout.sections:
        last = len(section.gates) * size - 1
        for first in code.range(0, section.bundles * layout.bundle, width):
            panel = panels.at((section.start + first) * size)
            for column in code.range(0, width):
                row = section.gates.start * size + code.least(first + column, last)
                for k in code.range(0, size):
                    panel.at(k * width + column).store(weights.at(row * size + k).load())


def heights_of(kernel: RecurrenceKernel, scheme: KernelScheme) -> list[int]:
    """Sequences that have ended leave the tile, so with lengths any number of rows may be left."""
    is_fixed = isinstance(kernel.batch, int) and "lengths" not in kernel.given
    return tile_heights(kernel.sizes[0] if is_fixed else None, scheme.tile_rows)


def multiply_bundle(
    code: Code,
    layout: GatePanels,
    bundle: Pointer,
    states: list[Pointer],
    targets: list[Pointer],
    unrolled: int,
) -> None:
    """Stores each state's products with a bundle of panels at its target."""
    size, width, lanes = layout.size, layout.width, layout.lanes
    span = layout.taken_by(len(states)) * width
    columns = range(0, span, lanes)
    for first in code.range(0, layout.bundle, span):
        code.free_registers()
        zero, rows = code.constant(0, "f32", lanes), range(len(states))
        sums = {at: code.variable(zero) for at in product(rows, columns)}
        for k in _unrolled_range(code, size, unrolled):
            step = bundle.at(first * size + k * width)
            weights = [step.at(x // width * width * size + x % width).load(lanes) for x in columns]
            for row, state in enumerate(states):
                factor = state.at(k).load().broadcast(lanes)
                for column, vector in zip(columns, weights, strict=True):
                    sums[row, column].set(fma(factor, vector, sums[row, column].get()))
        for (row, column), total in sums.items():
            targets[row].at(first + column).store(total.get())


def _unrolled_range(code: Code, count: int, unrolled: int) -> Iterator[Index]:
    whole = count // unrolled * unrolled
    for first in code.range(0, whole, unrolled):
        yield from (first + step for step in range(unrolled))
    yield from range(whole, count)
