"""The innermost loop of every product: a block of sums that stays in registers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...models.elements import ElementType, width
from ...models.kernels.blocks import tile_heights
from ...models.kernels.families import InputType
from .code import CACHE_LINE, Code, Index, Pointer, Value
from .functions import fma
from .instructions.instruction_set import InstructionSet


class Multiplier(Protocol):
    """The arithmetic of one step. A step takes 32 bits of weights for each column."""

    @property
    def depth(self) -> int:
        """How many inputs of a row a step takes."""
        ...

    @property
    def sum_type(self) -> ElementType: ...

    def inputs(self, row: Pointer, count: int, lanes: int) -> Value:
        """The next `count` inputs of a row, in every lane."""
        ...

    def multiply_add(self, sums: Value, inputs: Value, weights: Value) -> Value: ...


class FloatMultiplier:
    depth = 1
    sum_type: ElementType = "f32"

    def inputs(self, row: Pointer, count: int, lanes: int) -> Value:
        return row.load().broadcast(lanes)

    def multiply_add(self, sums: Value, inputs: Value, weights: Value) -> Value:
        return fma(inputs, weights, sums)


@dataclass(frozen=True)
class ByteMultiplier:
    instructions: InstructionSet
    input: InputType

    @property
    def depth(self) -> int:
        return 4 // width(self.instructions.weights)

    @property
    def sum_type(self) -> ElementType:
        return "i32"

    @property
    def input_offset(self) -> int:
        """What is added to each input, to give it the sign that the instruction takes."""
        return {("i8", "u8"): 128, ("u8", "i8"): -128}.get(
            (self.input, self.instructions.inputs), 0
        )

    def inputs(self, row: Pointer, count: int, lanes: int) -> Value:
        some = row.load(count)
        if count < self.depth:
            some = some.shuffle(some.like(0), [min(i, count) for i in range(self.depth)])
        word: ElementType = "i32" if self.depth == 4 else "i16"
        spread = some.bitcast(word).first_lane().broadcast(lanes).bitcast("i8")
        if self.instructions.inputs == "i16":
            return spread.apply("arith.extui" if self.input == "u8" else "arith.extsi", to="i16")
        return spread.apply("arith.xori", -128) if self.input_offset else spread

    def multiply_add(self, sums: Value, inputs: Value, weights: Value) -> Value:
        return self.instructions.multiply_add(
            sums, inputs, weights.bitcast(self.instructions.weights)
        )


@dataclass(frozen=True)
class Prefetch:
    """Memory that a later tile needs, fetched a little with each step of this one."""

    start: Pointer
    bytes_a_step: int

    def after(self, steps: Index) -> "Prefetch":
        return Prefetch(self.start.to("i8").at(steps * self.bytes_a_step), self.bytes_a_step)

    def fetch(self, steps: int) -> None:
        for offset in range(0, steps * self.bytes_a_step, CACHE_LINE):
            self.start.to("i8").at(offset).prefetch()


class RegisterTile:
    """sums[row, column] += rows[row][k] * panel[k, column], starting from zero."""

    def __init__(
        self, code: Code, multiplier: Multiplier, rows: int, columns: int, lanes: int
    ) -> None:
        self._code, self._multiplier = code, multiplier
        self._columns, self._lanes = columns, lanes
        code.free_registers()
        zero = code.constant(0, multiplier.sum_type, lanes)
        self._sums = [[code.variable(zero) for _ in range(0, columns, lanes)] for _ in range(rows)]

    def load(self, source: Pointer, factors: Pointer | None = None) -> None:
        """Starts from stored sums instead, each times its column's factor if there are any."""
        for row, sums in enumerate(self._sums):
            for column, variable in zip(self._starts, sums, strict=True):
                value = source.at(row * self._columns + column).load(self._lanes)
                variable.set(value * factors.at(column).load(self._lanes) if factors else value)

    def store(self, target: Pointer) -> None:
        for row, sums in enumerate(self._sums):
            for column, variable in zip(self._starts, sums, strict=True):
                target.at(row * self._columns + column).store(variable.get())

    def multiply(
        self,
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Index,
        *,
        stride: Index = 1,
        unrolled: int = 1,
        prefetches: Sequence[Prefetch] = (),
    ) -> None:
        """Takes in `depth` inputs of each row, which lie `stride` elements apart."""
        code, each = self._code, self._multiplier.depth

        def take(step: Index, count: int) -> None:
            inputs = [row.at(step * each * stride) for row in rows]
            self._step(inputs, count, panel.at(step * self._columns))

        steps = depth // each
        whole = steps // unrolled * unrolled
        for first in code.range(0, whole, unrolled):
            for prefetch in prefetches:
                prefetch.after(first).fetch(unrolled)
            for step in range(unrolled):
                take(first + step, each)
        rest = range(whole, steps) if isinstance(whole, int) and isinstance(steps, int) else None
        if rest is not None or unrolled > 1:
            for step in code.range(whole, steps) if rest is None else rest:
                take(step, each)
        if isinstance(depth, int) and depth % each:
            take(steps, depth % each)

    def _step(self, rows: Sequence[Pointer], count: int, panel: Pointer) -> None:
        weights = [panel.at(column).load(self._lanes) for column in self._starts]
        for row, sums in zip(rows, self._sums, strict=True):
            inputs = self._multiplier.inputs(row, count, self._lanes)
            for variable, vector in zip(sums, weights, strict=True):
                variable.set(self._multiplier.multiply_add(variable.get(), inputs, vector))

    @property
    def _starts(self) -> range:
        return range(0, self._columns, self._lanes)


def each_height(code: Code, left: Index, rows: Index, full: int) -> Iterator[int]:
    """The code for each height of tile, of which the lowest that holds `left` rows runs.

    `rows` is the length of the whole loop, from which the heights that can occur follow.
    """
    heights = tile_heights(rows if isinstance(rows, int) else None, full)
    if isinstance(left, int):
        yield min(height for height in heights if height >= min(left, full))
        return
    for lower, height in zip([0, *heights], heights, strict=False):
        above = left.compare(">", lower) if lower else None
        with code.when(above), code.when(left.compare("<=", height) if height < full else None):
            yield height
