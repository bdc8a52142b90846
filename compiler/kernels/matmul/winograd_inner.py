"""Winograd's inner product, for processors whose adders idle beside their multipliers.

    a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1

The last two terms belong to the row alone and to the column alone, so two steps take one
multiplication and two additions. A tile's even and odd vectors take turns to pair their steps so,
which keeps both kinds of unit busy. Every other pair subtracts instead, so that the terms of
positive inputs do not pile up.

for each block of rows and panel in this workgroup's share:
    if the block is new: bring each row near 1 in size, and sum its own terms
    for each block of the depth:
        bring the panel's weights near 1
        for each tile of rows:
            multiply, in registers
            after the last block of the depth: take off the terms, scale back, and the epilogue
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div
from ..family import Arrays
from ..functions import fma, larger
from ..fused import Fused, across
from ..multipliers import FloatMultiplier
from ..register_tile import Prefetch, RegisterTile, each_height
from ..registers import Cursor, Index, Pointer, Register
from ..tiling import block_rows
from . import direct
from .balancing import balance_of, chunks, inverse
from .layout import INNER_STEPS, LEAST_PAIRED_ROWS, block_depth
from .panels import PanelReader, panel_widths
from .prepared_blocks import prepared_blocks

_SIGNS = np.array([[1, 0, 0, 0, -1, 0, 0, 0], [0, 0, 1, 0, 0, 0, -1, 0]], np.float32)
"""For a tile's even and odd vectors, the sign of a pair that starts at each step of a turn."""
_EXPONENT_BITS, _BITS_OF_ONE = 0x7F800000, 0x3F800000


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    """Few rows do not repay the scaling of the weights, and take the direct way.

    That copies 16-bit weights too, unless there is a single row.
    """
    rows, is_narrow = code.extent(kernel.rows), kernel.has_narrow_weights
    is_few = code.index(rows).compare(*(("==", 1) if is_narrow else ("<", LEAST_PAIRED_ROWS)))
    for few in code.either(None if isinstance(rows, int) else is_few):
        if few:
            small = kernel.model_copy(update={"rows": 1}) if is_narrow else kernel
            direct.generate(code, small, _for_few_rows(scheme, processor), processor)
        else:
            _InnerProduct(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    """The weights lie as the direct variant's do."""
    weights = arrays["weights"].reshape(kernel.fixed_depth, kernel.fixed_columns)
    balance, terms = balance_of(weights), np.zeros(kernel.fixed_columns)
    by_depth, by_column = inverse(balance.depth), inverse(balance.columns)
    vectors = np.arange(kernel.fixed_columns) % scheme.tile_columns
    signs = _SIGNS[vectors // processor.lanes_for(scheme.tile_columns) % 2].T
    for rows, floats in chunks(weights):
        scaled = floats * by_depth[rows, None] * by_column
        products = (scaled[::2] * scaled[1::2]).reshape(-1, INNER_STEPS // 2, len(terms))
        terms += (products.sum(axis=0, dtype=float) * signs[::2]).sum(axis=0)
    of_columns = np.stack([by_column, balance.columns, terms]).astype(np.float32)
    panels = direct.panels_of(kernel, scheme, processor)
    return panels.pack(arrays) | {
        "depth_scales": np.stack([balance.depth, by_depth]),
        "column_scales": panels.split_columns(of_columns[None]),
    }


def _for_few_rows(scheme: KernelScheme, processor: Processor) -> KernelScheme:
    """The highest tile of the same width."""
    vectors = -(-scheme.tile_columns // processor.lanes)
    rows = max(min((processor.hardware.registers - 1) // vectors - 1, 6), 1)
    block = -(-LEAST_PAIRED_ROWS // rows) * rows
    tiles = {"cache": (block, 0, scheme.block_depth), "vector": (rows, scheme.tile_columns, 4)}
    sizes = scheme.tile_sizes.model_copy(update=tiles)
    return scheme.model_copy(update={"variant": "direct", "tile_sizes": sizes})


def _fma_in_place(a: Register, b: Register, sums: Register) -> Register:
    """A tile takes every register, and LLVM would spill if it could reorder or rename these."""
    operands, kind = ", ".join(x.name for x in (sums, a, b)), sums.type
    text = f'llvm.inline_asm has_side_effects "vfmadd231ps $3, $2, $0", "=v,0,v,v" {operands}'
    return replace(sums, name=sums.code.define(f"{text} : ({kind}, {kind}, {kind}) -> {kind}"))


class _PairingTile(RegisterTile):
    def multiply_in_pairs(
        self, first: Pointer, full: int, panel: Pointer, depth: int, ahead: Sequence[Prefetch]
    ) -> None:
        """The inputs lie as [turn, row, step], with room for `full` rows."""
        next_inputs, next_weights = Cursor(first), Cursor(panel)
        for turn in self._code.range(0, depth, INNER_STEPS):
            for prefetch in ahead:
                prefetch.after(turn).fetch(INNER_STEPS)
            first, panel = next_inputs.get(), next_weights.get()
            for step in range(0, INNER_STEPS, 2):
                inputs = [first.at(row * INNER_STEPS + step) for row in range(len(self._sums))]
                self._two_steps(inputs, panel.at(step * self._columns), step)
            next_inputs.advance(full * INNER_STEPS)
            next_weights.advance(INNER_STEPS * self._columns)

    def _two_steps(self, rows: Sequence[Pointer], panel: Pointer, step: int) -> None:
        """Paired vectors come last, so that their sums can overwrite the inputs."""
        weights = [
            [panel.at(later * self._columns + column).load(self._lanes) for later in (0, 1)]
            for column in self._starts
        ]
        signs = [float(_SIGNS[vector % 2, step]) for vector in range(len(weights))]
        for row, sums in zip(rows, self._sums, strict=True):
            a0, a1 = (row.at(later).load().broadcast(self._lanes) for later in (0, 1))
            for vector in sorted(range(len(sums)), key=lambda x: abs(signs[x])):
                (b0, b1), variable = weights[vector], sums[vector]
                products = [(a0, b0), (a1, b1)]
                if signs[vector]:
                    products = [(a0 + b1, a1 + b0) if signs[vector] > 0 else (b1 - a0, a1 - b0)]
                for factors in products:
                    variable.set(_fma_in_place(*factors, variable.get()))


class _InnerProduct:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme = code, kernel, scheme
        self.columns, self.lanes = scheme.tile_columns, processor.lanes_for(scheme.tile_columns)
        self.epilogue, self.image = Fused(code, kernel.epilogue), code.input("image", "f32")
        self.weights = PanelReader(code, direct.panels_of(kernel, scheme, processor), self.lanes)
        _, self.rows = code.own_rows(code.extent(kernel.rows))
        self.block = block_rows(kernel.sizes[0], scheme)
        self.depth = block_depth(kernel, scheme)
        self.depth_blocks = kernel.fixed_depth // self.depth
        self.is_large = kernel.epilogue.memory_bytes > processor.hardware.l2_bytes // 2
        self.inputs = code.scratch(self.block * kernel.fixed_depth, "f32")
        """[block of the depth, tile, turn, row, step], which is the order that they are read in."""
        self.row_scales, self.row_terms = (code.scratch(x * self.block, "f32") for x in (1, 2))
        self.panel = code.scratch(self.depth * self.columns, "f32")
        waiting = self.block if self.depth_blocks > 1 else scheme.tile_rows
        self.sums = code.scratch(waiting * self.columns, "f32")
        self.depth_scales = code.input("depth_scales", "f32")

    def write(self) -> None:
        code, panels = self.code, -(-self.kernel.fixed_columns // self.columns)
        for first, count, panel in prepared_blocks(
            code, self.rows, self.block, panels, self._scale_row
        ):
            for block in code.range(0, self.depth_blocks):
                self._scale_panel(panel, block)
                for row in code.range(0, count, self.scheme.tile_rows):
                    self._tile(first, count, row, panel, block)

    def _scale_row(self, first: Index, row: Index) -> None:
        """Its largest value becomes 4 to 8. A usual one is then about 1, and so are the weights."""
        code, lanes, depth = self.code, INNER_STEPS, self.kernel.fixed_depth
        source, zeros = self.image.at((first + row) * depth), code.constant(0, "f32", lanes)
        largest, terms = code.variable(zeros), code.variable(zeros)

        def inputs(at: Index) -> Register:
            return source.at(at).load(lanes) * self.depth_scales.at(at).load(lanes)

        for at in code.range(0, depth, lanes):
            source.at(at + depth).prefetch()
            largest.set(larger(largest.get(), inputs(at).apply("math.absf")))
        quarter = across(largest.get(), larger) * 0.25
        exponent = quarter.bitcast("i32").apply("arith.andi", _EXPONENT_BITS)
        factor = (2 * _BITS_OF_ONE - exponent).bitcast("f32")
        full = self.scheme.tile_rows
        start = self.inputs.at(row // full * (full * self.depth) + row % full * lanes)
        for block in code.range(0, self.depth_blocks):
            for at in code.range(0, self.depth, lanes):
                scaled = inputs(block * self.depth + at) * factor
                start.at(block * (self.block * self.depth) + at * full).store(scaled)
                terms.set(fma(scaled, scaled.shuffle(scaled, _swapped(lanes)), terms.get()))
        for side, signs in enumerate(_SIGNS.tolist()):
            signed = terms.get() * code.constants(signs, "f32")
            self.row_terms.at(2 * row + side).store(across(signed, Register.__add__))
        self.row_scales.at(row).store(exponent.bitcast("f32"))

    def _scale_panel(self, panel: Index, block: Index) -> None:
        stored, by_column = self.weights.as_stored(0, panel, block), self._of_columns(panel, 0)
        by_depth = self.depth_scales.at(self.kernel.fixed_depth + block * self.depth)
        for step in self.code.range(0, self.depth):
            weights = stored.at(step * self.columns).load(self.columns)
            weights = weights if weights.element == "f32" else weights.apply("arith.extf", to="f32")
            scaled = weights * (by_column * by_depth.at(step).load())
            self.panel.at(step * self.columns).store(scaled)

    def _tile(self, first: Index, count: Index, row: Index, panel: Index, block: Index) -> None:
        code, full, columns = self.code, self.scheme.tile_rows, self.columns
        has_blocks, left = self.depth_blocks > 1, code.least(full, count - row)
        sums = self.sums.at(row * columns if has_blocks else 0)
        is_last = code.index(block).compare("==", self.depth_blocks - 1) if has_blocks else None
        if self.is_large:
            with code.when(is_last):
                for i in code.range(0, left):
                    self.epilogue.prefetch(first + row + i, panel * columns, columns)
        tiles = self.block // full if isinstance(self.rows, int) else ceil_div(count, full)
        ahead = self.weights.prefetch(0, panel, block, row // full, tiles, self.scheme.fetch_ahead)
        for height in each_height(code, count - row, self.rows, full):
            tile = _PairingTile(code, FloatMultiplier(), height, columns, self.lanes)
            inputs = self.inputs.at((block * self.block + row) * self.depth)
            tile.multiply_in_pairs(inputs, full, self.panel, self.depth, ahead)
            tile.store(sums, code.index(block).compare(">", 0) if has_blocks else None)
        with code.when(is_last):
            for i in code.range(0, left):
                self._correct(first, row + i, panel, sums.at(i * columns))
            for lanes in panel_widths(code, self.kernel.fixed_columns, columns, panel):
                for i in code.range(0, left):
                    found = {"sums": sums.at(i * columns).load(lanes)}
                    self.epilogue.store(first + row + i, panel * columns, lanes, found)

    def _correct(self, first: Index, row: Index, panel: Index, sums: Pointer) -> None:
        """An infinite input would cancel against its own term, so its row is done again."""
        code, scale, depth = self.code, self.row_scales.at(row).load(), self.kernel.fixed_depth
        for is_finite in code.either(scale.compare("<", inf)):
            if is_finite:
                both = self.row_terms.at(2 * row).load(2)
                sides = [column // self.lanes % 2 for column in range(self.columns)]
                terms = self._of_columns(panel, 2) + both.shuffle(both, sides)
                sums.store((sums.load(self.columns) - terms) * self._of_columns(panel, 1) * scale)
                continue
            tile = RegisterTile(code, FloatMultiplier(), 1, self.columns, self.lanes)
            inputs = self.image.at((first + row) * depth)
            tile.multiply([inputs], self.weights.as_stored(0, panel), depth)
            tile.store(sums)

    def _of_columns(self, panel: Index, line: int) -> Register:
        """Line 0 scales the weights, 1 scales the sums back, and 2 holds the columns' terms."""
        table = self.code.input("column_scales", "f32")
        return table.at((panel * 3 + line) * self.columns).load(self.columns)


def _swapped(lanes: int) -> list[int]:
    return [lane ^ 1 for lane in range(lanes)]
