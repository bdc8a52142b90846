"""The innermost loop of every product: a block of sums that stays in registers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from .code import Code
from .multipliers import Multiplier
from .registers import Index, Pointer, Register
from .tiling import MAX_UNROLLED, tile_heights


@dataclass(frozen=True)
class Prefetch:
    """Memory that a later tile needs, fetched a little with each step of this one."""

    start: Pointer
    bytes_a_step: int
    pace: Index | None = None
    """The bytes that a step advances by, where only the run time tells."""

    def after(self, steps: Index) -> "Prefetch":
        pace = self.bytes_a_step if self.pace is None else self.pace
        return replace(self, start=self.start.to("i8").at(steps * pace))

    def fetch(self, steps: int) -> None:
        self.start.to("i8").prefetch(steps * self.bytes_a_step)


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

    def load(self, source: Pointer, factors: Pointer) -> None:
        """Starts from stored sums instead, each times its column's factor."""
        for row, sums in enumerate(self._sums):
            for column, variable in zip(self._starts, sums, strict=True):
                value = source.at(row * self._columns + column).load(self._lanes)
                variable.set(value * factors.at(column).load(self._lanes))

    def add(self, other: "RegisterTile") -> None:
        for own, theirs in zip(chain(*self._sums), chain(*other._sums), strict=True):
            own.set(own.get() + theirs.get())

    def store(self, target: Pointer, adding: Register | None = None, stride: int = 0) -> None:
        """Replaces the stored sums, or adds to them where `adding` holds.

        Their rows lie `stride` apart, if not side by side. Parts that are each summed from zero
        round less than one long sum does.
        """
        stride = stride or self._columns
        for add in self._code.either(adding):
            for row, sums in enumerate(self._sums):
                for column, variable in zip(self._starts, sums, strict=True):
                    place, value = target.at(row * stride + column), variable.get()
                    place.store(value + place.load(self._lanes) if add else value)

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
        """Takes in `depth` inputs of each row, which lie `stride` apart, or each row's own.

        The panel's steps lie `panel_stride` apart, if not side by side.
        """
        code, each = self._code, self._multiplier.depth
        strides = stride if isinstance(stride, list) else [stride] * len(rows)

        def take(step: Index, count: int) -> None:
            inputs = [row.at(step * each * x) for row, x in zip(rows, strides, strict=True)]
            self._step(inputs, count, panel.at(step * (panel_stride or self._columns)))

        steps = depth // each
        if isinstance(steps, int) and 0 < steps <= MAX_UNROLLED:
            unrolled = steps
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

    def multiply_neighbours(
        self,
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Index,
        stride: Index,
        panel_stride: int = 0,
        unrolled: int = 1,
    ) -> None:
        """The same for floats, where each row's input lies right after the previous row's."""
        self.multiply(
            rows, panel, depth, stride=stride, panel_stride=panel_stride, unrolled=unrolled
        )

    def _step(self, rows: Sequence[Pointer], count: int, panel: Pointer) -> None:
        weights = [panel.at(column).load(self._lanes) for column in self._starts]
        for row, sums in zip(rows, self._sums, strict=True):
            inputs = self._multiplier.inputs(row, count, self._lanes)
            for variable, vector in zip(sums, weights, strict=True):
                variable.set(self._multiplier.multiply_add(variable.get(), inputs, vector))

    @property
    def _starts(self) -> range:
        return range(0, self._columns, self._lanes)


def multiply_together(
    code: Code,
    multiplier: Multiplier,
    operands: Sequence[tuple[Pointer, Pointer]],
    steps: int,
    columns: int,
    lanes: int,
) -> list[RegisterTile]:
    """A tile for each pair of a single row and a panel. They take their steps in turn.

    A single row waits for memory, which delivers several sequences faster than one.
    """
    tiles = [RegisterTile(code, multiplier, 1, columns, lanes) for _ in operands]
    for step in code.range(0, steps):
        for tile, (row, panel) in zip(tiles, operands, strict=True):
            tile.multiply(
                [row.at(step * multiplier.depth)], panel.at(step * columns), multiplier.depth
            )
    return tiles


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
