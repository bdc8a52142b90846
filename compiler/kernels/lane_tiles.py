"""NEON's register tiles. They load a vector of inputs at once, and multiply by each of its lanes.

x86 broadcasts an input as it loads it. On NEON that takes a turn of a vector pipe, or a load of
its own for each input, but a product can take one operand from any lane for free.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

from ...models.elements import width
from ...models.kernels.processor import Processor
from ...models.scheme import ceil_div
from .code import Code
from .multipliers import Multiplier, WordMultiplier
from .register_tile import Prefetch, RegisterTile
from .registers import Cursor, Index, Pointer, Register, Variable

LANES = 4
"""Of 32 bits, so a vector of a row's inputs lasts for so many steps."""


def tile_for(
    code: Code, processor: Processor, multiplier: Multiplier, rows: int, columns: int
) -> RegisterTile:
    """The kind of tile that suits the processor's instructions."""
    kind = RegisterTile
    if processor.multiplies_by_lane and not isinstance(multiplier, WordMultiplier):
        kind = MatrixTile if multiplier.multiplies_matrices else LaneTile
    return kind(code, multiplier, rows, columns, processor.lanes_for(columns))


class LaneTile(RegisterTile):
    """Takes four steps at a time from rows whose inputs lie side by side."""

    def multiply(
        self,
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Index,
        *,
        stride: Index | list[Index] = 1,
        panel_stride: int = 0,
        unrolled: int = 1,
        prefetches: Sequence[Prefetch] = (),
    ) -> None:
        each, apart = self._multiplier.depth, panel_stride or self._columns
        if any(x != 1 for x in (stride if isinstance(stride, list) else [stride])):
            super().multiply(rows, panel, depth, stride=stride, panel_stride=apart)
            return
        a_turn = ceil_div(unrolled, LANES) * LANES
        turns, whole = (depth // (steps * each) * steps for steps in (a_turn, LANES))

        code, step_bytes, weights = self._code, each * width(rows[0].element), Cursor(panel)
        ahead = [(x, Cursor(x.start.to("i8"))) for x in prefetches]

        def take(offset: Index, step: int) -> None:
            """With one offset for all rows, a load needs no addition of its own."""
            offset += step * step_bytes
            offset = offset.opaque() if isinstance(offset, Register) else offset
            inputs = [row.to("i8").at(offset).to(row.element) for row in rows]
            self._take(inputs, LANES, weights.get().at(step * apart), apart)
            self._code.settle(chain(*self._sums))

        for offset in code.range(0, turns * step_bytes, a_turn * step_bytes):
            for step in range(0, a_turn, LANES):
                take(offset, step)
            weights.advance(a_turn * apart)
            for prefetch, cursor in ahead:
                replace(prefetch, start=cursor.get()).fetch(a_turn)
                cursor.advance(a_turn * (prefetch.pace or prefetch.bytes_a_step))
        ends = turns * step_bytes, whole * step_bytes
        for offset in code.range(*ends, LANES * step_bytes) if a_turn > LANES else ():
            take(offset, 0)
            weights.advance(LANES * apart)
        if (rest := depth - whole * each) != 0:
            ends = [row.at(whole * each) for row in rows]
            self._take_rest(ends, rest, panel.at(whole * apart), apart)

    def multiply_neighbours(
        self,
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Index,
        stride: Index,
        panel_stride: int = 0,
        unrolled: int = 1,
    ) -> None:
        """A vector holds one step of four rows."""
        code, height, apart = self._code, len(rows), panel_stride or self._columns
        loads = [(row, LANES) for row in range(0, height - LANES + 1, LANES)]
        loads += [(row, 1) for row in range(len(loads) * LANES, height)]

        def take(step: Index) -> None:
            loaded = [rows[0].at(step * stride).at(row).load(count) for row, count in loads]
            inputs = [x.shuffle(x, [lane] * LANES) for x in loaded for lane in range(x.lanes)]
            for vector, column in enumerate(self._starts):
                weights = panel.at(step * apart).at(column).load(LANES)
                for sums, spread in zip(self._sums, inputs, strict=True):
                    self._add_product(sums[vector], spread, weights)

        whole = depth // unrolled * unrolled
        for first in code.range(0, whole, unrolled):
            for step in range(unrolled):
                take(first + step)
                self._code.settle(chain(*self._sums))
        for step in code.range(whole, depth) if unrolled > 1 else ():
            take(step)

    def multiply_span(
        self, first: Pointer, stride: int, taps: int, panel: Pointer, panel_stride: int
    ) -> None:
        """For floats, where each row's `taps` inputs begin `stride` after the previous row's.

        Rows that lie close together share their vectors.
        """
        shared, loaded = stride < LANES, dict[int, Register]()
        length = taps + (len(self._sums) - 1) * stride * shared
        count = min(LANES, length)

        def spread(row: int, tap: int) -> Register:
            place, base = row * stride + tap, 0 if shared else row * stride
            start = base + min((place - base) // LANES * LANES, length - count)
            if start not in loaded:
                loaded[start] = first.at(start).load(count)
            return loaded[start].shuffle(loaded[start], [place - start] * LANES)

        for tap in range(taps):
            for vector, column in enumerate(self._starts):
                weights = panel.at(tap * panel_stride + column).load(LANES)
                for row, sums in enumerate(self._sums):
                    self._add_product(sums[vector], spread(row, tap), weights)
            self._code.settle(chain(*self._sums))

    def _step(self, rows: Sequence[Pointer], count: int, panel: Pointer) -> None:
        super()._step(rows, count, panel)
        self._code.settle(chain(*self._sums))

    def _take(self, rows: Sequence[Pointer], steps: int, panel: Pointer, apart: int) -> None:
        multiplier = self._multiplier
        inputs = [multiplier.steps(row, steps) for row in rows]
        for step in range(steps):
            if step:
                self._code.settle(chain(*self._sums))
            for vector, column in enumerate(self._starts):
                weights = panel.at(step * apart + column).load(LANES)
                for sums, of_row in zip(self._sums, inputs, strict=True):
                    self._add_product(sums[vector], of_row.shuffle(of_row, [step] * LANES), weights)

    def _take_rest(self, rows: Sequence[Pointer], depth: Index, panel: Pointer, apart: int) -> None:
        super().multiply(rows, panel, depth, panel_stride=apart)

    def _add_product(self, sums: Variable, inputs: Register, weights: Register) -> None:
        operand = inputs if inputs.element == "f32" else inputs.bitcast("i8")
        sums.set(self._multiplier.multiply_add(sums.get(), operand, weights))


class MatrixTile(LaneTile):
    """Multiplies two rows by two columns at once, over two steps. The depth has no odd step.

    Until they are stored, the two vectors of a pair of rows hold its left and its right 2x2 sums.
    An odd row is paired with itself.
    """

    def __init__(
        self, code: Code, multiplier: Multiplier, rows: int, columns: int, lanes: int
    ) -> None:
        super().__init__(code, multiplier, rows + rows % 2, columns, lanes)
        self._rows = rows

    def store(self, target: Pointer, adding: Register | None = None, stride: int = 0) -> None:
        for upper, lower in zip(self._sums[::2], self._sums[1::2], strict=True):
            for first, second in zip(upper, lower, strict=True):
                left, right = first.get(), second.get()
                first.set(_halves(left, right, 0))
                second.set(_halves(left, right, 2))
        del self._sums[self._rows :]
        super().store(target, adding, stride)

    def _take(self, rows: Sequence[Pointer], steps: int, panel: Pointer, apart: int) -> None:
        for step, pairs in zip(range(0, steps, 2), self._pairs(rows, steps), strict=True):
            for (vector, column), side in product(enumerate(self._starts), (0, 1)):
                # LLVM would join two loads into one that takes three of the few issue slots left.
                self._code.forget_memory()
                weights = panel.at(step * apart + 2 * column + side * LANES).load(LANES)
                for sums, pair in zip(self._sums[side::2], pairs, strict=True):
                    self._add_product(sums[vector], pair, weights)

    def _pairs(self, rows: Sequence[Pointer], steps: int) -> Iterator[list[Register]]:
        """For every two steps, the inputs of each pair of rows."""
        inputs = [self._multiplier.steps(row, steps) for row in rows]
        inputs += inputs[-1:] * (len(rows) % 2)
        for step in range(0, steps, 2):
            yield [_halves(a, b, step) for a, b in zip(inputs[::2], inputs[1::2], strict=True)]

    def _take_rest(self, rows: Sequence[Pointer], depth: Index, panel: Pointer, apart: int) -> None:
        assert depth == 2 * self._multiplier.depth
        self._take(rows, 2, panel, apart)


class PairedTile(MatrixTile):
    """The same for rows that `BlockPairs` has interleaved."""

    def _pairs(self, rows: Sequence[Pointer], steps: int) -> Iterator[list[Register]]:
        for step in range(0, steps, 2):
            yield [row.at(step * self._multiplier.depth).to("i32").load(LANES) for row in rows[::2]]


def _halves(first: Register, second: Register, lane: int) -> Register:
    """Two lanes of each vector, from this one on."""
    return first.shuffle(second, [x + lane + i for x in (0, first.lanes) for i in (0, 1)])
