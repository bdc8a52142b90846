"""Copies rows of bytes as 16-bit words, for an instruction set that multiplies those."""

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE
from ..code import Code
from ..fused import vectors
from ..multipliers import WordMultiplier
from ..registers import Index, Pointer
from .layout import MOST_LINE_CHANNELS
from .panels import Panels
from .prepared_blocks import BlockCopy

_LINE_WORDS = CACHE_LINE // 2


class Words:
    """Those of one tile's rows, for one tap."""

    def __init__(
        self, code: Code, panels: Panels, multiplier: WordMultiplier, rows: int, lanes: int
    ) -> None:
        self._code, self._kernel, self._multiplier = code, panels.kernel, multiplier
        self._lanes, self._row_words = 2 * lanes, 2 * panels.tap_steps
        kernel = panels.kernel
        few_channels = (
            kernel.groups == panels.blocks == 1 and kernel.fixed_depth <= MOST_LINE_CHANNELS
        )
        self._copies_lines = bool(kernel.windows) and few_channels
        line = self._span(rows, self._row_words) if self._copies_lines else 0
        self._words = code.scratch(max(rows * self._row_words, line), "i16")

    def of_rows(self, rows: list[Pointer], depth: int) -> list[Pointer]:
        copies = [self._words.at(i * self._row_words) for i in range(len(rows))]
        self._widen(rows, copies, depth)
        return copies

    def of_line(self, pixels: list[Pointer], offset: Index, depth: int) -> list[Pointer]:
        """For neighbouring windows, whose taps along the line are unrolled.

        With few channels, the first tap copies at once what all of those taps will read.
        """
        if not self._copies_lines:
            return self.of_rows(pixels, depth)
        if offset == 0:
            self._widen(pixels[:1], [self._words], self._span(len(pixels), depth))
        stride, channels = self._kernel.windows[-1].stride, self._kernel.fixed_depth
        return [self._words.at((i * stride + offset) * channels) for i in range(len(pixels))]

    def _span(self, pixels: int, depth: int) -> int:
        """How many elements of a line so many neighbouring windows reach."""
        last = self._kernel.windows[-1]
        before = (pixels - 1) * last.stride + (last.taps - 1) * last.dilation
        return before * self._kernel.fixed_depth + depth

    def _widen(self, rows: list[Pointer], copies: list[Pointer], count: int) -> None:
        for at, lanes in vectors(self._code, count, self._lanes):
            for row, copy in zip(rows, copies, strict=True):
                copy.at(at).store(self._multiplier.widened(row.at(at).load(lanes)))
        self._code.forget_memory()


class BlockWords(BlockCopy):
    """Those of all taps of a block's rows, which are found and widened once for all its panels."""

    def __init__(
        self, code: Code, kernel: Matmul, multiplier: WordMultiplier, rows: int, lanes: int
    ) -> None:
        super().__init__(code)
        self._multiplier, self._lanes = multiplier, 2 * lanes
        self._depth = kernel.fixed_depth
        self._tap_words = self._depth + self._depth % 2
        # Rows that lie a multiple of a page apart would compete for the same lines of the cache.
        self._stride = -(-kernel.taps * self._tap_words // _LINE_WORDS) * _LINE_WORDS | _LINE_WORDS
        self._words = code.scratch(rows * self._stride, "i16")

    def _copy(self, row: Index, tap: Index, pixel: Pointer) -> None:
        target = self.row(row).at(tap * self._tap_words)
        for at, lanes in vectors(self._code, self._depth, self._lanes):
            target.at(at).store(self._multiplier.widened(pixel.at(at).load(lanes)))

    def row(self, number: Index) -> Pointer:
        return self._words.at(number * self._stride)
