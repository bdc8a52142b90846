"""Writes a concatenation a block at a time: some whole rows, or a piece of a long one.

for each block of the result:
    for each part:
        copy its columns that lie in the block, row by row
"""

from itertools import accumulate

from ....models.elements import ElementType, width
from ....models.kernels.concatenation import Concatenation
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..copies import (
    BLOCK_BYTES,
    Span,
    bits_of,
    block_shape,
    copy_runs,
    fill_runs,
    interleaved,
    shared_blocks,
    vector_lanes,
)
from ..registers import Index, Pointer

_MOST_INTERLEAVED_COLUMNS = 8
_INTERLEAVED_BYTES = 16


def generate(code: Code, kernel: Concatenation, scheme: KernelScheme, processor: Processor) -> None:
    parts = _Sources(code, kernel, vector_lanes(scheme, kernel.type))
    sizes = [code.extent(kernel.rows), code.extent(kernel.total)]
    sides = block_shape(code, sizes, BLOCK_BYTES // width(kernel.type))
    fixed = [x for x in kernel.parts if isinstance(x, int)]
    is_fixed = len(fixed) == len(kernel.parts) and isinstance(kernel.total, int)
    for rows, columns in shared_blocks(code, sizes, sides):
        if not is_fixed or columns.count != kernel.total:
            parts.copy_clipped(rows, columns)
        elif sum(fixed) <= _MOST_INTERLEAVED_COLUMNS:
            parts.copy_whole(parts.interleave(rows, fixed))
        else:
            parts.copy_whole(rows)


class _Sources:
    def __init__(self, code: Code, kernel: Concatenation, lanes: int) -> None:
        self._code, self._lanes = code, lanes
        self._element: ElementType = bits_of(kernel.type)
        self._sources = [code.input(name, self._element) for name in kernel.tensors]
        self._result = code.output("result0", self._element)
        self._lengths, self._total = [*map(code.extent, kernel.parts)], code.extent(kernel.total)
        self._starts: list[Index] = list(accumulate(self._lengths, initial=0))
        self._adds_up = self._starts[-1] == self._total

    def interleave(self, rows: Span, lengths: list[int]) -> Span:
        """Shuffles several very short rows at once. Returns the few rows that are left."""
        height = max(_INTERLEAVED_BYTES // width(self._element), 4)
        rest = rows.count % height
        for row in self._code.range(rows.start, rows.end - rest, height):
            parts = zip(self._sources, lengths, strict=True)
            vectors = [source.at(row * x).load(height * x) for source, x in parts]
            self._target(row, 0)[0].store(interleaved(vectors, height))
        return Span(rows.end - rest, rest)

    def copy_whole(self, rows: Span) -> None:
        """Each part has code of its own, for its fixed length."""
        for source, start, length in zip(self._sources, self._starts, self._lengths, strict=False):
            runs, target = (source.at(rows.start * length), length), self._target(rows.start, start)
            copy_runs(self._code, target, runs, rows.count, length, self._lanes)

    def copy_clipped(self, rows: Span, columns: Span) -> None:
        """The code for a length that only the run time tells is long, so all parts share it."""
        code = self._code
        for number in code.range(0, len(self._sources)):
            source, start, length = self._part(number)
            first = code.most(start, columns.start)
            count = code.most(code.least(start + length, columns.end) - first, 0)
            runs = source.at(rows.start * length + first - start), length
            copy_runs(code, self._target(rows.start, first), runs, rows.count, count, self._lanes)
        if not self._adds_up:
            first, zero = (
                code.most(self._starts[-1], columns.start),
                code.constant(0, self._element),
            )
            count = code.most(columns.end - first, 0)
            fill_runs(code, self._target(rows.start, first), zero, rows.count, count, 1)

    def _part(self, number: Index) -> tuple[Pointer, Index, Index]:
        """Its elements, its first column in the result, and its length."""
        index = self._code.index
        source, start, length = self._sources[0], self._starts[0], self._lengths[0]
        for other in range(1, len(self._sources)):
            is_it = index(number).compare("==", other)
            source = self._sources[other].otherwise(is_it, source)
            start = is_it.select(index(self._starts[other]), start)
            length = is_it.select(index(self._lengths[other]), length)
        return source, start, length

    def _target(self, row: Index, column: Index) -> tuple[Pointer, Index]:
        return self._result.at(row * self._total + column), self._total
