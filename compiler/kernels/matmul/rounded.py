"""Inputs that are rounded to bytes, times 4-bit weights. Each run of inputs has its own scale.

for each block of rows and panel of columns in this workgroup's share:
    if the block is new: round its inputs
    for each tile of rows:
        for each run of the depth: multiply integers in registers, scale them, and add them up
        the epilogue

A single row takes several panels at once, as `one_row.py` explains.

A panel holds, for each block of weights, these one after another:
    codes   [step, column, 4 bytes], with a step's first four codes in the low halves
    scales  [column], as f32 or bf16. A zero point other than 8 takes the mantissa's last byte
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....models.kernels.matmul import CODES_A_STEP, MIDDLE_CODE, Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..family import Arrays
from ..functions import fma, larger, maximum
from ..fused import Fused, across
from ..instructions import INSTRUCTION_SETS
from ..register_tile import each_height
from ..registers import Cursor, Index, Pointer, Register
from ..tiling import block_rows
from . import one_row
from .layout import scale_bytes
from .panels import panel_widths
from .prepared_blocks import prepared_blocks

_LARGEST_BYTE = 127
_LEAST_MAGNITUDE = 1e-30
# Adding this leaves the nearest whole number in the low bits of an f32.
_ROUNDER = 1.5 * 2**23
_PREFETCHED_BYTES = 4096
_CACHED_WORDS = 2**15
_SPARE_REGISTERS = 8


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
    if not kernel.centred_codes:
        zero_points = arrays["weight_zero_points"].astype(np.int8).view(np.uint8)
        scales = (scales + 128) >> 8 << 8 | zero_points
    table = scales.reshape(blocks, -1, 1).swapaxes(0, 1)
    table = (table >> 16).astype("<u2") if kernel.short_scales else table
    parts = (np.ascontiguousarray(in_panels(x)) for x in (codes, table))
    by_block = [x.reshape(*x.shape[:2], -1).view(np.uint8) for x in parts]
    return {"weights": np.concatenate(by_block, axis=-1)}


def _in_step_order(words: NDArray[Any]) -> NDArray[Any]:
    """A word's eight codes in the order 0 4 1 5 2 6 3 7, by two exchanges of its middle parts."""
    ordered = np.array(words)
    for piece in np.array_split(ordered.reshape(-1), ordered.size // _CACHED_WORDS + 1):
        for shift, part in ((8, 0x0000FF00), (4, 0x00F000F0)):
            differing = (piece ^ piece >> shift) & part
            piece[:] ^= differing ^ differing << shift
    return ordered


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
        self.panels = -(-kernel.fixed_columns // self.columns)
        self.weight_blocks = kernel.fixed_depth // kernel.weight_block
        self.code_bytes = kernel.weight_block // 2 * self.columns
        self.weight_block_bytes = self.code_bytes + scale_bytes(kernel) * self.columns
        self.inputs = code.scratch(self.block * kernel.fixed_depth, "i8")
        """[tile, run, row, place in the run], which is the order that they are read in."""
        self.factors = code.scratch(self.block * self.runs * 2, "f32")
        """[tile, run, row], each its scale and what the zero point takes off."""
        self.totals = code.scratch(scheme.tile_rows * self.columns, "f32")
        self.unpacked: Pointer | None = None
        """A panel's codes as bytes. On NEON, unpacking for each tile takes a fifth of its time."""
        if self.by_lane and self.block > scheme.tile_rows:
            self.unpacked = code.scratch(kernel.fixed_depth // 4 * self.columns, "i32")

    def write(self) -> None:
        for is_one in one_row.cases(self.code, self.rows):
            if is_one:
                self._round(0, 0)
                columns = self.kernel.fixed_columns, self.columns
                one_row.write(
                    self.code, self.epilogue, columns, self._sequences(), self._multiply_one
                )
            else:
                self._tile_by_tile()

    def _sequences(self) -> int:
        """NEON adds to no total in memory, so each needs a register, beside sums and codes."""
        registers = self.code.processor.hardware.registers - _SPARE_REGISTERS
        fitting = registers // len(self.starts) - 2
        return max(min(one_row.SEQUENCES, fitting), 1) if self.by_lane else one_row.SEQUENCES

    def _tile_by_tile(self) -> None:
        code, height = self.code, self.scheme.tile_rows
        for first, count, panel in prepared_blocks(
            code, self.rows, self.block, self.panels, self._round
        ):
            if self.unpacked:
                self._unpack(panel, self.unpacked)
            for row in code.range(0, count, height):
                for rows in each_height(code, count - row, self.rows, height):
                    self._multiply(panel, row, rows)
                self._finish(first + row, code.least(height, count - row), panel)

    def _multiply_one(self, panels: Sequence[Index], target: Pointer) -> None:
        code, zero = self.code, self.code.constant(0, "f32", self.lanes)
        totals = [[code.variable(zero) for _ in self.starts] for _ in panels]
        code.free_registers()
        for block in code.range(0, self.weight_blocks):
            for codes, place in self._runs_of(block, 0):
                for panel, variables in zip(panels, totals, strict=True):
                    stored = self._stored(panel, block)
                    # LLVM would keep an address for each far offset, and spill those.
                    stored = Cursor(stored).get() if self.by_lane else stored
                    [sums] = self._sums(stored.at(codes), place, 1)
                    for column, total, x in zip(self.starts, variables, sums, strict=True):
                        total.set(self._scaled(x, stored, column, place, total.get()))
                    code.settle(variables)
        for i, total in enumerate(chain(*totals)):
            target.at(i * self.lanes).store(total.get())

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
            scale = magnitude * (1 / _LARGEST_BYTE)
            less = across(_ROUNDER - shifted, Register.__add__)
            self.factors.at(2 * place).store(scale)
            self.factors.at(2 * place + 1).store(
                less * MIDDLE_CODE * scale if self.kernel.centred_codes else less
            )

    def _multiply(self, panel: Index, row: Index, height: int) -> None:
        code = self.code
        for at in range(0, height * self.columns, self.lanes):
            self.totals.at(at).store(code.constant(0, "f32", self.lanes))
        for block in code.range(0, self.weight_blocks):
            stored = self._stored(panel, block)
            if not self.unpacked:
                stored.at(_PREFETCHED_BYTES).prefetch(self.weight_block_bytes)
            for codes, place in self._runs_of(block, row):
                start = stored.at(codes)
                if self.unpacked:
                    start = self.unpacked.to("i8").at(2 * (block * self.code_bytes + codes))
                sums = self._sums(start, place, height, bool(self.unpacked))
                for vector, column in enumerate(self.starts):
                    for i, of_row in enumerate(sums):
                        total = self._total(i, column)
                        before = total.load(self.lanes)
                        total.store(self._scaled(of_row[vector], stored, column, place + i, before))

    def _unpack(self, panel: Index, target: Pointer) -> None:
        """To [step, half, column, 4 bytes]."""
        steps = self.kernel.weight_block // CODES_A_STEP
        for block in self.code.range(0, self.weight_blocks):
            stored = self._stored(panel, block)
            stored.at(_PREFETCHED_BYTES).prefetch(self.weight_block_bytes)
            for step in self.code.range(0, steps):
                for half in (0, 1):
                    line = target.at(((block * steps + step) * 2 + half) * self.columns)
                    for x, vector in zip(self.starts, self._codes(stored, step, half), strict=True):
                        line.at(x).store(vector)

    def _codes(
        self, start: Pointer, step: Index, half: int, unpacked: bool = False
    ) -> list[Register]:
        """Four of a step's eight for each column, each in a byte."""
        if unpacked:
            words = start.to("i32").at((2 * step + half) * self.columns)
            return [words.at(x).load(self.lanes) for x in self.starts]
        words = start.to("i32").at(step * self.columns)
        halves = (words.at(x).load(self.lanes).apply("arith.shrui", 4 * half) for x in self.starts)
        return [x.apply("arith.andi", 0x0F0F0F0F) for x in halves]

    def _stored(self, panel: Index, block: Index) -> Pointer:
        number = panel * self.weight_blocks + block
        return self.code.input("weights", "i8").at(number * self.weight_block_bytes)

    def _runs_of(self, block: Index, row: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over a block's runs: where each one's codes begin, and the place of its inputs."""
        runs = self.runs // self.weight_blocks
        for run in self.code.range(0, runs):
            place = row * self.runs + (block * runs + run) * self.scheme.tile_rows
            yield run * (self.run // 2 * self.columns), place

    def _sums(
        self, codes: Pointer, place: Index, height: int, unpacked: bool = False
    ) -> list[list[Register]]:
        """One run's products for each row and vector of the tile."""
        code, lanes, instructions = self.code, self.lanes, self.instructions
        zero, steps = code.constant(0, "i32", lanes), self.run // CODES_A_STEP
        sums = [[code.variable(zero) for _ in self.starts] for _ in range(height)]
        inputs = self.inputs.at(place * self.run).to("i32")
        for step in range(steps) if height == 1 else code.range(0, steps):
            for half in (0, 1):
                weights = [x.bitcast("i8") for x in self._codes(codes, step, half, unpacked)]
                for row, variables in enumerate(sums):
                    spread = self._spread(inputs, row * self.run // 4 + 2 * step, half)
                    for x, vector in zip(variables, weights, strict=True):
                        x.set(instructions.add_code_products(x.get(), spread, vector))
            if height == 1:
                code.settle(sums[0])
        return [[instructions.code_sums(x.get()) for x in variables] for variables in sums]

    def _spread(self, words: Pointer, step: Index, half: int) -> Register:
        """Four of a step's eight inputs, in every lane."""
        if not self.by_lane:
            return words.at(step + half).load().broadcast(self.lanes).bitcast("i8")
        both = words.at(step).load(2)
        return both.shuffle(both, [half] * self.lanes).bitcast("i8")

    def _scaled(
        self, sums: Register, stored: Pointer, column: int, place: Index, total: Register
    ) -> Register:
        """The total, plus a run's sums under the scales of their inputs and of their weights."""
        table = stored.at(self.code_bytes).to("i16" if self.kernel.short_scales else "i32")
        words = table.at(column).load(self.lanes)
        if self.kernel.short_scales:
            words = words.apply("arith.extui", to="i32").apply("arith.shli", 16)
        scale, less = (self.factors.at(2 * place + i).load() for i in (0, 1))
        whole = sums.apply("arith.sitofp", to="f32")
        if self.kernel.centred_codes:
            return fma(fma(whole, scale, less), words.bitcast("f32"), total)
        zero_point = words.apply("arith.shli", 24).apply("arith.shrsi", 24)
        centred = fma(zero_point.apply("arith.sitofp", to="f32"), less, whole)
        return fma(centred, words.apply("arith.andi", -256).bitcast("f32") * scale, total)

    def _finish(self, first: Index, count: Index, panel: Index) -> None:
        for lanes in panel_widths(self.code, self.kernel.fixed_columns, self.columns, panel):
            for row in self.code.range(0, count):
                sums = {"sums": self._total(row, 0).load(lanes)}
                self.epilogue.store(first + row, panel * self.columns, lanes, sums)

    def _total(self, row: Index, column: int) -> Pointer:
        return self.totals.at(row * self.columns + column)
