"""Where each row of a direct product lies: its window in the image, and its row in the result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from ....models.kernels.matmul import Matmul
from ..code import Code, ceil_div, digits, flat, size_product
from ..images import Image, corner_of
from ..registers import Index, Register

Corner = tuple[Index, list[Index]]
"""An image, and the first input of a window in it."""


@dataclass(frozen=True)
class Unit:
    """A block of rows times a panel."""

    batch: Index
    group: Index
    phase: Index
    matrix: Index
    panel: Index
    first_row: Index
    end_row: Index


@dataclass(frozen=True)
class Place:
    """A row's image, the corner of its window there, and its row in the result."""

    image: Index
    corner: list[Index]
    result_row: Index
    outputs: list[Index]
    """Its position in its image of the result."""


class Places:
    def __init__(self, code: Code, kernel: Matmul, image: Image) -> None:
        self._code, self._kernel, self._image = code, kernel, image
        self._outputs = [code.extent(window.outputs) for window in kernel.windows]
        self._sides = [
            ceil_div(x, w.spacing) for x, w in zip(self._outputs, kernel.windows, strict=True)
        ]
        """The outputs of one phase. Some of a transposed convolution's may lie past the end."""
        rows = size_product([code.extent(kernel.rows), *self._sides])
        self.first, self.rows = code.own_rows(rows)
        """Where the rows begin and end: 0 and their count, unless they are a band."""

    def of(self, unit: Unit, row: Index) -> Place:
        code, windows, images = (
            self._code,
            self._kernel.windows,
            self._code.extent(self._kernel.rows),
        )
        image, *outputs = digits(row, [images, *self._sides])
        phases = digits(unit.phase, [window.spacing for window in windows])
        pairs = [corner_of(code, *x) for x in zip(windows, outputs, phases, strict=True)]
        if self._kernel.phases > 1:
            row = flat([image, *(x for _, x in pairs)], [1, *self._outputs])
        before = 0 if unit.batch == 0 else unit.batch * images
        return Place(
            image=before + image,
            corner=[corner for corner, _ in pairs],
            result_row=row if before == 0 else row + before * size_product(self._outputs),
            outputs=[x for _, x in pairs],
        )

    def corners(self, unit: Unit, row: Index, height: int) -> list[Corner]:
        """Of a tile's rows. Any past the end, as run-time sizes leave them, repeat the last."""
        rows = [row + i for i in range(height)]
        if not isinstance(self.rows, int):
            rows = [self._code.least(x, self.rows - 1) for x in rows]
        return [(x.image, x.corner) for x in (self.of(unit, x) for x in rows)]

    def corners_in_line(self, unit: Unit, row: Index, height: int) -> list[Corner]:
        """The same where `is_inside` holds, so that all follow from one address."""
        first, stride = self.of(unit, row), self._kernel.windows[-1].stride
        *outer, last = first.corner
        return [(first.image, [*outer, last + i * stride]) for i in range(height)]

    def is_inside(self, unit: Unit, row: Index, height: int) -> Register | None:
        """Whether a tile lies in one line and meets no padding. None if no tile can."""
        pixels, corners = self._sides[-1], self.corners_in_line(unit, row, height)
        if isinstance(pixels, int) and height > pixels:
            return None
        fits = self._code.index(row % pixels + height).compare("<=", pixels)
        return fits & self._image.holds(corners[0][1], corners[-1][1])

    def result_rows(self, unit: Unit, row: Index, count: Index) -> Iterator[tuple[Index, Index]]:
        """Code for each of a tile's rows that the result has: its place in the tile, and there.

        A transposed convolution's phase may overhang the result. Its rows then go a line at a time,
        along which they lie evenly apart.
        """
        code, windows = self._code, self._kernel.windows
        even = (isinstance(w.outputs, int) and w.outputs % w.spacing == 0 for w in windows)
        if self._kernel.phases == 1 or all(even):
            yield from ((i, self.of(unit, row + i).result_row) for i in code.range(0, count))
            return
        spacing, done = windows[-1].spacing, code.variable(code.index(0))
        with code.repeated() as again:
            first = done.get()
            place = self.of(unit, row + first)
            in_line = code.least(count - first, self._sides[-1] - (row + first) % self._sides[-1])
            lefts = [end - x for end, x in zip(self._outputs, place.outputs, strict=True)]
            with code.when(code.index(code.most(reduce(code.least, lefts), 0)).compare(">", 0)):
                for i in code.range(0, code.least(in_line, ceil_div(lefts[-1], spacing))):
                    yield first + i, place.result_row + i * spacing
            done.set(first + in_line)
            again.set(done.get().compare("<", count))
