"""Runs a cell over whole sequences. Directions and blocks of sequences never wait for each other.

for each direction, and each block of sequences:
    for each step, up to the block's longest sequence:
        list the sequences that have not ended
        multiply their hidden states by the weights
        for each of them, compute the gates and the new states

Every other step goes through the weights backwards, and so begins with those still in the cache.
"""

from collections.abc import Iterator

from ....models.kernels.cell import CellActivation
from ....models.kernels.processor import Processor
from ....models.kernels.recurrence import RecurrenceKernel
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits
from ..copies import first_true
from ..fused import vectors
from ..registers import Index, Pointer, Register
from ..sharing import share_of
from .gates import Gates
from .products import GatePanels, Section, heights_of, multiply_bundle, pack_at_run_time

_GATE_VECTORS = 2
"""An activation is a long chain of instructions, so those of several vectors take turns."""


def generate(
    code: Code, kernel: RecurrenceKernel, scheme: KernelScheme, processor: Processor
) -> None:
    layout, rows = GatePanels(kernel, scheme, processor), scheme.block_rows
    blocks = ceil_div(code.extent(kernel.batch), rows)
    for unit in share_of(code, kernel.directions * blocks):
        direction, block = digits(unit, [kernel.directions, blocks])
        sequences = _Sequences(code, kernel, scheme, layout, direction, block * rows)
        for step in code.range(0, sequences.begin()):
            sequences.advance(step)
        sequences.finish()


