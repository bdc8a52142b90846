"""Copies a block's rows in pairs, for an instruction that takes 8 bytes of each of two rows.

Interleaving them in the inner loop would take one in nine of its vector instructions.
"""

from ....models.kernels.matmul import Matmul
from ..code import Code
from ..registers import Index, Pointer
from .prepared_blocks import BlockCopy

_BYTES = 8


class BlockPairs(BlockCopy):
    """[tile, pair of its rows, tap, 8 bytes of the depth, row of the pair, byte]"""

    def __init__(self, code: Code, kernel: Matmul, rows: int, tile_rows: int) -> None:
        super().__init__(code)
        self._depth, self._tile_rows = kernel.fixed_depth, tile_rows
        self._pair_bytes, self._pairs = 2 * kernel.taps * self._depth, -(-tile_rows // 2)
        self._bytes = code.scratch(rows // tile_rows * self._pairs * self._pair_bytes, "i8")

    def _copy(self, row: Index, tap: Index, pixel: Pointer) -> None:
        start = self._pair_of(row).at(row % self._tile_rows % 2 * _BYTES)
        target = start.at(tap * (2 * self._depth))
        for at in self._code.range(0, self._depth, _BYTES):
            target.at(2 * at).to("i64").store(pixel.at(at).to("i64").load())

    def row(self, number: Index) -> Pointer:
        """The pair that holds it. An element has two bytes, so an offset counts along one row."""
        return self._pair_of(number).to("i16")

    def _pair_of(self, row: Index) -> Pointer:
        pair = row // self._tile_rows * self._pairs + row % self._tile_rows // 2
        return self._bytes.at(pair * self._pair_bytes)
