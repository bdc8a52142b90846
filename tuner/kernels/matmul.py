"""Matrix products and direct convolutions.

for each block of rows and panel of columns in this workgroup's share:
    for each block of the depth:
        for each tile of rows:
            for each tap: multiply, in registers
            after the last block of the depth: the epilogue
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...models.kernels.blocks import block_rows
from ...models.kernels.families import Matmul
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from .code import Code, Index, Pointer, Value, ceil_div, digits, flat
from .fused import Fused, reduced
from .images import Image, corner_of
from .instructions import INSTRUCTION_SETS
from .panels import Arrays, PanelReader, Panels, panel_widths
from .register_tile import ByteMultiplier, FloatMultiplier, RegisterTile, each_height

_SHORT_TAP_STEPS = 32


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Matmul(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    return _panels(kernel, scheme, processor).pack(arrays) if kernel.constant_weights else {}


def _panels(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Panels:
    instructions = INSTRUCTION_SETS[processor.instructions]
    floats = kernel.input == "f32"
    multiplier = FloatMultiplier() if floats else ByteMultiplier(instructions, kernel.input)
    return Panels(kernel, multiplier, scheme.tile_columns, scheme.block_depth or kernel.depth)


@dataclass(frozen=True)
class _Unit:
    """A block of rows times a panel."""

    batch: Index
    group: Index
    phase: Index
    matrix: Index
    panel: Index
    first_row: Index
    end_row: Index


class _Matmul:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme = code, kernel, scheme
        self.lanes = processor.lanes_for(scheme.tile_columns)
        self.panels = _panels(kernel, scheme, processor)
        self.weights = PanelReader(code, self.panels)
        self.epilogue = Fused(code, kernel.epilogue)
        self.image = Image(
            code,
            code.input("image", kernel.element),
            kernel.windows,
            kernel.groups * kernel.depth,
            None if kernel.fill is None else self.epilogue.uniform[kernel.fill],
            kernel.planar,
        )
        self.rows = code.extent(kernel.rows, kernel.pixels)
        self.block_rows = block_rows(kernel.sizes[0], scheme)
        # Between blocks of the depth, the sums of all a block's tiles wait in memory.
        waiting = self.block_rows if self.panels.blocks > 1 else scheme.tile_rows
        self.sums = code.scratch(waiting * scheme.tile_columns, self.panels.multiplier.sum_type)

    def write(self) -> None:
        code, kernel, scheme = self.code, self.kernel, self.scheme
        matrices = [code.extent(kernel.batch), kernel.groups, kernel.phases]
        loops = [*matrices, ceil_div(self.rows, self.block_rows), self.panels.count]
        for number in code.share(loops[0] * loops[1] * loops[2] * loops[3] * loops[4]):
            batch, group, phase, row_block, panel = digits(number, loops)
            first = row_block * self.block_rows
            end = code.least(first + self.block_rows, self.rows)
            unit = _Unit(
                batch, group, phase, flat([batch, group, phase], matrices), panel, first, end
            )
            for block in code.range(0, self.panels.blocks):
                weights = self.weights.block(unit.matrix, panel, block)
                for row in code.range(first, end, scheme.tile_rows):
                    self._tile(unit, block, row, weights)

    def _tile(self, unit: _Unit, block: Index, row: Index, weights: Pointer) -> None:
        code, scheme, blocks = self.code, self.scheme, self.panels.blocks
        sums = self.sums.at((row - unit.first_row) * scheme.tile_columns if blocks > 1 else 0)
        for height in each_height(code, unit.end_row - row, self.rows, scheme.tile_rows):
            tile = RegisterTile(
                code, self.panels.multiplier, height, scheme.tile_columns, self.lanes
            )
            if blocks > 1:
                with code.when(code.index(block).compare(">", 0)):
                    tile.load(sums)
            self._multiply(tile, height, unit, block, row, weights)
            tile.store(sums)
        last_block = code.index(block).compare("==", blocks - 1) if blocks > 1 else None
        with code.when(last_block):
            for lanes in panel_widths(code, self.kernel.columns, scheme.tile_columns, unit.panel):
                for i in code.range(0, code.least(scheme.tile_rows, unit.end_row - row)):
                    self._finish(unit, row + i, sums.at(i * scheme.tile_columns).load(lanes))

    def _multiply(
        self,
        tile: RegisterTile,
        height: int,
        unit: _Unit,
        block: Index,
        row: Index,
        weights: Pointer,
    ) -> None:
        code, panels, scheme = self.code, self.panels, self.scheme
        # Rows past the end, which only a size known at run time leaves, repeat the last one.
        exact = isinstance(self.rows, int)
        rows = [row + i if exact else code.least(row + i, self.rows - 1) for i in range(height)]
        corners = [self._place(unit, x)[:2] for x in rows]
        channel = unit.group * self.kernel.depth + block * panels.block_depth
        tiles, number = (
            self.block_rows // scheme.tile_rows,
            (row - unit.first_row) // scheme.tile_rows,
        )
        prefetch = self.weights.prefetch(unit.matrix, unit.panel, block, number, tiles)
        # With few steps a tap, testing each tap for padding would take as long as multiplying.
        short = panels.tap_steps < _SHORT_TAP_STEPS
        # Inside, a last step may read on into the next pixel: its weights there are 0.
        spare = self.kernel.groups * self.kernel.depth >= panels.multiplier.depth - 1
        whole_steps = panels.tap_steps * panels.multiplier.depth if spare else panels.block_depth
        for inside in code.either(self.image.holds([x for _, x in corners]) if short else None):
            for tap, offsets in self._taps():
                pixels = [
                    self.image.pixel(image, corner, offsets, inside) for image, corner in corners
                ]
                tile.multiply(
                    [pixel.at(channel * self.image.channel_stride) for pixel in pixels],
                    weights.at(tap * (panels.tap_steps * scheme.tile_columns)),
                    whole_steps if inside else panels.block_depth,
                    stride=self.image.channel_stride,
                    unrolled=scheme.unrolled,
                    prefetch=prefetch and prefetch.after(tap * panels.tap_steps),
                )

    def _taps(self, done: tuple[Index, ...] = ()) -> Iterator[tuple[Index, list[Index]]]:
        """Nested loops over the filter: each tap's number, and its offsets in the image."""
        windows = self.kernel.windows
        if len(done) < len(windows):
            for tap in self.code.range(0, windows[len(done)].used_taps):
                yield from self._taps((*done, tap))
            return
        offsets = [tap * window.dilation for tap, window in zip(done, windows, strict=True)]
        yield flat(done, [window.used_taps for window in windows]), offsets

    def _place(self, unit: _Unit, row: Index) -> tuple[Index, list[Index], Index]:
        """A row's image, the corner of its window there, and its row in the result."""
        windows, images = self.kernel.windows, self.code.extent(self.kernel.rows)
        image, *outputs = digits(row, [images, *(w.outputs // w.spacing for w in windows)])
        phases = digits(unit.phase, [window.spacing for window in windows])
        pairs = list(map(corner_of, windows, outputs, phases))
        if self.kernel.phases > 1:
            row = flat([image, *(x for _, x in pairs)], [1, *(w.outputs for w in windows)])
        before = 0 if unit.batch == 0 else unit.batch * images
        row = row + before * (self.kernel.pixels * self.kernel.phases)
        return before + image, [corner for corner, _ in pairs], row

    def _finish(self, unit: _Unit, row: Index, sums: Value) -> None:
        image, corner, result_row = self._place(unit, row)
        computed = {"sums": sums}
        if isinstance(multiplier := self.panels.multiplier, ByteMultiplier):
            column_sums = self.weights.column_sums(unit.matrix, unit.panel).load(sums.lanes)
            computed["column-sums"] = column_sums
            if multiplier.input_offset:
                computed["sums"] = sums - column_sums * multiplier.input_offset
            if self.kernel.epilogue.has("row-sums"):
                computed["row-sums"] = self._row_sum(unit, image, corner)
        column = unit.group * self.kernel.columns + unit.panel * self.scheme.tile_columns
        self.epilogue.store(result_row, column, sums.lanes, computed)

    def _row_sum(self, unit: _Unit, image: Index, corner: list[Index]) -> Value:
        """The sum of a row's inputs, which weights with a zero point need."""
        code, kernel = self.code, self.kernel
        widen = "arith.extui" if kernel.input == "u8" else "arith.extsi"
        total = code.variable(code.constant(0, "i32"))
        for _, offsets in self._taps():
            inputs = self.image.pixel(image, corner, offsets).at(unit.group * kernel.depth)

            def terms(at: Index, lanes: int, inputs: Pointer = inputs) -> list[Value]:
                return [inputs.at(at).load(lanes).apply(widen, to="i32")]

            [part] = reduced(code, ["sum"], kernel.depth, 2 * self.lanes, terms, "i32")
            total.set(total.get() + part)
        return total.get()