class _Sequences:
    """A block of them, in one direction. A row counts from the block's first."""

    def __init__(
        self,
        code: Code,
        kernel: RecurrenceKernel,
        scheme: KernelScheme,
        layout: GatePanels,
        direction: Index,
        first: Index,
    ) -> None:
        self._code, self._kernel, self._scheme, self._layout = code, kernel, scheme, layout
        self._direction, self._first, self._size = direction, first, kernel.size
        self._steps, self._batch = code.extent(kernel.steps), code.extent(kernel.batch)
        self._rows = code.least(self._batch - first, scheme.block_rows)
        self._states = [code.scratch(scheme.block_rows * kernel.size, "f32") for _ in range(2)]
        self._products = code.scratch(scheme.block_rows * layout.columns, "f32")
        self._unfinished = code.scratch(scheme.block_rows, "i64")
        weights = layout.columns * kernel.size
        if kernel.constant_weights:
            self._panels = code.input("panels", "f32").at(direction * weights)
        else:
            self._panels = code.scratch(weights, "f32")
            given = code.input("weights", "f32").at(direction * kernel.cell.gates * kernel.size**2)
            pack_at_run_time(code, layout, given, self._panels)

    def begin(self) -> Index:
        """Sets the first states and zeroes the results past each end. Gives the longest length."""
        code, longest = self._code, self._code.variable(self._code.index(0))
        for row in code.range(0, self._rows):
            length = self._length(row)
            longest.set(code.index(code.most(longest.get(), length)))
            for name, state in zip(self._kernel.cell.states, self._states, strict=False):
                self._copy(state.at(row * self._size), self._optional(name, self._place(row)))
            for time in code.range(length, self._steps) if length is not self._steps else ():
                self._copy(self._result(time, row), None)
        return longest.get()

    def advance(self, step: Index) -> None:
        count, (first, *later) = self._list_unfinished(step), self._layout.sections
        self._multiply(first, self._states[0], step, count)
        for section in later:
            for gates, _ in self._gates(step, count):
                gates.reset()
            self._multiply(section, self._states[1], step, count)
        for gates, result in self._gates(step, count):
            result.store(gates.advance())

    def finish(self) -> None:
        code = self._code
        for row in code.range(0, self._rows):
            for has_run in code.either(code.index(self._length(row)).compare(">", 0)):
                for number, state in enumerate(self._states[: len(self._kernel.cell.states)], 1):
                    last = code.output(f"result{number}", "f32").at(self._place(row))
                    self._copy(last, state.at(row * self._size) if has_run else None)

    def _list_unfinished(self, step: Index) -> Index:
        if "lengths" not in self._kernel.given:
            return self._rows
        code, count = self._code, self._code.variable(self._code.index(0))
        for row in code.range(0, self._rows):
            self._unfinished.at(count.get()).store(code.index(row))
            goes_on = code.index(step).compare("<", self._length(row))
            count.set(count.get() + goes_on.apply("arith.extui", to="i64"))
        return count.get()

    def _listed(self, place: Index) -> Index:
        return self._unfinished.at(place).load() if "lengths" in self._kernel.given else place

    def _multiply(self, section: Section, states: Pointer, step: Index, count: Index) -> None:
        """A tile with more rows than are left repeats the last."""
        code, layout, scheme = self._code, self._layout, self._scheme
        is_odd = code.index(step % 2).compare("==", 1)
        for turn in code.range(0, section.bundles):
            bundle = is_odd.select(code.index(section.bundles - 1 - turn), turn)
            column = section.start + bundle * layout.bundle
            for first in code.range(0, count, scheme.tile_rows):
                for height in self._heights(count - first):
                    rows = [self._listed(code.least(first + i, count - 1)) for i in range(height)]
                    multiply_bundle(
                        code,
                        layout,
                        self._panels.at(column * self._size),
                        [states.at(row * self._size) for row in rows],
                        [self._products.at(row * layout.columns + column) for row in rows],
                        scheme.unrolled,
                    )

    def _heights(self, left: Index) -> Iterator[int]:
        """Code for each height of tile, of which the lowest that holds so many rows runs."""
        heights = heights_of(self._kernel, self._scheme)
        fits = [left <= x if isinstance(left, int) else left.compare("<=", x) for x in heights[:-1]]
        return (heights[i] for i in first_true(self._code, [*fits, True]))

    def _gates(self, step: Index, count: Index) -> Iterator[tuple[Gates, Pointer]]:
        """A loop over the vectors of the unfinished sequences, with each one's result."""
        code, cell, size, layout = self._code, self._kernel.cell, self._size, self._layout
        for place in code.range(0, count):
            row = self._listed(place)
            time = self._time(step, row)
            line = (time * self._batch + self._first + row) * len(cell.directions) + self._direction
            projected = code.input("projected", "f32").at(line * cell.gates * size)
            products, result = self._products.at(row * layout.columns), self._result(time, row)
            for activations in self._activations():
                for at, lanes in vectors(code, size, _GATE_VECTORS * layout.lanes):
                    gates = Gates(
                        cell,
                        activations,
                        size,
                        lanes,
                        projected.at(at),
                        [products.at(layout.start_of(gate) + at) for gate in range(cell.gates)],
                        self._states[0].at(row * size + at),
                        self._states[1].at(row * size + at),
                        self._optional("peepholes", self._direction * 3 * size + at),
                        self._optional("bias", self._direction * size + at),
                    )
                    yield gates, result.at(at)

    def _activations(self) -> Iterator[tuple[CellActivation, ...]]:
        """Code for each direction, where they differ."""
        first, last = (self._kernel.cell.directions[i].activations for i in (0, -1))
        for is_first in self._code.either(None if first == last else self._is_first_direction()):
            yield first if is_first else last

    def _time(self, step: Index, row: Index) -> Index:
        code, directions = self._code, self._kernel.cell.directions
        first, *others = (self._length(row) - 1 - step if x.backward else step for x in directions)
        return self._is_first_direction().select(code.index(first), others[0]) if others else first

    def _is_first_direction(self) -> Register:
        return self._code.index(self._direction).compare("==", 0)

    def _length(self, row: Index) -> Index:
        if "lengths" not in self._kernel.given:
            return self._steps
        code = self._code
        given = code.input("lengths", "i32").at(self._first + row).load()
        return code.least(code.most(given.apply("arith.extsi", to="i64"), 0), self._steps)

    def _place(self, row: Index) -> Index:
        """Of a sequence's state among those of the whole batch."""
        return (self._direction * self._batch + self._first + row) * self._size

    def _result(self, time: Index, row: Index) -> Pointer:
        states = self._kernel.directions * self._batch * self._size
        return self._code.output("result0", "f32").at(time * states + self._place(row))

    def _optional(self, name: str, offset: Index) -> Pointer | None:
        return self._code.input(name, "f32").at(offset) if name in self._kernel.given else None

    def _copy(self, target: Pointer, source: Pointer | None) -> None:
        """A state, or zeros."""
        for at, lanes in vectors(self._code, self._size, self._layout.lanes):
            zeros = self._code.constant(0, "f32", lanes)
            target.at(at).store(source.at(at).load(lanes) if source else zeros)
