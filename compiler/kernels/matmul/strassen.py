"""One level of Strassen's algorithm: a product in seven eighths of the multiplications.

Two neighbouring rows times two neighbouring panels, with the depth in halves, are a product of
2 x 2 matrices. Seven products of sums give it, where the direct way takes eight. The
sums of the weights are made when the model is built.

for each block of pairs of rows, and pair of panels, in this workgroup's share:
    if the block is new: make the sums of its inputs
    for each product, block of the depth and tile of pairs:
        multiply, in registers
        after the last of them: add the products up, and the epilogue
"""

from math import gcd, prod

import numpy as np

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.scheme import KernelScheme
from ....models.scheme import divisors
from ..code import Code, ceil_div, digits
from ..family import Arrays
from ..functions import combinations
from ..fused import Fused
from ..images import corner_of, each_tap
from ..lane_tiles import tile_for
from ..register_tile import Prefetch, each_height
from ..registers import Index
from ..tiling import block_rows
from . import direct
from .direct import image_of
from .layout import (
    LEAST_PAIRED_ROWS,
    pixels_of_an_image,
    product_rows,
    strassen_depth,
    widens_bytes,
)
from .panels import panel_widths
from .prepared_blocks import prepared_blocks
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
_OF_WEIGHTS = np.array(
    [
        [1, 0, 0, 0],
        [0, 1, 0, -1],
        [-1, 0, 1, 0],
        [0, 0, 0, 1],
        [1, 0, 0, 1],
        [1, 1, 0, 0],
        [0, 0, 1, 1],
    ]
)
_PRODUCTS = len(_OF_WEIGHTS)
# For each quarter of the result, how much it takes of the products.
_OF_PRODUCTS = np.array(
    [[0, 0, 1, -1, 1, 0, 1], [0, 1, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0], [-1, 1, 0, 0, 1, 1, 0]]
)

