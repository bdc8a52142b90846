"""One level of Strassen's algorithm: a product in seven eighths of the multiplications.

Two neighbouring rows times two neighbouring panels, with the depth in halves, are a product of
2 x 2 matrices. Seven products of sums give it, where the direct way takes eight.

for each block of pairs of rows, and pair of panels, in this workgroup's share:
    if the block is new: make the sums of its inputs
    if the sums of its weights are not stored: make them
    for each product, block of the depth and tile of pairs:
        multiply, in registers
        after the last of them: add the products up, and the epilogue
"""

from collections.abc import Sequence
from math import gcd, prod

import numpy as np

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.scheme import KernelScheme
from ....models.scheme import divisors
from ..code import Code, Index, Register, digits
from ..family import Arrays
from ..functions import combinations
from ..fused import Fused
from ..images import corner_of, each_tap
from ..register_tile import Prefetch, RegisterTile, each_height, multiply_together
from ..tiling import block_rows
from . import direct
from .direct import image_of
from .layout import (
    LEAST_PAIRED_ROWS,
    product_rows,
    strassen_depth,
    sums_weights_as_it_runs,
    widens_bytes,
    widens_floats,
)
from .panels import panel_widths
from .prepared_blocks import prepared_blocks
from .strassen_weights import PRODUCTS, WeightSums, pack_sums
from .summands import Summands

