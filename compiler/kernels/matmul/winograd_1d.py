"""Winograd's F(2, r) along a convolution's last axis: r taps of two outputs in r + 1 products.

The two outputs of a pair lie a dilation apart. A run's first input enters only the point 0, which
only the first output takes. Its last input enters only the point at infinity, which only the second
takes. So no output depends on an input outside its own window, and a causal filter stays causal.

for each block of pairs and panel of columns in this workgroup's share:
    if the block is new: transform the inputs of each run, and copy those of the spare taps
    for each point, and each tile of pairs: multiply, in registers
    for each pair: transform back, and the epilogue
"""

from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.tap_runs import tap_runs
from ....models.scheme import divisors
from ..code import Code, ceil_div, digits, flat, size_product
from ..family import Arrays
from ..functions import combinations
from ..fused import Fused, vectors
from ..images import corner_of, each_tap, overhanging
from ..lane_tiles import tile_for
from ..multipliers import FloatMultiplier
from ..register_tile import Prefetch, each_height
from ..registers import Index, Pointer
from ..tiling import block_rows
from .direct import image_of
from .layout import product_rows
from .panels import panel_widths
from .prepared_blocks import prepared_blocks
from .winograd import Matrix

# Besides 0 and infinity. Small ones, and reciprocals, keep rounding errors low.
_POINTS = (1, -1, 0.5, -2, -0.5, 2)
_OWN_POINTS = 2
"""0 and infinity come first. Each belongs to one output, so they take the spare taps too."""
_LONGEST_PART = 64
_FLOATS_A_LINE = CACHE_LINE // 4