_LONGEST_RUN = 128
_MOST_WIDENED_DEPTH = 256


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    """Few rows take the direct way, where that reads weights of half the bits."""
    rows, has_direct = code.index(code.extent(kernel.rows)), widens_bytes(kernel, processor)
    for few in code.either(rows.compare("<", LEAST_PAIRED_ROWS) if has_direct else None):
        if few:
            direct.generate(code, kernel, _for_few_rows(kernel, scheme), processor)
        else:
            _Strassen(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    packed = _summed_weights(arrays, kernel, scheme.tile_columns, Summands(kernel, processor))
    if widens_bytes(kernel, processor):
        packed |= direct.pack(arrays, kernel, _for_few_rows(kernel, scheme), processor)
    return packed


def _summed_weights(arrays: Arrays, kernel: Matmul, columns: int, operands: Summands) -> Arrays:
    """As [pair of panels, product, tap, half depth, column]."""
    weights = arrays["weights"].reshape(-1, kernel.fixed_columns)
    padded = np.pad(weights, [(0, 0), (0, -kernel.fixed_columns % (2 * columns))])
    split = padded.reshape(kernel.taps, 2, kernel.fixed_depth // 2, -1, 2, columns)
    quarters = split.transpose(3, 1, 4, 0, 2, 5).reshape(split.shape[3], 4, -1)
    sums = np.zeros((len(quarters), _PRODUCTS, quarters.shape[2]), operands.dtype)
    for product, quarter in zip(*np.nonzero(_OF_WEIGHTS), strict=True):
        sums[:, product] += operands.dtype(_OF_WEIGHTS[product, quarter]) * quarters[:, quarter]
    return operands.pack(sums.reshape(len(sums), -1, columns), weights)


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
        self.code, self.kernel, self.scheme, self.processor = code, kernel, scheme, processor
        self.lanes, self.columns = processor.lanes_for(scheme.tile_columns), scheme.tile_columns
        self.epilogue, self.operands = Fused(code, kernel.epilogue), Summands(kernel, processor)
        self.image = image_of(code, kernel, self.epilogue, kernel.windows)
        self.rows = code.extent(kernel.rows, *(window.outputs for window in kernel.windows))
        pixels = [] if kernel.one_image else pixels_of_an_image(kernel)
        self.paired_rows = code.extent(*pixels) if pixels else self.rows
        """Pairs lie within runs of so many rows."""
        self.runs: Index = 1
        if pixels:
            self.runs = (
                code.extent(kernel.rows) if kernel.windows else self.rows // self.paired_rows
            )
        self.pairs = self.runs * ceil_div(self.paired_rows, 2)
        self.block = block_rows(product_rows(kernel, "strassen"), scheme)
        self.depth = scheme.block_depth or strassen_depth(kernel)
        self.depth_blocks = strassen_depth(kernel) // self.depth
        # One more cache line keeps the rows, and the products, from sharing the same cache sets.
        self.row_stride = self.depth + CACHE_LINE // 4 * self.operands.step_depth
        self.product_stride = self.block * self.columns + CACHE_LINE // 4
        self.block_stride = self.block * self.row_stride
        parts = _PRODUCTS * self.depth_blocks
        self.inputs = code.scratch(parts * self.block_stride, self.operands.element)
        """[product, block of the depth, pair, depth], which is the order that they are read in."""
        self.products = code.scratch(_PRODUCTS * self.product_stride, self.operands.sum_type)
        self.quarters = code.scratch(4 * self.columns, self.operands.sum_type)

    def write(self) -> None:
        panel_pairs = -(-self.kernel.fixed_columns // (2 * self.columns))
        for unit in prepared_blocks(
            self.code, self.pairs, self.block, panel_pairs, self._sum_inputs
        ):
            self._block(*unit)

    def _block(self, first: Index, count: Index, panels: Index) -> None:
        code, parts = self.code, _PRODUCTS * self.depth_blocks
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

    def _rows_of(self, pair: Index) -> tuple[Index, Index]:
        """A pair's first row, and how many it has."""
        run, within = digits(pair, [self.runs, ceil_div(self.paired_rows, 2)])
        count = self.code.least(2, self.paired_rows - within * 2)
        return run * self.paired_rows + within * 2, count

    def _sum_inputs(self, first: Index, pair: Index) -> None:
        """An odd last row is paired with itself."""
        code, kernel, half = self.code, self.kernel, self.kernel.fixed_depth // 2
        upper, count = self._rows_of(first + pair)
        rows = [upper, upper + count - 1]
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
        product, depth_block = digits(part, [_PRODUCTS, self.depth_blocks])
        steps, number = (
            depth // self.operands.step_depth,
            panels * (_PRODUCTS * self.depth_blocks) + part,
        )
        weights = self.operands.weights(code).at(number * (steps * columns))
        inputs = self.inputs.at(part * self.block_stride + pair * self.row_stride)
        sums = self.products.at(product * self.product_stride + pair * columns)
        tiles = self.block // scheme.tile_rows
        next_part = Prefetch(weights.at(steps * columns), -(-4 * columns // tiles))
        next_weights = next_part.after(pair // scheme.tile_rows * steps)
        next_inputs = Prefetch(inputs.at(scheme.tile_rows * self.row_stride), 4 * scheme.tile_rows)
        length = depth if self.operands.are_words else _run_length(depth)
        for height in each_height(code, count - pair, self.pairs, scheme.tile_rows):
            for start in code.range(0, depth, length):
                tile = tile_for(code, self.processor, self.operands.multiplier, height, columns)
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
        for column in range(0, self.columns, self.lanes):
            first = self.products.at(pair * self.columns + column)
            products = [
                first.at(i * self.product_stride).load(self.lanes) for i in range(_PRODUCTS)
            ]
            for quarter, value in enumerate(combinations(_OF_PRODUCTS, products)):
                self.quarters.at(quarter * self.columns + column).store(value)

    def _finish(self, pair: Index, panels: Index) -> None:
        code, columns, (upper, count) = self.code, self.columns, self._rows_of(pair)
        for i in code.range(0, count):
            for side in code.range(
                0, code.least(2, -(-self.kernel.fixed_columns // columns) - 2 * panels)
            ):
                panel = 2 * panels + side
                for lanes in panel_widths(code, self.kernel.fixed_columns, columns, panel):
                    sums = self.quarters.at((2 * i + side) * columns).load(lanes)
                    computed = self.operands.for_epilogue(code, sums, panel * columns)
                    self.epilogue.store(upper + i, panel * columns, lanes, computed)

    def _prefetch_epilogue(self, pair: Index, height: Index, panels: Index) -> None:
        upper, _ = self._rows_of(pair)
        for row in self.code.range(upper, upper + height * 2):
            self.epilogue.prefetch(row, panels * (2 * self.columns), 2 * self.columns)
