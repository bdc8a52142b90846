"""A matmul's weights as panels: a register tile's columns, for one step after another.

Constant weights are laid out when the model is built. Others, and those that are stored in fewer
bits than the arithmetic takes, are staged: the kernel writes each panel to scratch memory first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....models.elements import ElementType
from ....models.kernels.description import stored_type
from ....models.kernels.matmul import Matmul
from ....models.scheme import ceil_div
from ..code import Code, flat
from ..family import Arrays
from ..fused import vectors
from ..multipliers import ByteMultiplier, Multiplier
from ..register_tile import Prefetch
from ..registers import Index, Pointer, Register
from .four_bits import FourBitWeights

_FEWEST_FETCHING_TILES = 3
"""Fewer tiles leave gaps in what they fetch, as more instructions would slow the usual call."""


@dataclass(frozen=True)
class Panels:
    """The layout [matrix, panel, depth block, tap, step, column].

    `count` and `blocks` are those of fixed sizes. `PanelReader` has them for run-time ones too.
    """

    kernel: Matmul
    multiplier: Multiplier
    columns: int
    block_depth: int
    narrow: bool
    """Whether constant weights are stored in fewer bits than they are multiplied in."""

    @property
    def count(self) -> int:
        return ceil_div(self.kernel.fixed_columns, self.columns)

    @property
    def blocks(self) -> int:
        return self.kernel.fixed_depth // self.block_depth

    @property
    def tap_steps(self) -> int:
        return ceil_div(self.block_depth, self.multiplier.depth)

    @property
    def block_steps(self) -> int:
        return self.kernel.taps * self.tap_steps

    @property
    def step_bytes(self) -> int:
        """As stored."""
        return self.columns * (4 if self.kernel.weights == "u4" else 16 if self.narrow else 32) // 8

    def pack(self, arrays: Arrays) -> Arrays:
        """What the kernel reads in place of constant weights."""
        if self.kernel.weights == "u4":
            codes = arrays["weights"].reshape(1, self.kernel.fixed_columns, -1).swapaxes(1, 2)
            scales = arrays["weight_scales"]
            pairs = np.stack([scales, -arrays["weight_zero_points"] * scales], axis=-2)
            pairs = self.split_columns(pairs.reshape(1, -1, self.kernel.fixed_columns))
            return {"weights": self.split_columns(codes), "weight_scales": pairs}
        weights = self._by_phase(arrays["weights"])
        if self.multiplier.sum_type == "f32":
            return {"weights": self._in_panels(weights, 1)}
        sums = weights.sum(axis=(1, 2), dtype=np.int32)[:, None]
        words = weights.astype(np.int8 if self.multiplier.depth == 4 or self.narrow else np.int16)
        if isinstance(self.multiplier, ByteMultiplier) and self.multiplier.weight_offset:
            words = words ^ np.int8(-128)
        together = self.multiplier.depth * (2 if self.multiplier.multiplies_matrices else 1)
        packed = self._in_panels(words, together)
        return {"weights": packed, "column_sums": self.split_columns(sums)}

    def _by_phase(self, weights: NDArray[Any]) -> NDArray[Any]:
        """[matrix, tap, depth, column], where each phase has a matrix of the taps that it uses."""
        kernel, windows = self.kernel, self.kernel.windows
        weights = weights.reshape(
            -1, *(w.taps for w in windows), kernel.fixed_depth, kernel.fixed_columns
        )
        if kernel.phases > 1:
            extra = [(0, w.used_taps * w.spacing - w.taps) for w in windows]
            sides = [size for w in windows for size in (w.used_taps, w.spacing)]
            weights = np.pad(weights, [(0, 0), *extra, (0, 0), (0, 0)])
            weights = weights.reshape(len(weights), *sides, -1)
            weights = np.moveaxis(weights, range(2, len(sides) + 1, 2), range(1, len(windows) + 1))
        return weights.reshape(-1, kernel.taps, kernel.fixed_depth, kernel.fixed_columns)

    def _in_panels(self, weights: NDArray[Any], each: int) -> NDArray[Any]:
        matrices, taps, _, columns = weights.shape
        blocks = weights.reshape(matrices, taps, self.blocks, self.block_depth, columns)
        extra = [(0, -self.block_depth % each), (0, -columns % self.columns)]
        if any(after for _, after in extra):
            blocks = np.pad(blocks, [(0, 0)] * 3 + extra)
        split = blocks.reshape(matrices, taps, self.blocks, -1, each, self.count, self.columns)
        return split.transpose(0, 5, 2, 1, 3, 6, 4)

    def split_columns(self, table: NDArray[Any]) -> NDArray[Any]:
        """[matrix, row, column] as [matrix, panel, row, column]."""
        table = np.pad(table, [(0, 0), (0, 0), (0, -table.shape[2] % self.columns)])
        return table.reshape(*table.shape[:2], self.count, self.columns).transpose(0, 2, 1, 3)


class PanelReader:
    """The kernel's side of `Panels`."""

    def __init__(self, code: Code, panels: Panels, lanes: int) -> None:
        self._code, self._panels, self._kernel = code, panels, panels.kernel
        self._lanes = lanes
        self._columns, self._depth = (
            code.extent(x) for x in (self._kernel.columns, self._kernel.depth)
        )
        self.count = (self._columns + (panels.columns - 1)) // panels.columns
        self.blocks = code.most((self._depth + (panels.block_depth - 1)) // panels.block_depth, 1)
        """A depth of 0 still has one, whose sums are 0."""
        self._source = code.input("weights", stored_type(panels.kernel.weights))
        self._word: ElementType = panels.multiplier.sum_type
        self._is_staged = not self._kernel.constant_weights or panels.narrow
        self.codes = FourBitWeights(code, panels.kernel, panels.columns, lanes, panels.block_depth)
        if self._is_staged:
            self._staged = code.scratch(panels.block_steps * panels.columns, self._word)
            self._staged_sums = code.scratch(panels.columns, "i32")

    def depth_of(self, block: Index) -> Index:
        """Only a run-time depth leaves a shorter last block."""
        most = self._panels.block_depth
        if isinstance(self._depth, int):
            return most
        return self._code.least(most, self._depth - block * most)

    def vectors_of(self, panel: Index) -> Iterator[tuple[Index, int]]:
        """Code for the vectors that cover a panel's columns exactly: each one's start and lanes."""
        code, width = self._code, self._panels.columns
        if isinstance(self._columns, int):
            yield from ((0, lanes) for lanes in panel_widths(code, self._columns, width, panel))
            return
        left = self._columns - panel * width
        for is_last in code.either(left.compare("<", width)):
            yield from vectors(code, left, self._lanes) if is_last else [(0, width)]

    def block(self, matrix: Index, panel: Index, block: Index) -> Pointer:
        """The steps of one depth block, staged first where need be."""
        if not self._is_staged:
            return self._stored(matrix, panel, block).to(self._word)
        if not self._kernel.constant_weights:
            for count in self._widths(panel):
                self._stage_computed(matrix, panel, block, count)
        elif self._kernel.weights == "u4":
            self.codes.stage(panel, block, self._staged)
        else:
            self._stage_widened(self.as_stored(matrix, panel, block))
        return self._staged

    def as_stored(self, matrix: Index, panel: Index, block: Index = 0) -> Pointer:
        return self._stored(matrix, panel, block).to(self._source.element)

    def column_sums(self, matrix: Index, panel: Index) -> Pointer:
        """Of integer weights, once all blocks of the panel are done."""
        if not self._kernel.constant_weights:
            return self._staged_sums
        start = (matrix * self._panels.count + panel) * self._panels.columns
        return self._code.input("column_sums", "i32").at(start)

    def prefetch(
        self, matrix: Index, panel: Index, block: Index, tile: Index, tiles: Index, ahead: int
    ) -> list[Prefetch]:
        """One tile's share of the block that lies so many `ahead` of this one."""
        if not (self._kernel.constant_weights and ahead):
            return []
        start, step_bytes = self._stored(matrix, panel, block + ahead), self._panels.step_bytes
        if isinstance(tiles, int):
            next_block = Prefetch(start, ceil_div(step_bytes, tiles))
        else:
            pace = (tiles + (step_bytes - 1)) // tiles
            next_block = Prefetch(start, ceil_div(step_bytes, _FEWEST_FETCHING_TILES), pace)
        return [next_block.after(tile * self._panels.block_steps)]

    def _stored(self, matrix: Index, panel: Index, block: Index) -> Pointer:
        panels = self._panels
        number = flat([matrix, panel, block], [1, panels.count, panels.blocks])
        return self._source.to("i8").at(number * (panels.block_steps * panels.step_bytes))

    def _stage_widened(self, source: Pointer) -> None:
        """16-bit floats become f32, and pairs of bytes become pairs of 16-bit words."""
        columns, each = self._panels.columns, self._panels.multiplier.depth
        for step in self._code.range(0, self._panels.block_steps * columns, columns):
            for at in (step + column for column in range(0, columns, self._lanes)):
                stored = source.at(at * each).load(self._lanes * each)
                op, wider = ("arith.extf", "f32") if each == 1 else ("arith.extsi", "i16")
                self._staged.at(at).store(stored.apply(op, to=wider))

    def _widths(self, panel: Index) -> Iterator[Index]:
        """Code for a full panel and for the last one, with the count of its columns."""
        code, width = self._code, self._panels.columns
        if isinstance(self._columns, int):
            yield from panel_widths(code, self._columns, width, panel)
            return
        left = self._columns - panel * width
        yield from (left if is_last else width for is_last in code.either(left.compare("<", width)))

    def _stage_computed(self, matrix: Index, panel: Index, block: Index, width: Index) -> None:
        code, kernel, panels = self._code, self._kernel, self._panels
        each, columns = panels.multiplier.depth, panels.columns
        sums = code.variable(code.constant(0, "i32", columns))

        def stage(tap: Index, step: Index, count: int) -> None:
            row = (matrix * kernel.taps + tap) * self._depth + block * panels.block_depth
            first = self._source.at((row + step * each) * self._columns + panel * columns)
            rows = [_load_padded(first.at(i * self._columns), width, columns) for i in range(count)]
            word = rows[0]
            if each > 1:
                signed = [self._signed(x) for x in rows]
                sums.set(sum(signed, sums.get()))
                word = _joined(signed, 32 // each)
            self._staged.at((tap * panels.tap_steps + step) * columns).store(word)

        whole, rest = self.depth_of(block) // each, panels.block_depth % each
        for tap in code.range(0, kernel.taps):
            for step in code.range(0, whole):
                stage(tap, step, each)
            if rest:
                stage(tap, whole, rest)
        if each > 1:
            if panels.blocks > 1:
                with code.when(code.index(block).compare(">", 0)):
                    sums.set(sums.get() + self._staged_sums.load(columns))
            self._staged_sums.store(sums.get())

    def _signed(self, weights: Register) -> Register:
        """Unsigned weights count 128 less, which the epilogue makes up for."""
        if self._kernel.weights == "u8":
            weights = weights.apply("arith.xori", -128)
        return weights.apply("arith.extsi", to="i32")


def _load_padded(source: Pointer, count: Index, lanes: int) -> Register:
    """So many elements, and zeros in the other lanes."""
    if not isinstance(count, int):
        return source.load_first(count, lanes)
    vector = source.load(count)
    if vector.lanes == lanes:
        return vector
    return vector.shuffle(vector.like(0), [min(lane, vector.lanes) for lane in range(lanes)])


def _joined(fields: list[Register], bits: int) -> Register:
    """Each lane's low bits from all the vectors, side by side in one lane."""
    word = fields[0].apply("arith.andi", 2**bits - 1)
    for i, field in enumerate(fields[1:], 1):
        moved = field.apply("arith.andi", 2**bits - 1).apply("arith.shli", bits * i)
        word = word.apply("arith.ori", moved)
    return word


def panel_widths(code: Code, columns: int, width: int, panel: Index) -> Iterator[int]:
    """The code for a full panel and for the last, narrower one; `panel` says which runs."""
    whole, rest = divmod(columns, width)
    both = bool(whole and rest)
    if whole:
        with code.when(code.index(panel).compare("<", whole) if both else None):
            yield width
    if rest:
        with code.when(code.index(panel).compare("==", whole) if both else None):
            yield rest