@cache
def matrices(taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """A^T, G and B^T, by Lagrange's interpolation. f32 holds the first and the last exactly."""
    finite = np.array([0, *_POINTS[: taps - 1]], np.float64)
    others = [np.delete(finite, i) for i in range(taps)]
    of_inputs = np.array([[*polyfromroots(roots), 0] for roots in others])
    scales = np.prod(finite[:, None] - others, axis=1)
    of_taps = np.vander(finite, increasing=True) / scales[:, None]
    return (
        np.insert(np.vander(finite, 2, increasing=True).T, 1, (0, 1), axis=1),
        np.insert(of_taps, 1, np.eye(taps)[-1], axis=0),
        np.insert(of_inputs, 1, polyfromroots(finite), axis=0),
    )


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Winograd1d(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    """As [panel, point, run or spare tap, tap of the other axes, depth, column]."""
    window, columns = kernel.windows[-1], scheme.tile_columns
    runs, shape = tap_runs(window), (-1, window.taps, kernel.fixed_depth, kernel.fixed_columns)
    by_tap = arrays["weights"].reshape(shape).swapaxes(0, 1)
    of_runs = [by_tap[first :: window.stride][: runs.length] for first in runs.firsts]
    parts: list[Matrix] = []
    for point, factors in enumerate(matrices(runs.length)[1]):
        parts += [np.tensordot(factors, taps, 1) for taps in of_runs]
        parts += [by_tap[tap] for tap in runs.spare] if point < _OWN_POINTS else []
    rows = np.array(parts, np.float32).reshape(-1, kernel.fixed_columns)
    rows = np.pad(rows, [(0, 0), (0, -kernel.fixed_columns % columns)])
    return {"summed_weights": rows.reshape(len(rows), -1, columns).transpose(1, 0, 2)}


class _Winograd1d:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme, self.processor = code, kernel, scheme, processor
        *self.outer, self.window = kernel.windows
        self.lanes, self.columns = processor.lanes_for(scheme.tile_columns), scheme.tile_columns
        self.runs, self.epilogue = tap_runs(self.window), Fused(code, kernel.epilogue)
        last = overhanging(self.window, 2 * self.window.dilation)
        self.image = image_of(code, kernel, self.epilogue, [*self.outer, last])
        self.outputs = [code.extent(x) for x in (kernel.rows, *(w.outputs for w in kernel.windows))]
        apart = self.window.dilation
        self.loops = [*self.outputs[:-1], ceil_div(self.outputs[-1], 2 * apart), apart]
        self.pairs = size_product(self.loops)
        self.block = block_rows(product_rows(kernel, scheme.variant), scheme)
        self.depth = prod(window.taps for window in self.outer) * kernel.fixed_depth
        """Of one run, or one spare tap."""
        # One more cache line keeps the rows, and the points, from sharing the same cache sets.
        longest = (len(self.runs.firsts) + len(self.runs.spare)) * self.depth
        self.row_stride = longest + _FLOATS_A_LINE * (longest % (8 * _FLOATS_A_LINE) == 0)
        self.point_stride = self.block * self.row_stride + _FLOATS_A_LINE
        self.product_stride = self.block * self.columns + _FLOATS_A_LINE
        self.inputs = code.scratch(self.runs.points * self.point_stride, "f32")
        self.products = code.scratch(self.runs.points * self.product_stride, "f32")
        self.sums = code.scratch(2 * self.columns, "f32")
        self.places = code.scratch(2 * self.block, "i64")
        """For each pair, its first row in the result, and how many of its outputs that has."""

    def write(self) -> None:
        code, panels = self.code, -(-self.kernel.fixed_columns // self.columns)
        for _, count, panel in prepared_blocks(code, self.pairs, self.block, panels, self._prepare):
            for point in code.range(0, self.runs.points):
                is_last = code.index(point + 1).compare("==", self.runs.points)
                for pair in code.range(0, count, self.scheme.tile_rows):
                    end = code.least(pair + self.scheme.tile_rows, count)
                    with code.when(is_last):
                        for row in (x for i in code.range(pair, end) for _, x in self._rows(i)):
                            self.epilogue.prefetch(row, panel * self.columns, self.columns)
                    self._multiply(panel, point, pair, count)
                    with code.when(is_last):
                        for i in code.range(pair, end):
                            self._finish(i, panel)

    def _prepare(self, first: Index, pair: Index) -> None:
        code, kernel, apart = self.code, self.kernel, self.window.dilation
        image, *outer, group, member = digits(first + pair, self.loops)
        output = group * (2 * apart) + member
        left = code.most(self.outputs[-1] - output, 0)
        self.places.at(2 * pair).store(code.index(flat([image, *outer, output], self.outputs)))
        self.places.at(2 * pair + 1).store(code.index(code.least(ceil_div(left, apart), 2)))
        corner = [
            corner_of(code, *x)[0] for x in zip(kernel.windows, [*outer, output], strict=True)
        ]
        runs, row = self.runs, self.inputs.at(pair * self.row_stride)
        for tap, offsets in each_tap(code, self.outer):

            def pixels(start: Index, count: int, offsets: list[Index] = offsets) -> list[Pointer]:
                taps = (start + i * self.window.stride for i in range(count))
                return [self.image.pixel(image, corner, [*offsets, x * apart]) for x in taps]

            target = row.at(tap * kernel.fixed_depth)
            for slot, start in enumerate(runs.firsts):
                sources = pixels(start, runs.points)
                self._transform(matrices(runs.length)[2], sources, target.at(slot * self.depth))
            for slot, start in enumerate(runs.spare, len(runs.firsts)):
                sources = pixels(start, _OWN_POINTS)
                self._transform(np.eye(_OWN_POINTS), sources, target.at(slot * self.depth))

    def _transform(self, matrix: Matrix, pixels: list[Pointer], target: Pointer) -> None:
        for at, lanes in vectors(self.code, self.kernel.fixed_depth, self.lanes):
            values = combinations(matrix, [x.at(at).load(lanes) for x in pixels])
            for point, value in enumerate(values):
                target.at(point * self.point_stride + at).store(value)

    def _multiply(self, panel: Index, point: Index, pair: Index, count: Index) -> None:
        code, scheme, runs, columns = self.code, self.scheme, self.runs, self.columns
        depth, slots, before = self.depth, len(runs.firsts), point * len(runs.firsts)
        if runs.spare:
            before += code.least(point, _OWN_POINTS) * len(runs.spare)
            is_own = code.index(point).compare("<", _OWN_POINTS)
            slots = is_own.select(code.index(slots + len(runs.spare)), slots)
        else:
            depth, slots = depth * slots, 1
        start = (panel * runs.products + before) * (self.depth * columns)
        weights = code.input("summed_weights", "f32").at(start)
        inputs = self.inputs.at(point * self.point_stride + pair * self.row_stride)
        tiles, steps = self.block // scheme.tile_rows, slots * depth
        next_point = Prefetch(weights.at(steps * columns), -(-4 * columns // tiles))
        ahead = next_point.after(pair // scheme.tile_rows * steps)
        sums = self.products.at(point * self.product_stride + pair * columns)
        part = _part_length(depth)
        for height in each_height(code, count - pair, self.pairs, scheme.tile_rows):
            for first in code.range(0, steps, part) if part else [0]:
                tile = tile_for(code, self.processor, FloatMultiplier(), height, columns)
                for done in [first] if part else code.range(0, steps, depth):
                    tile.multiply(
                        [inputs.at(i * self.row_stride + done) for i in range(height)],
                        weights.at(done * columns),
                        part or depth,
                        unrolled=scheme.unrolled,
                        prefetches=[ahead.after(done)],
                    )
                tile.store(sums, code.index(first).compare(">", 0) if part else None)

    def _finish(self, pair: Index, panel: Index) -> None:
        code, columns, back = self.code, self.columns, matrices(self.runs.length)[0]
        for column in range(0, columns, self.lanes):
            first = self.products.at(pair * columns + column)
            points = (first.at(i * self.product_stride) for i in range(self.runs.points))
            for i, value in enumerate(combinations(back, [x.load(self.lanes) for x in points])):
                self.sums.at(i * columns + column).store(value)
            code.settle(())
        for lanes in panel_widths(code, self.kernel.fixed_columns, columns, panel):
            for i, row in self._rows(pair):
                sums = self.sums.at(i * columns).load(lanes)
                self.epilogue.store(row, panel * columns, lanes, {"sums": sums})

    def _rows(self, pair: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over those of a pair's outputs that the result has, with each one's row there."""
        first, count = (self.places.at(2 * pair + i).load() for i in range(2))
        for i in self.code.range(0, count):
            yield i, first + i * self.window.dilation


def _part_length(depth: int) -> int | None:
    """A long sum is made of parts that each start from zero, to offset the transforms' rounding."""
    length = divisors(depth, _LONGEST_PART)[-1]
    return length if depth > length >= _LONGEST_PART // 2 else None