# For each product, how much it takes of the quarters 11, 12, 21 and 22.
_OF_INPUTS = np.array(
    [
        [0, 0, 1, 1],
        [1, 0, 0, 0],
        [0, 0, 0, 1],
        [1, 1, 0, 0],
        [1, 0, 0, 1],
        [-1, 0, 1, 0],
        [0, 1, 0, -1],
    ]
)
# For each quarter of the result, how much it takes of the products.
_OF_PRODUCTS = np.array(
    [[0, 0, 1, -1, 1, 0, 1], [0, 1, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0], [-1, 1, 0, 0, 1, 1, 0]]
)
# A row that is paired with itself needs only the first four, as the quarters 21 and 12.
_OF_PRODUCTS_ALONE = _OF_PRODUCTS[[2, 1], :4]
_LONGEST_RUN = 128
_MOST_WIDENED_DEPTH = 256


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    """Few rows take the direct way, where that reads weights of half the bits."""
    rows, has_direct = code.index(code.extent(kernel.rows)), _has_direct_way(kernel, processor)
    for few in code.either(rows.compare("<", LEAST_PAIRED_ROWS) if has_direct else None):
        if few:
            direct.generate(code, kernel, _for_few_rows(kernel, scheme), processor)
        else:
            _Strassen(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    packed = Arrays()
    if not sums_weights_as_it_runs(kernel):
        packed |= pack_sums(arrays, kernel, scheme.tile_columns, Summands(kernel, processor))
    if widens_bytes(kernel, processor) or widens_floats(kernel):
        packed |= direct.pack(arrays, kernel, _for_few_rows(kernel, scheme), processor)
    return packed


def _has_direct_way(kernel: Matmul, processor: Processor) -> bool:
    varies = not isinstance(kernel.rows, int)
    return widens_bytes(kernel, processor) or (widens_floats(kernel) and varies)


def _for_few_rows(kernel: Matmul, scheme: KernelScheme) -> KernelScheme:
    rows = -(-LEAST_PAIRED_ROWS // scheme.tile_rows) * scheme.tile_rows
    depth = 2 * divisors(kernel.fixed_depth // 2, _MOST_WIDENED_DEPTH // 2)[-1]
    tiles = scheme.tile_sizes.model_copy(update={"cache": (rows, 0, depth)})
    return scheme.model_copy(update={"variant": "direct", "tile_sizes": tiles})


def _run_length(depth: int) -> int:
    """How many floats are summed from zero. Short runs offset the larger rounding errors here."""
    return divisors(depth, _LONGEST_RUN)[-1]


class _Strassen:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme = code, kernel, scheme
        self.lanes, self.columns = processor.lanes_for(scheme.tile_columns), scheme.tile_columns
        self.epilogue, self.operands = Fused(code, kernel.epilogue), Summands(kernel, processor)
        self.image = image_of(code, kernel, self.epilogue, kernel.windows)
        self.rows = code.extent(kernel.rows, *(window.outputs for window in kernel.windows))
        self.pair_rows: Index = 2
        if not isinstance(self.rows, int) and not _has_direct_way(kernel, processor):
            # Rows that are alone read four sevenths of the weights.
            self.pair_rows = self.rows.compare("<", LEAST_PAIRED_ROWS).select(code.index(1), 2)
        self.pairs = (self.rows + self.pair_rows - 1) // self.pair_rows
        self.block = block_rows(product_rows(kernel, "strassen"), scheme)
        self.depth = scheme.block_depth or strassen_depth(kernel)
        self.depth_blocks = strassen_depth(kernel) // self.depth
        # One more cache line keeps the rows, and the products, from sharing the same cache sets.
        self.row_stride = self.depth + CACHE_LINE // 4 * self.operands.step_depth
        self.product_stride = self.block * self.columns + CACHE_LINE // 4
        self.block_stride = self.block * self.row_stride
        parts = PRODUCTS * self.depth_blocks
        self.inputs = code.scratch(parts * self.block_stride, self.operands.element)
        """[product, block of the depth, pair, depth], which is the order that they are read in."""
        self.products = code.scratch(PRODUCTS * self.product_stride, self.operands.sum_type)
        self.quarters = code.scratch(4 * self.columns, self.operands.sum_type)
        self.weights = WeightSums(code, kernel, self.operands, self.depth, self.columns, self.lanes)

    def write(self) -> None:
        code, panel_pairs = self.code, -(-self.kernel.fixed_columns // (2 * self.columns))
        blocks = prepared_blocks(code, self.pairs, self.block, panel_pairs, self._sum_inputs)
        may_be_one = not isinstance(self.pair_rows, int)
        for first, count, panels in blocks:
            self.weights.prepare(panels)
            for one in code.either(code.index(self.rows).compare("==", 1) if may_be_one else None):
                if one:
                    self._one_row(panels)
                else:
                    self._block(first, count, panels)

    def _block(self, first: Index, count: Index, panels: Index) -> None:
        code, parts = self.code, (3 * self.pair_rows + 1) * self.depth_blocks  # Four, or seven.
        for part in code.range(0, parts):
            is_last = code.index(part + 1).compare("==", parts)
            for pair in code.range(0, count, self.scheme.tile_rows):
                height = code.least(self.scheme.tile_rows, count - pair)
                with code.when(is_last):
                    self._prefetch_epilogue(first + pair, height, panels)
                self._multiply(panels, part, pair, count)
                with code.when(is_last):
                    for i in code.range(0, height):
                        self._add_up(pair + i)
                        self._finish(first + pair + i, panels)

    def _one_row(self, panels: Index) -> None:
        code, steps = self.code, self.depth // self.operands.step_depth
        for block in code.range(0, self.depth_blocks):
            parts = [x * self.depth_blocks + block for x in range(len(_OF_PRODUCTS_ALONE.T))]
            operands = [
                (self.inputs.at(x * self.block_stride), self.weights.part(panels, x)) for x in parts
            ]
            tiles = multiply_together(
                code, self.operands.multiplier, operands, steps, self.columns, self.lanes
            )
            later = code.index(block).compare(">", 0) if self.depth_blocks > 1 else None
            for product, tile in enumerate(tiles):
                tile.store(self.products.at(product * self.product_stride), later)
        self._add_up(0)
        self._finish(0, panels)

    def _sum_inputs(self, first: Index, pair: Index) -> None:
        """An odd last row is paired with itself."""
        code, kernel, half = self.code, self.kernel, self.kernel.fixed_depth // 2
        upper = (first + pair) * self.pair_rows
        rows = [upper, code.least(upper + self.pair_rows - 1, self.rows - 1)]
        sides = [code.extent(kernel.rows), *(code.extent(w.outputs) for w in kernel.windows)]
        next_pair = 2 * kernel.fixed_depth * prod(window.stride for window in kernel.windows[-1:])
        places = [digits(row, sides) for row in rows]
        lanes = gcd(self.lanes * self.operands.step_depth, half, self.depth)
        for tap, offsets in each_tap(code, kernel.windows):
            pixels = [
                self.image.pixel(
                    image,
                    [corner_of(code, *x)[0] for x in zip(kernel.windows, at, strict=True)],
                    offsets,
                )
                for image, *at in places
            ]
            for channel in code.range(0, half, lanes):
                sources = [x.at(channel + y) for x in pixels for y in (0, half)]
                quarters = [self.operands.load(source, lanes) for source in sources]
                for source in sources:
                    source.at(next_pair).prefetch()
                block, depth = digits(tap * half + channel, [self.depth_blocks, self.depth])
                start = self.inputs.at(block * self.block_stride + pair * self.row_stride + depth)
                for product, value in enumerate(combinations(_OF_INPUTS, quarters)):
                    start.at(product * self.depth_blocks * self.block_stride).store(value)

    def _multiply(self, panels: Index, part: Index, pair: Index, count: Index) -> None:
        code, scheme, depth, columns = self.code, self.scheme, self.depth, self.columns
        product, depth_block = digits(part, [PRODUCTS, self.depth_blocks])
        weights = self.weights.part(panels, part)
        inputs = self.inputs.at(part * self.block_stride + pair * self.row_stride)
        sums = self.products.at(product * self.product_stride + pair * columns)
        tiles = self.block // scheme.tile_rows
        next_weights = self.weights.prefetch(panels, part, pair // scheme.tile_rows, tiles)
        next_inputs = Prefetch(inputs.at(scheme.tile_rows * self.row_stride), 4 * scheme.tile_rows)
        length = depth if self.operands.are_words else _run_length(depth)
        for height in each_height(code, count - pair, self.pairs, scheme.tile_rows):
            for start in code.range(0, depth, length):
                tile = RegisterTile(code, self.operands.multiplier, height, columns, self.lanes)
                tile.multiply(
                    [inputs.at(i * self.row_stride + start) for i in range(height)],
                    weights.at(start * columns),
                    length,
                    unrolled=scheme.unrolled,
                    prefetches=[x.after(start) for x in (next_weights, next_inputs)],
                )
                is_whole = length == strassen_depth(self.kernel)
                later = None if is_whole else code.index(depth_block + start).compare(">", 0)
                tile.store(sums, later)

    def _add_up(self, pair: Index) -> None:
        code, columns, rows = self.code, self.columns, self.pair_rows
        for alone in code.either(None if isinstance(rows, int) else rows.compare("==", 1)):
            matrix = _OF_PRODUCTS_ALONE if alone else _OF_PRODUCTS
            for column in range(0, columns, self.lanes):
                first = self.products.at(pair * columns + column)
                products: Sequence[Register] = [
                    first.at(i * self.product_stride).load(self.lanes) for i in range(len(matrix.T))
                ]
                for quarter, value in enumerate(combinations(matrix, products)):
                    self.quarters.at(quarter * columns + column).store(value)

    def _finish(self, pair: Index, panels: Index) -> None:
        code, columns, upper = self.code, self.columns, pair * self.pair_rows
        for i in code.range(0, code.least(self.pair_rows, self.rows - upper)):
            for side in code.range(
                0, code.least(2, -(-self.kernel.fixed_columns // columns) - 2 * panels)
            ):
                panel = 2 * panels + side
                for lanes in panel_widths(code, self.kernel.fixed_columns, columns, panel):
                    sums = self.quarters.at((2 * i + side) * columns).load(lanes)
                    computed = self.operands.for_epilogue(code, sums, panel * columns)
                    self.epilogue.store(upper + i, panel * columns, lanes, computed)

    def _prefetch_epilogue(self, pair: Index, height: Index, panels: Index) -> None:
        for row in self.code.range(pair * self.pair_rows, (pair + height) * self.pair_rows):
            self.epilogue.prefetch(row, panels * (2 * self.columns), 2 * self.columns)
