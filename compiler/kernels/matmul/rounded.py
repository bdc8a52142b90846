"""Inputs that are rounded to bytes, times 4-bit weights. Each run of inputs has its own scale.

for each block of rows and panel of columns in this workgroup's share:
    if the block is new: round its inputs
    for each tile of rows:
        for each run of the depth: multiply integers in registers, scale them, and add them up
        the epilogue

A panel holds, for each block of weights, these one after another:
    codes   [step, column, 4 bytes], with a step's first four codes in the low halves
    scales  [column], as f32, with the zero point in place of the mantissa's last byte
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....models.kernels.matmul import CODES_A_STEP, Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, Index, Pointer, Register
from ..family import Arrays
from ..functions import fma, larger, maximum
from ..fused import Fused, across
from ..instructions import INSTRUCTION_SETS
from ..register_tile import each_height
from ..tiling import block_rows
from .panels import panel_widths
from .prepared_blocks import prepared_blocks

_LARGEST_BYTE = 127
_LEAST_MAGNITUDE = 1e-30
# Adding this leaves the nearest whole number in the low bits of an f32.
_ROUNDER = 1.5 * 2**23
_PREFETCHED_BYTES = 4096


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Rounded(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    columns, blocks = scheme.tile_columns, kernel.fixed_depth // kernel.weight_block

    def in_panels(table: NDArray[Any]) -> NDArray[Any]:
        """From [column, block, word] to [panel, block, word, column]."""
        table = np.pad(table, [(0, -len(table) % columns), (0, 0), (0, 0)])
        return table.reshape(-1, columns, *table.shape[1:]).transpose(0, 2, 3, 1)

    pairs = np.ascontiguousarray(arrays["weights"]).reshape(kernel.fixed_columns, blocks, -1)
    codes = _in_step_order(pairs.view("<u4"))
    scales = arrays["weight_scales"].astype(np.float32).view(np.uint32)
    zero_points = arrays["weight_zero_points"].astype(np.int8).view(np.uint8)
    table = ((scales + 128) >> 8 << 8 | zero_points).reshape(blocks, -1, 1).swapaxes(0, 1)
    return {"weights": np.ascontiguousarray(in_panels(np.concatenate([codes, table], axis=-1)))}


def _in_step_order(words: NDArray[Any]) -> NDArray[Any]:
    """A word's eight codes in the order 0 4 1 5 2 6 3 7, by two exchanges of its middle parts."""
    for shift, part in ((8, 0x0000FF00), (4, 0x00F000F0)):
        differing = (words ^ words >> shift) & part
        words = words ^ differing ^ differing << shift
    return words


