"""Reads 4-bit weights. A weight is its code times a scale, plus an offset.

codes   [panel, pair of steps, column], with the first step in a byte's low half
scales  [panel, run of steps, scale or offset, column]
"""

from dataclasses import dataclass

from ....models.kernels.matmul import Matmul
from ..code import Code
from ..functions import fma
from ..registers import Index, Pointer, Register

_PREFETCHED_RUNS = 4


@dataclass(frozen=True)
class FourBitWeights:
    code: Code
    kernel: Matmul
    columns: int
    lanes: int
    block_depth: int

    def stage(self, panel: Index, block: Index, target: Pointer) -> None:
        """Writes one block of a panel as floats, for many rows to read."""
        code, length = self.code, self.kernel.weight_block
        runs = self.block_depth // length
        for number in code.range(0, runs):
            run = self._first_run(panel) + block * runs + number
            scales = self._scales(run)
            for step in code.range(0, length, 2):
                for column, (scale, offset) in zip(self._starts, scales, strict=True):
                    for i, codes in enumerate(self._pair(run, step, column)):
                        place = target.at((number * length + step + i) * self.columns + column)
                        place.store(fma(codes, scale, offset))

    def multiply(self, row: Pointer, panel: Index, target: Pointer) -> None:
        """Writes one row times a whole panel, which is not worth staging for it.

        A run's codes are summed as they are, and then take their scale and their offset.
        """
        code, length = self.code, self.kernel.weight_block
        zero = code.constant(0, "f32", self.lanes)
        totals = [code.variable(zero) for _ in self._starts]
        for number in code.range(0, self.kernel.fixed_depth // length):
            run = self._first_run(panel) + number
            sums, input_sum = [code.variable(zero) for _ in totals], code.variable(zero)
            self._table(run + _PREFETCHED_RUNS).to("i8").prefetch(8 * self.columns)
            for step in code.range(0, length, 2):
                inputs = [
                    row.at(number * length + step + i).load().broadcast(self.lanes) for i in (0, 1)
                ]
                input_sum.set(input_sum.get() + (inputs[0] + inputs[1]))
                self._bytes(run + _PREFETCHED_RUNS, step).prefetch(self.columns)
                for column, variable in zip(self._starts, sums, strict=True):
                    first, second = self._pair(run, step, column)
                    variable.set(fma(second, inputs[1], fma(first, inputs[0], variable.get())))
            for total, part, (scale, offset) in zip(totals, sums, self._scales(run), strict=True):
                total.set(total.get() + fma(part.get(), scale, offset * input_sum.get()))
        for column, total in zip(self._starts, totals, strict=True):
            target.at(column).store(total.get())

    def _pair(self, run: Index, step: Index, column: int) -> list[Register]:
        both = self._bytes(run, step).at(column).load(self.lanes).apply("arith.extui", to="i32")
        return [
            x.apply("arith.sitofp", to="f32") for x in (both.apply("arith.andi", 15), both // 16)
        ]

    def _scales(self, run: Index) -> list[tuple[Register, Register]]:
        places = (self._table(run).at(column) for column in self._starts)
        return [(x.load(self.lanes), x.at(self.columns).load(self.lanes)) for x in places]

    def _bytes(self, run: Index, step: Index) -> Pointer:
        steps = run * self.kernel.weight_block + step
        return self.code.input("weights", "i8").at(steps * (self.columns // 2))

    def _table(self, run: Index) -> Pointer:
        return self.code.input("weight_scales", "f32").at(run * (2 * self.columns))

    def _first_run(self, panel: Index) -> Index:
        return panel * (self.kernel.fixed_depth // self.kernel.weight_block)

    @property
    def _starts(self) -> range:
        return range(0, self.columns, self.lanes)
