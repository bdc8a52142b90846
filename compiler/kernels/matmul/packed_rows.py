"""Copies a block's rows of floats once for all its panels, each with its taps side by side.

The inner loop then meets no padding and no end of a tap, and its rows share no set of the cache.
"""

from collections.abc import Callable, Iterable

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE
from ..code import Code
from ..fused import vectors
from ..registers import Index, Pointer
from .prepared_blocks import LastBlock

_LINE = CACHE_LINE // 4


class PackedRows:
    """[row, tap, depth], with an odd number of cache lines to a row."""

    def __init__(self, code: Code, kernel: Matmul, rows: int) -> None:
        self._code, self._depth = code, kernel.fixed_depth
        self._stride = (-(-kernel.taps * self._depth // _LINE) | 1) * _LINE
        self._floats, self._block = code.scratch(rows * self._stride, "f32"), LastBlock(code)

    def take(
        self,
        block: Index,
        count: Index,
        taps_of: Callable[[Index], Iterable[tuple[Index, Pointer]]],
    ) -> None:
        """Copies so many rows, unless they are those of the last block."""
        with self._block.when_new(block):
            for row in self._code.range(0, count):
                for tap, pixel in taps_of(row):
                    for at, lanes in vectors(self._code, self._depth, _LINE):
                        self.row(row).at(tap * self._depth + at).store(pixel.at(at).load(lanes))

    def row(self, number: Index) -> Pointer:
        return self._floats.at(number * self._stride)
