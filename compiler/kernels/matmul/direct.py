"""Matrix products and direct convolutions.

for each block of rows and panel of columns in this workgroup's share:
    for each block of the depth:
        for each tile of rows:
            for each tap: multiply, in registers
            after the last block of the depth: the epilogue
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from ....models.kernels.matmul import NARROW_WEIGHTS, Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.windows import Window
from ..code import Code, ceil_div, digits, flat, size_product
from ..family import Arrays
from ..fused import Fused
from ..images import Image, each_tap
from ..lane_tiles import LaneTile, PairedTile, tile_for
from ..multipliers import ByteMultiplier, WordMultiplier
from ..register_tile import RegisterTile, each_height, multiply_together
from ..registers import Index, Pointer, Register
from ..sharing import share_of
from ..tiling import block_rows
from . import one_row
from .layout import (
    MOST_UNROLLED_TAPS,
    MOST_UNSTAGED_ROWS,
    block_depth,
    multiplier_for,
    pairs_blocks,
    takes_spans,
    widens_blocks,
    widens_bytes,
)
from .packed_rows import PackedRows
from .panels import PanelReader, Panels
from .places import Corner, Places, Unit
from .prepared_blocks import BlockCopy, LastBlock
from .row_pairs import BlockPairs
from .row_sums import row_sum, row_sum_by_products
from .words import BlockWords, Words

_SHORT_TAP_STEPS = 32
_UNROLLED_TAP_STEPS = 4
_LEAST_TILES_A_LINE = 8
_ONE_ROW_PARTS = 4
_MOST_NEON_PART_COLUMNS = 20
"""The sums of four wider parts would leave too few registers for their operands."""


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Matmul(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    return panels_of(kernel, scheme, processor).pack(arrays) if kernel.constant_weights else {}


def image_of(code: Code, kernel: Matmul, epilogue: Fused, windows: Sequence[Window]) -> Image:
    fill = None if kernel.fill is None else epilogue.uniform[kernel.fill]
    start = code.input("image", kernel.element)
    return Image(
        code, start, windows, code.extent(kernel.groups, kernel.depth), fill, kernel.planar
    )


def panels_of(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Panels:
    multiplier = multiplier_for(kernel, processor, scheme.block_depth)
    narrow = kernel.weights in NARROW_WEIGHTS or widens_bytes(kernel, processor)
    depth = block_depth(kernel, scheme)
    return Panels(kernel, multiplier, scheme.tile_columns, depth, narrow)


def _has_few_borders(kernel: Matmul, height: int) -> bool:
    """Whether a padded window is shallow, and most tiles lie inside the image."""
    if not any(x.is_padded for x in kernel.windows) or kernel.input != "f32":
        return False
    last = kernel.windows[-1]
    is_long = last.typical_outputs // last.spacing >= _LEAST_TILES_A_LINE * height
    return is_long and kernel.fixed_depth <= _UNROLLED_TAP_STEPS


class _Matmul:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme, self.processor = code, kernel, scheme, processor
        self.lanes = processor.lanes_for(scheme.tile_columns)
        self.cache_bytes = processor.hardware.l2_bytes // 2
        self.panels = panels_of(kernel, scheme, processor)
        self.weights = PanelReader(code, self.panels, self.lanes)
        self.epilogue = Fused(code, kernel.epilogue)
        self.image = image_of(code, kernel, self.epilogue, kernel.windows)
        self.places = Places(code, kernel, self.image)
        self.rows = self.places.rows
        self.depth, self.has_blocks = code.extent(kernel.depth), self.weights.blocks != 1
        self.block_rows = block_rows(kernel.sizes[0], scheme)
        # Between blocks of the depth, the sums of all a block's tiles wait in memory.
        waiting = self.block_rows if self.has_blocks else scheme.tile_rows
        self.sums = code.scratch(waiting * scheme.tile_columns, self.panels.multiplier.sum_type)
        self.streams_one_row = one_row.suits_floats(self.panels) and not code.band
        self.words: Words | None = None
        self.block_copy: BlockCopy | None = None
        multiplier = self.panels.multiplier
        if isinstance(multiplier, WordMultiplier) and widens_blocks(kernel, scheme, processor):
            self.block_copy = BlockWords(code, kernel, multiplier, self.block_rows, self.lanes)
        elif isinstance(multiplier, WordMultiplier):
            self.words = Words(code, self.panels, multiplier, scheme.tile_rows, self.lanes)
        elif pairs_blocks(kernel, scheme, processor):
            self.block_copy = BlockPairs(code, kernel, self.block_rows, scheme.tile_rows)
        elif scheme.packs_inputs:
            self.block_copy = PackedRows(code, kernel, self.block_rows)
        self.row_sums: Pointer | None = None
        """Of a block's rows, kept for all its panels."""
        if isinstance(multiplier, ByteMultiplier) and multiplier.weight_offset:
            self.row_sums = code.scratch(self.block_rows, "i32")
            self.summed_block = LastBlock(code)

    def write(self) -> None:
        code = self.code
        for is_one in one_row.cases(code, self.rows) if self.streams_one_row else [False]:
            if is_one:
                one_row.write_floats(code, self.epilogue, self.panels, self.weights, self.processor)
            else:
                self._unit_by_unit()

    def _unit_by_unit(self) -> None:
        code, kernel = self.code, self.kernel
        matrices = [code.extent(kernel.batch), kernel.groups, kernel.phases]
        blocks = ceil_div(self.rows - self.places.first, self.block_rows)
        order = -1 if self.scheme.columns_first else 1
        loops = [*matrices, *[blocks, self.weights.count][::order]]
        for number in share_of(code, size_product(loops)):
            batch, group, phase, *inner = digits(number, loops)
            row_block, panel = inner[::order]
            first = self.places.first + row_block * self.block_rows
            end = code.least(first + self.block_rows, self.rows)
            unit = Unit(
                batch, group, phase, flat([batch, group, phase], matrices), panel, first, end
            )
            if self.row_sums:
                self._sum_rows(unit, number // self.weights.count, self.row_sums)
            if self.block_copy:
                taps_of = partial(self._taps, unit)
                self.block_copy.take(number // self.weights.count, end - first, taps_of)
            for by_row in self._ways():
                (self._row_by_row if by_row else self._tile_by_tile)(unit)

    def _sum_rows(self, unit: Unit, block: Index, target: Pointer) -> None:
        code, multiplier = self.code, self.panels.multiplier
        assert isinstance(multiplier, ByteMultiplier)
        with self.summed_block.when_new(block):
            for row in code.range(unit.first_row, unit.end_row):
                taps = (x for _, x in self._taps(unit, row - unit.first_row))
                total = row_sum_by_products(code, self.kernel, taps, self.lanes, multiplier)
                target.at(row - unit.first_row).store(total)

    def _ways(self) -> Iterable[bool]:
        """Whether each row takes a whole panel as it is stored, for each case that can occur."""
        kernel = self.kernel
        if kernel.input != "f32" or kernel.windows or not kernel.constant_weights:
            return [False]
        if self.streams_one_row or self.code.band:
            return [False]
        most = MOST_UNSTAGED_ROWS if kernel.weights == "u4" else 1
        if isinstance(self.rows, int):
            return [self.rows <= most]
        return self.code.either(self.rows.compare("<=", most))

    def _row_by_row(self, unit: Unit) -> None:
        for row in self.code.range(unit.first_row, unit.end_row):
            place = self.places.of(unit, row)
            inputs = self.image.pixel(place.image, [], []).at(unit.group * self.depth)
            if self.kernel.weights == "u4":
                self.weights.codes.multiply(inputs, unit.panel, self.sums)
            else:
                self._multiply_in_parts(inputs, self.weights.as_stored(unit.matrix, unit.panel))
            for at, lanes in self.weights.vectors_of(unit.panel):
                self._finish(unit, row, place.result_row, at, self.sums.at(at).load(lanes))

    def _multiply_in_parts(self, row: Pointer, panel: Pointer) -> None:
        columns, count = self.scheme.tile_columns, _ONE_ROW_PARTS
        if self.processor.multiplies_by_lane and columns > _MOST_NEON_PART_COLUMNS:
            count //= 2
        steps, rest = divmod(self.kernel.fixed_depth, count)
        *parts, (last_inputs, last_weights) = (
            (row.at(i * steps), panel.at(i * steps * columns)) for i in range(count + 1)
        )
        first, *others = multiply_together(
            self.code, self.panels.multiplier, parts, steps, columns, self.lanes
        )
        first.multiply([last_inputs], last_weights, rest)
        for tile in others:
            first.add(tile)
        first.store(self.sums)

    def _tile_by_tile(self, unit: Unit) -> None:
        for block in self.code.range(0, self.weights.blocks):
            weights = self.weights.block(unit.matrix, unit.panel, block)
            for row in self.code.range(unit.first_row, unit.end_row, self.scheme.tile_rows):
                self._tile(unit, block, row, weights)

    def _tile(self, unit: Unit, block: Index, row: Index, weights: Pointer) -> None:
        code, scheme, blocks = self.code, self.scheme, self.weights.blocks
        sums = self.sums.at((row - unit.first_row) * scheme.tile_columns if self.has_blocks else 0)
        last_block = code.index(block).compare("==", blocks - 1) if self.has_blocks else None
        count = code.least(scheme.tile_rows, unit.end_row - row)
        if self.kernel.epilogue.memory_bytes > self.cache_bytes:
            with code.when(last_block):
                for _, result_row in self.places.result_rows(unit, row, count):
                    self.epilogue.prefetch(result_row, self._column(unit), scheme.tile_columns)
        for first, height, is_inside in self._parts(unit, row):
            shape = self.panels.multiplier, height, scheme.tile_columns
            is_paired = isinstance(self.block_copy, BlockPairs)
            tile = (
                PairedTile(code, *shape, self.lanes)
                if is_paired
                else tile_for(code, self.processor, *shape)
            )
            self._multiply(tile, height, unit, block, row + first, weights, is_inside)
            later = code.index(block).compare(">", 0) if self.has_blocks else None
            tile.store(sums.at(first * scheme.tile_columns), later)
        with code.when(last_block):
            for at, lanes in self.weights.vectors_of(unit.panel):
                for i, result_row in self.places.result_rows(unit, row, count):
                    found = sums.at(i * scheme.tile_columns + at).load(lanes)
                    self._finish(unit, row + i, result_row, at, found)

    def _parts(self, unit: Unit, row: Index) -> Iterator[tuple[Index, int, bool]]:
        """Code for the parts that a tile is multiplied in: each one's first row, its height, and
        whether it is known to lie inside the image.

        NEON has no registers to test many rows for padding at each of a shallow window's taps.
        """
        code, full, left = self.code, self.scheme.tile_rows, unit.end_row - row
        if not (self.processor.multiplies_by_lane and _has_few_borders(self.kernel, full)):
            yield from ((0, x, False) for x in each_height(code, left, self.rows, full))
            return
        for inside in code.either(self.places.is_inside(unit, row, full)):
            if inside:
                yield 0, full, True
            else:
                yield from ((i, 1, False) for i in code.range(0, code.least(full, left)))

    def _multiply(
        self,
        tile: RegisterTile,
        height: int,
        unit: Unit,
        block: Index,
        row: Index,
        weights: Pointer,
        is_inside: bool,
    ) -> None:
        code, panels, scheme = self.code, self.panels, self.scheme
        channel = unit.group * self.depth + block * panels.block_depth
        tiles, number = self._tiles_of(unit), (row - unit.first_row) // scheme.tile_rows
        # A single row reads its weights once, in order, which the hardware foresees by itself.
        distance = scheme.fetch_ahead * (height > 1)
        ahead = self.weights.prefetch(unit.matrix, unit.panel, block, number, tiles, distance)
        if self.block_copy:
            start, depth = block * panels.block_depth, panels.multiplier.depth * panels.block_steps
            rows = [self.block_copy.row(row - unit.first_row + i).at(start) for i in range(height)]
            return tile.multiply(rows, weights, depth, unrolled=scheme.unrolled, prefetches=ahead)
        # Inside, a last step may read on into the next pixel: its weights there are 0.
        spare = self.kernel.groups * self.kernel.sizes[2] >= panels.multiplier.depth - 1
        whole_steps = panels.tap_steps * panels.multiplier.depth if spare else panels.block_depth
        few_taps = all(x.used_taps <= MOST_UNROLLED_TAPS for x in self.kernel.windows[-1:])
        # With few steps a tap, finding each row's tap would take as long as multiplying.
        sorts = not is_inside and self.kernel.windows and panels.tap_steps < _SHORT_TAP_STEPS
        test = self.places.is_inside(unit, row, height) if sorts else None
        for inside in [True] if is_inside else code.either(test):
            find = self.places.corners_in_line if inside else self.places.corners
            corners = find(unit, row, height)
            if (
                inside
                and isinstance(tile, LaneTile)
                and takes_spans(self.kernel, scheme, self.processor)
            ):
                self._multiply_spans(tile, corners[0], weights)
                continue
            unrolled = inside and few_taps and panels.tap_steps <= _UNROLLED_TAP_STEPS
            depth, windows = (
                whole_steps if inside else self.weights.depth_of(block),
                self.kernel.windows,
            )
            taps = each_tap(code, windows, unrolled)
            if self._has_dense_lines(inside) and (
                self.processor.multiplies_by_lane or not unrolled
            ):
                line, depth = windows[-1].used_taps, windows[-1].used_taps * panels.block_depth
                taps = ((x * line, [*offsets, 0]) for x, offsets in each_tap(code, windows[:-1]))
            for tap, offsets in taps:
                pixels = [
                    self.image.channels(image, corner, offsets, inside) for image, corner in corners
                ]
                rows = [pixel.at(channel * stride) for pixel, stride in pixels]
                if self.words:
                    assert isinstance(depth, int)
                    rows = (
                        self.words.of_line(rows, offsets[-1], depth)
                        if unrolled
                        else self.words.of_rows(rows, depth)
                    )
                tile.multiply(
                    rows,
                    weights.at(tap * (panels.tap_steps * scheme.tile_columns)),
                    depth,
                    stride=[stride for _, stride in pixels],
                    unrolled=scheme.unrolled,
                    prefetches=[x.after(tap * panels.tap_steps) for x in ahead],
                )
        return None

    def _multiply_spans(self, tile: LaneTile, corner: Corner, weights: Pointer) -> None:
        *outer, last = self.kernel.windows
        columns, depth, taps = self.scheme.tile_columns, self.kernel.fixed_depth, last.used_taps
        for line, offsets in each_tap(self.code, outer):
            first, apart = self.image.channels(*corner, [*offsets, 0], sure=True)
            few = taps * depth <= MOST_UNROLLED_TAPS
            for channel in range(depth) if few else self.code.range(0, depth):
                panel = weights.at((line * (taps * depth) + channel) * columns)
                tile.multiply_span(
                    first.at(channel * apart), last.stride, taps, panel, depth * columns
                )

    def _has_dense_lines(self, inside: bool) -> bool:
        """Whether a window's short taps along a line lie side by side, and so count as one."""
        kernel, panels = self.kernel, self.panels
        if (
            not kernel.windows
            or self.words
            or self.has_blocks
            or panels.tap_steps >= _SHORT_TAP_STEPS
        ):
            return False
        last, step = kernel.windows[-1], panels.multiplier.depth
        step *= 1 + panels.multiplier.multiplies_matrices
        is_dense = last.dilation == kernel.groups == 1 and panels.block_depth % step == 0
        return (
            is_dense
            and not kernel.planar
            and (inside or not any(x.is_padded for x in kernel.windows))
        )

    def _tiles_of(self, unit: Unit) -> Index:
        """Those that fetch ahead, which a last one of a single row does not.

        A short sentence fills little of a block, and its few tiles must fetch a whole panel.
        """
        if isinstance(self.rows, int) or self.kernel.has_pixels:
            return self.block_rows // self.scheme.tile_rows
        return ceil_div(unit.end_row - unit.first_row - 1, self.scheme.tile_rows)

    def _finish(
        self, unit: Unit, row: Index, result_row: Index, column: Index, sums: Register
    ) -> None:
        """For the sums from one of the panel's columns on."""
        computed = {"sums": sums}
        if (multiplier := self.panels.multiplier).sum_type == "i32":
            column_sums = (
                self.weights.column_sums(unit.matrix, unit.panel).at(column).load(sums.lanes)
            )
            computed["column-sums"] = column_sums
            if isinstance(multiplier, ByteMultiplier) and multiplier.input_offset:
                computed["sums"] = sums - column_sums * multiplier.input_offset
            if isinstance(multiplier, ByteMultiplier) and multiplier.weight_offset:
                computed["sums"] = sums - self._row_sum(unit, row) * multiplier.weight_offset
            if self.kernel.epilogue.has("row-sums"):
                computed["row-sums"] = self._row_sum(unit, row)
        self.epilogue.store(result_row, self._column(unit) + column, sums.lanes, computed)

    def _column(self, unit: Unit) -> Index:
        return (
            unit.group * self.code.extent(self.kernel.columns)
            + unit.panel * self.scheme.tile_columns
        )

    def _row_sum(self, unit: Unit, row: Index) -> Register:
        if self.row_sums:
            return self.row_sums.at(row - unit.first_row).load()
        taps = (x for _, x in self._taps(unit, row - unit.first_row))
        return row_sum(self.code, self.kernel, taps, self.lanes)

    def _taps(self, unit: Unit, row: Index) -> Iterator[tuple[Index, Pointer]]:
        """A loop over the taps of one of the block's rows: each one's number and its inputs."""
        place = self.places.of(unit, unit.first_row + row)
        for tap, offsets in each_tap(self.code, self.kernel.windows):
            pixel = self.image.pixel(place.image, place.corner, offsets)
            yield tap, pixel.at(unit.group * self.depth)
