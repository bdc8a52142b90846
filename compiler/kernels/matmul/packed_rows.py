"""Copies a block's rows of floats once for all its panels, each with its taps side by side.

The inner loop then meets no padding and no end of a tap, and its rows share no set of the cache.
"""

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE
from ..code import Code
from ..fused import vectors
from ..registers import Index, Pointer
from .prepared_blocks import BlockCopy

_LINE = CACHE_LINE // 4


class PackedRows(BlockCopy):
    """[row, tap, depth], with an odd number of cache lines to a row."""

    def __init__(self, code: Code, kernel: Matmul, rows: int) -> None:
        super().__init__(code)
        self._depth = kernel.fixed_depth
        self._stride = (-(-kernel.taps * self._depth // _LINE) | 1) * _LINE
        self._floats = code.scratch(rows * self._stride, "f32")

    def _copy(self, row: Index, tap: Index, pixel: Pointer) -> None:
        for at, lanes in vectors(self._code, self._depth, _LINE):
            self.row(row).at(tap * self._depth + at).store(pixel.at(at).load(lanes))

    def row(self, number: Index) -> Pointer:
        return self._floats.at(number * self._stride)