class _Rounded:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme = code, kernel, scheme
        self.lanes, self.columns = processor.lanes_for(scheme.tile_columns), scheme.tile_columns
        self.starts = range(0, self.columns, self.lanes)
        self.instructions = INSTRUCTION_SETS[processor.instructions]
        self.by_lane = processor.multiplies_by_lane
        self.epilogue, self.rows = Fused(code, kernel.epilogue), code.extent(kernel.rows)
        self.block = block_rows(kernel.sizes[0], scheme)
        self.run, self.runs = kernel.rounded_run, kernel.fixed_depth // kernel.rounded_run
        self.code_bytes = kernel.weight_block // 2 * self.columns
        self.weight_block_bytes = self.code_bytes + 4 * self.columns
        self.inputs = code.scratch(self.block * kernel.fixed_depth, "i8")
        """[tile, run, row, place in the run], which is the order that they are read in."""
        self.factors = code.scratch(self.block * self.runs * 2, "f32")
        """[tile, run, row], each its scale and minus the sum of its bytes."""
        self.totals = code.scratch(scheme.tile_rows * self.columns, "f32")

    def write(self) -> None:
        code, height = self.code, self.scheme.tile_rows
        panels = -(-self.kernel.fixed_columns // self.columns)
        for first, count, panel in prepared_blocks(
            code, self.rows, self.block, panels, self._round
        ):
            for row in code.range(0, count, height):
                for rows in each_height(code, count - row, self.rows, height):
                    self._multiply(panel, row, rows)
                self._finish(first + row, code.least(height, count - row), panel)

    def _round(self, first: Index, row: Index) -> None:
        """A NaN or an infinity spoils its run's scale, and so its row's results."""
        code, height = self.code, self.scheme.tile_rows
        source = code.input("image", "f32").at((first + row) * self.kernel.fixed_depth)
        for run in code.range(0, self.runs):
            values = source.at(run * self.run).load(self.run)
            magnitude = larger(across(values.apply("math.absf"), maximum), _LEAST_MAGNITUDE)
            shifted = fma(values, magnitude.like(_LARGEST_BYTE) / magnitude, _ROUNDER)
            place = (row // height * self.runs + run) * height + row % height
            whole = shifted.bitcast("i32").apply("arith.trunci", to="i8")
            self.inputs.at(place * self.run).store(whole)
            self.factors.at(2 * place).store(magnitude * (1 / _LARGEST_BYTE))
            self.factors.at(2 * place + 1).store(across(_ROUNDER - shifted, Register.__add__))

    def _multiply(self, panel: Index, row: Index, height: int) -> None:
        code, blocks = self.code, self.kernel.fixed_depth // self.kernel.weight_block
        runs, run_bytes = self.runs // blocks, self.run // 2 * self.columns
        for at in range(0, height * self.columns, self.lanes):
            self.totals.at(at).store(code.constant(0, "f32", self.lanes))
        for block in code.range(0, blocks):
            stored = code.input("weights", "i8").at(
                (panel * blocks + block) * self.weight_block_bytes
            )
            stored.at(_PREFETCHED_BYTES).prefetch(self.weight_block_bytes)
            for run in code.range(0, runs):
                place = row * self.runs + (block * runs + run) * self.scheme.tile_rows
                sums = self._sums(stored.at(run * run_bytes), place, height)
                self._add_scaled(sums, stored.at(self.code_bytes), place)

    def _sums(self, codes: Pointer, place: Index, height: int) -> list[list[Register]]:
        """One run's products for each row and vector of the tile."""
        code, lanes, instructions = self.code, self.lanes, self.instructions
        zero = code.constant(0, "i32", lanes)
        sums = [[code.variable(zero) for _ in self.starts] for _ in range(height)]
        inputs = self.inputs.at(place * self.run).to("i32")
        for step in code.range(0, self.run // CODES_A_STEP):
            words = codes.to("i32").at(step * self.columns)
            for half in (0, 1):
                halves = (
                    words.at(x).load(lanes).apply("arith.shrui", 4 * half) for x in self.starts
                )
                weights = [x.apply("arith.andi", 0x0F0F0F0F).bitcast("i8") for x in halves]
                for row, variables in enumerate(sums):
                    spread = self._spread(inputs, row * self.run // 4 + 2 * step, half)
                    for x, vector in zip(variables, weights, strict=True):
                        x.set(instructions.add_code_products(x.get(), spread, vector))
        return [[instructions.code_sums(x.get()) for x in variables] for variables in sums]

    def _spread(self, words: Pointer, step: Index, half: int) -> Register:
        """Four of a step's eight inputs, in every lane."""
        if not self.by_lane:
            return words.at(step + half).load().broadcast(self.lanes).bitcast("i8")
        both = words.at(step).load(2)
        return both.shuffle(both, [half] * self.lanes).bitcast("i8")

    def _add_scaled(self, sums: Sequence[Sequence[Register]], table: Pointer, place: Index) -> None:
        for vector, column in enumerate(self.starts):
            words = table.to("i32").at(column).load(self.lanes)
            scale = words.apply("arith.andi", -256).bitcast("f32")
            zero_point = words.apply("arith.shli", 24).apply("arith.shrsi", 24)
            zero_point = zero_point.apply("arith.sitofp", to="f32")
            for row, of_row in enumerate(sums):
                factors, total = self.factors.at(2 * (place + row)), self._total(row, column)
                whole = of_row[vector].apply("arith.sitofp", to="f32")
                centred = fma(zero_point, factors.at(1).load(), whole)
                total.store(fma(centred, scale * factors.load(), total.load(self.lanes)))

    def _finish(self, first: Index, count: Index, panel: Index) -> None:
        for lanes in panel_widths(self.code, self.kernel.fixed_columns, self.columns, panel):
            for row in self.code.range(0, count):
                sums = {"sums": self._total(row, 0).load(lanes)}
                self.epilogue.store(first + row, panel * self.columns, lanes, sums)

    def _total(self, row: Index, column: int) -> Pointer:
        return self.totals.at(row * self.columns + column)
