"""Winograd's F(m x m, 3 x 3): a 3x3 convolution in 2.25 (m = 2) or 4 (m = 4) times fewer products.

Each m x m square of the output is A^T [(G g G^T) * (B^T d B)] A, for the filter g and the
(m + 2) x (m + 2) patch d of the image. Summed over the channels, each point of that elementwise
product is a matmul. The filter is transformed when the model is built.

for each block of squares and panel of columns in this workgroup's share:
    if the block is new: transform its patches
    for each point, and each tile of squares: multiply, in registers
    for each square: transform back, and the epilogue
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits, flat, size_product
from ..family import Arrays
from ..functions import combinations
from ..fused import Fused, vectors
from ..images import overhanging
from ..lane_tiles import tile_for
from ..register_tile import Prefetch, each_height
from ..registers import Index, Pointer, Register
from ..tiling import block_rows
from .direct import image_of
from .layout import product_rows
from .panels import panel_widths
from .prepared_blocks import prepared_blocks
from .summands import Summands

Matrix = NDArray[np.float64]

# Interpolation points, besides infinity. Small ones, and reciprocals, keep rounding errors low.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
# For m = 2 the transformed filter has quarters. Integers are kept this many bits higher.
_FRACTION_BITS = 2


@cache
def matrices(m: int) -> tuple[Matrix, Matrix, Matrix]:
    """A^T, G and B^T, by the Toom-Cook construction."""

    def evaluation(terms: int) -> Matrix:
        at_points = np.vander(np.array(_POINTS[m], np.float64), terms, increasing=True)
        return np.vstack([at_points, np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(m + 2)).T
    # Moving each row's scale to G leaves B^T with entries that f32 holds exactly.
    scale = np.where(np.abs(interpolation) > 1e-9, np.abs(interpolation), np.inf).min(axis=1)
    data: Matrix = (interpolation / scale[:, None]).round(9)
    return evaluation(m).T, evaluation(3) * scale[:, None], data


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Winograd(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    """The transformed filter, as [panel, point, depth, column]."""
    assert scheme.winograd_side
    transform, columns = matrices(scheme.winograd_side)[1], scheme.tile_columns
    operands, weights = (
        Summands(kernel, processor),
        arrays["weights"].reshape(-1, kernel.fixed_columns),
    )
    both_sides = np.kron(transform, transform) * (2**_FRACTION_BITS if operands.are_words else 1)
    points = both_sides.astype(np.float32) @ weights.reshape(9, -1)
    points = np.pad(
        points.reshape(-1, kernel.fixed_columns), [(0, 0), (0, -kernel.fixed_columns % columns)]
    )
    return operands.pack(points.reshape(len(points), -1, columns).transpose(1, 0, 2), weights)


class _Winograd:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        assert scheme.winograd_side
        self.code, self.kernel, self.scheme, self.side = code, kernel, scheme, scheme.winograd_side
        self.processor = processor
        self.lanes, self.points = processor.lanes_for(scheme.tile_columns), (self.side + 2) ** 2
        self.epilogue, self.operands = Fused(code, kernel.epilogue), Summands(kernel, processor)
        self.sides = [ceil_div(code.extent(w.outputs), self.side) for w in kernel.windows]
        windows = [overhanging(window, self.side) for window in kernel.windows]
        self.image = image_of(code, kernel, self.epilogue, windows)
        self.squares = size_product([code.extent(kernel.rows), *self.sides])
        self.block = block_rows(product_rows(kernel, scheme.variant), scheme)
        # One more cache line keeps the points from sharing the same cache sets.
        self.patch_stride = (
            self.block * kernel.fixed_depth + CACHE_LINE // 4 * self.operands.step_depth
        )
        self.product_stride = self.block * scheme.tile_columns + CACHE_LINE // 4
        self.patches = code.scratch(self.points * self.patch_stride, self.operands.element)
        self.products = code.scratch(self.points * self.product_stride, self.operands.sum_type)
        self.outputs = code.scratch(self.side**2 * scheme.tile_columns, self.operands.sum_type)

    def write(self) -> None:
        code, panels = self.code, -(-self.kernel.fixed_columns // self.scheme.tile_columns)
        blocks = prepared_blocks(code, self.squares, self.block, panels, self._transform_patch)
        for first, count, panel in blocks:
            for point in code.range(0, self.points):
                self._multiply(panel, point, count)
            for square in code.range(0, count):
                self._transform_back(square)
                self._finish(first + square, panel)

    def _transform_patch(self, first: Index, square: Index) -> None:
        image, *corner = self._corner(first + square)
        corner = [
            x - self.code.extent(window.padding)
            for x, window in zip(corner, self.kernel.windows, strict=True)
        ]
        code, span, data = self.code, self.side + 2, matrices(self.side)[2]
        depth, operands = self.kernel.fixed_depth, self.operands
        patch, most = self.patches.at(square * depth), self.lanes * operands.step_depth
        for x in code.range(0, span):
            pixels = [self.image.pixel(image, corner, [y, x]) for y in range(span)]
            points = [patch.at((y * span + x) * self.patch_stride) for y in range(span)]
            for at, lanes in vectors(code, depth, most):
                _combine(data, [operands.load(x.at(at), lanes) for x in pixels], points, at)
        for y in code.range(0, span):
            points = [patch.at((y * span + x) * self.patch_stride) for x in range(span)]
            for at, lanes in vectors(code, depth, most):
                _combine(data, [x.at(at).load(lanes) for x in points], points, at)

    def _multiply(self, panel: Index, point: Index, count: Index) -> None:
        code, scheme, depth = self.code, self.scheme, self.kernel.fixed_depth
        columns, tiles = scheme.tile_columns, self.block // scheme.tile_rows
        steps, number = depth // self.operands.step_depth, panel * self.points + point
        weights = self.operands.weights(code).at(number * (steps * columns))
        next_point = Prefetch(weights.at(steps * columns), -(-4 * columns // tiles))
        for row in code.range(0, count, scheme.tile_rows):
            for height in each_height(code, count - row, self.squares, scheme.tile_rows):
                tile = tile_for(code, self.processor, self.operands.multiplier, height, columns)
                first = self.patches.at(point * self.patch_stride + row * depth)
                tile.multiply(
                    [first.at(i * depth) for i in range(height)],
                    weights,
                    depth,
                    unrolled=scheme.unrolled,
                    prefetches=[next_point.after(row // scheme.tile_rows * steps)],
                )
                tile.store(self.products.at(point * self.product_stride + row * columns))

    def _transform_back(self, square: Index) -> None:
        code, columns, span = self.code, self.scheme.tile_columns, self.side + 2
        first, back = self.products.at(square * columns), matrices(self.side)[0]
        for x in code.range(0, span):
            points = [first.at((y * span + x) * self.product_stride) for y in range(span)]
            self._combine_columns(back, points, points)
        for y in code.range(0, self.side):
            points = [first.at((y * span + x) * self.product_stride) for x in range(span)]
            outputs = [self.outputs.at((y * self.side + x) * columns) for x in range(self.side)]
            self._combine_columns(back, points, outputs)

    def _combine_columns(
        self, matrix: Matrix, sources: list[Pointer], targets: list[Pointer]
    ) -> None:
        for at in range(0, self.scheme.tile_columns, self.lanes):
            _combine(matrix, [x.at(at).load(self.lanes) for x in sources], targets, at)

    def _finish(self, square: Index, panel: Index) -> None:
        code, columns = self.code, self.scheme.tile_columns
        image, top, left = self._corner(square)
        height, width = (code.extent(window.outputs) for window in self.kernel.windows)
        for lanes in panel_widths(code, self.kernel.fixed_columns, columns, panel):
            for y in code.range(0, code.least(self.side, height - top)):
                for x in code.range(0, code.least(self.side, width - left)):
                    sums = self.outputs.at((y * self.side + x) * columns).load(lanes)
                    row = flat([image, top + y, left + x], [1, height, width])
                    if self.operands.are_words:
                        sums = sums.apply("arith.shrsi", _FRACTION_BITS)
                    computed = self.operands.for_epilogue(code, sums, panel * columns)
                    self.epilogue.store(row, panel * columns, lanes, computed)

    def _corner(self, square: Index) -> list[Index]:
        """A square's image, and its first row and column in the output."""
        image, y, x = digits(square, [self.code.extent(self.kernel.rows), *self.sides])
        return [image, y * self.side, x * self.side]


def _combine(
    matrix: Matrix, values: Sequence[Register], targets: Sequence[Pointer], at: Index
) -> None:
    """Stores matrix x values. A square takes two passes, as its points outnumber the registers."""
    for value, target in zip(combinations(matrix, values), targets, strict=False):
        target.at(at).store(value)
