"""A convolution with one output channel. Vectors run along a window's line of taps and channels.

for each block of one line's outputs in this workgroup's share:
    for each tile of outputs:
        if its windows lie within the line: a dot product for each, side by side
        else: each alone, over those of its taps that meet the image
        the epilogue
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits, flat, size_product
from ..family import Arrays
from ..functions import fma
from ..fused import Fused, across
from ..images import corner_of, each_tap
from ..registers import Index, Pointer, Register
from ..sharing import share_of
from ..tiling import block_rows


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    _Dots(code, kernel, scheme, processor).write()


def pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    return {}


class _Dots:
    def __init__(self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme, self.lanes = code, kernel, scheme, processor.lanes
        *self.outer, self.window = kernel.windows
        self.epilogue, self.depth = Fused(code, kernel.epilogue), kernel.fixed_depth
        self.inputs = [code.extent(x) for x in (kernel.rows, *(w.inputs for w in kernel.windows))]
        self.outputs = [code.extent(x) for x in (kernel.rows, *(w.outputs for w in kernel.windows))]
        self.sums = code.scratch(scheme.tile_rows, "f32")

    def write(self) -> None:
        code, height, width = self.code, self.scheme.tile_rows, self.outputs[-1]
        block = block_rows(self.window.typical_outputs, self.scheme)
        loops = [*self.outputs[:-1], ceil_div(width, block)]
        for unit in share_of(code, size_product(loops)):
            *line, number = digits(unit, loops)
            end = code.least((number + 1) * block, width)
            for output in code.range(number * block, end, height):
                count = code.least(height, end - output)
                self._tile(line, output, count)
                for i in code.range(0, count):
                    row = flat([*line, output + i], self.outputs)
                    self.epilogue.store(row, 0, 1, {"sums": self.sums.at(i).load(1)})

    def _tile(self, line: list[Index], output: Index, count: Index) -> None:
        code, window, height = self.code, self.window, self.scheme.tile_rows
        first, _ = corner_of(code, window, output)
        last_start = self.inputs[-1] - ((height - 1) * window.stride + window.taps)
        for inside in code.either(code.index(first).compare("<", code.most(last_start + 1, 0))):
            if inside:
                self._multiply(line, first, 0, window.taps, height, self.sums)
                continue
            for i in code.range(0, count):
                start = first + i * window.stride
                skipped = code.most(0 - start, 0)
                taps = code.most(code.least(window.taps, self.inputs[-1] - start) - skipped, 0)
                self._multiply(line, start, skipped, taps, 1, self.sums.at(i))

    def _multiply(
        self, line: list[Index], start: Index, tap: Index, taps: Index, height: int, sums: Pointer
    ) -> None:
        """For so many outputs, of which the first's window begins at `start`, from `tap` on."""
        code, lanes, length = self.code, self.lanes, taps * self.depth
        totals = [code.variable(code.constant(0, "f32", lanes)) for _ in range(height)]
        whole, apart = length // lanes * lanes, self.window.stride * self.depth

        def add(sources: Sequence[Pointer], at: Index, left: Index | None) -> None:
            factors, *values = (
                x.at(at).load(lanes) if left is None else x.at(at).load_first(left, lanes)
                for x in sources
            )
            for total, value in zip(totals, values, strict=True):
                total.set(fma(value, factors, total.get()))

        for pixels, weights in self._lines(line):
            first = pixels.at((start + tap) * self.depth)
            sources = [weights.at(tap * self.depth), *(first.at(i * apart) for i in range(height))]
            for at in code.range(0, whole, lanes):
                add(sources, at, None)
            if whole != length:
                add(sources, whole, length - whole)
        for i, total in enumerate(totals):
            sums.at(i).store(across(total.get(), Register.__add__))

    def _lines(self, line: list[Index]) -> Iterator[tuple[Pointer, Pointer]]:
        """A loop over the image's lines that a window meets: where each starts, and its weights."""
        code, (image, *outputs) = self.code, line
        corner = [corner_of(code, *x)[0] for x in zip(self.outer, outputs, strict=True)]
        for tap, offsets in each_tap(code, self.outer):
            place = [x + y for x, y in zip(corner, offsets, strict=True)]
            sides = zip(place, self.inputs[1:-1], strict=True)
            tests = [code.index(x).compare("<", side) for x, side in sides]
            with code.when(reduce(Register.__and__, tests) if tests else None):
                pixel = flat([image, *place, 0], self.inputs)
                weights = code.input("weights", "f32").at(tap * (self.window.taps * self.depth))
                yield code.input("image", "f32").at(pixel * self.depth), weights
