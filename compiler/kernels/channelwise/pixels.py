"""Depthwise convolutions and pools, with vectors along the channels.

for each tile of neighbouring pixels in this workgroup's share:
    for each vector of channels:
        if the layer is large: ask for the next tile's memory
        for each tap: take it in, for every pixel of the tile
        the epilogue
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import inf

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.windows import MAX_UNROLLED_TAPS
from ..code import Code, ceil_div, digits, flat, size_product
from ..costs import widest_fused
from ..functions import fma, maximum
from ..fused import Fused, vectors
from ..images import Image, corner_of
from ..registers import Index, Pointer, Register, Variable
from ..sharing import share_of
from ..tiling import unshared_scheme
from .schemes import goes_by_line, skips_padding, sorts_tiles

_TILES_A_UNIT = 8
PixelAt = Callable[[list[Index]], Pointer]
"""From offsets to the pixel that lies so far from the tile's corner."""


def generate(code: Code, kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> None:
    """Lines that turn out shorter than a tile are computed a pixel at a time."""
    epilogue, width = Fused(code, kernel.epilogue), code.extent(kernel.windows[1].outputs)
    fill = None if kernel.fill is None else epilogue.uniform[kernel.fill]
    source = Image(code, code.input("image", kernel.element), kernel.windows, kernel.channels, fill)
    may_be_short = not isinstance(width, int) and scheme.tile_rows > 1
    is_short = code.index(width).compare("<", scheme.tile_rows) if may_be_short else None
    for short in code.either(is_short):
        used = unshared_scheme("direct", (1, scheme.tile_columns, 1)) if short else scheme
        is_large = processor.is_large(kernel) and not short
        _Pixels(kernel, used, source, epilogue, is_large, goes_by_line(used, processor)).write()


@dataclass(frozen=True)
class _Pixels:
    kernel: Channelwise
    scheme: KernelScheme
    source: Image
    epilogue: Fused
    prefetches: bool
    by_line: bool
    """Whether a loop goes through the window's lines, and each line is unrolled."""

    def write(self) -> None:
        code, (down, across), pixels = (
            self.epilogue.code,
            self.kernel.windows,
            self.scheme.tile_rows,
        )
        height, width = code.extent(down.outputs), code.extent(across.outputs)
        for image, y, tile in _tiles(code, code.extent(self.kernel.images), height, width, pixels):
            # The last tile of a line moves left until it fits, and computes some pixels again.
            x = code.least(tile * pixels, width - pixels)
            corner = [corner_of(code, down, y)[0], corner_of(code, across, x)[0]]
            last = [corner[0], corner[1] + (pixels - 1) * across.stride]
            is_inside = (
                self.source.holds(corner, last) if sorts_tiles(self.kernel, self.by_line) else None
            )
            for inside in code.either(is_inside):
                self._tile(image, corner, flat([image, y, x], [1, height, width]), inside)

    def _tile(self, image: Index, corner: list[Index], row: Index, inside: bool) -> None:
        code, kernel, pixels = self.epilogue.code, self.kernel, self.scheme.tile_rows
        for channel, lanes in vectors(code, kernel.channels, self.scheme.tile_columns):
            if self.prefetches and kernel.sizes[2] <= MAX_UNROLLED_TAPS:
                for offsets in () if code.is_middle("image") else _new_to_next_tile(kernel, pixels):
                    self.source.pixel(image, corner, offsets, sure=True).at(channel).prefetch(lanes)
                for pixel in range(pixels, 2 * pixels):
                    self.epilogue.prefetch(row + pixel, channel, lanes)
            if self.by_line:
                found = self._line_by_line(image, corner, inside, channel, lanes)
            else:
                pixel_at = partial(self.source.pixel, image, corner, sure=inside)
                found = self._tap_by_tap(pixel_at, channel, lanes)
            self._finish(row, channel, found)

    def _finish(self, row: Index, channel: Index, found: list[list[Register]]) -> None:
        """NEON has no registers for a long epilogue's constants beside a tile's sums."""
        code, kernel, columns = self.epilogue.code, self.kernel, self.scheme.tile_columns
        each, lanes = found[0][0].lanes, sum(x.lanes for x in found[0])
        if widest_fused(kernel.epilogue, code.processor) > code.processor.lanes:
            for pixel, parts in enumerate(found):
                for i, sums in enumerate(parts):
                    self.epilogue.store(row + pixel, channel + i * each, sums.lanes, {"sums": sums})
            return
        waiting = code.scratch(len(found) * columns, kernel.sum_type)
        for pixel, parts in enumerate(found):
            for i, sums in enumerate(parts):
                waiting.at(pixel * columns + i * each).store(sums)
        for pixel in code.range(0, len(found)):
            sums = waiting.at(pixel * columns).load(lanes)
            self.epilogue.store(row + pixel, channel, lanes, {"sums": sums})

    def _tap_by_tap(self, pixel_at: PixelAt, channel: Index, lanes: int) -> list[list[Register]]:
        code, kernel, (down, across) = self.epilogue.code, self.kernel, self.kernel.windows
        totals = self._totals(lanes)
        for i in self._taps(down.taps):
            for j in self._taps(across.taps):
                weights = _weights(code, kernel, i * across.taps + j, channel, lanes)
                for pixel, total in enumerate(totals):
                    inputs = pixel_at(
                        [i * down.dilation, pixel * across.stride + j * across.dilation]
                    )
                    total.set(
                        _take_in(
                            kernel, total.get(), _load(kernel, inputs.at(channel), lanes), weights
                        )
                    )
        return [[total.get()] for total in totals]

    def _line_by_line(
        self, image: Index, corner: list[Index], inside: bool, channel: Index, lanes: int
    ) -> list[list[Register]]:
        """A line's weights stay in registers, and each input is loaded once for all that use it."""
        code, kernel, (down, across) = self.epilogue.code, self.kernel, self.kernel.windows
        users, most = defaultdict[int, list[tuple[int, int]]](list), code.processor.lanes
        for pixel, j in product(range(self.scheme.tile_rows), range(across.taps)):
            users[pixel * across.stride + j * across.dilation].append((pixel, j))
        code.free_registers()
        parts = [(channel + x, min(most, lanes - x)) for x in range(0, lanes, most)]
        totals = [self._totals(used) for _, used in parts]
        for i in code.range(*self._lines_met(corner[0], inside)):
            weights: dict[tuple[int, int], Register | None] = {}
            line = self._line(image, corner, i * down.dilation, sorted(users), inside)
            each = (
                (*x, *y) for x in zip(sorted(users), line, strict=True) for y in enumerate(parts)
            )
            for x, source, part, (at, used) in each:
                inputs = _load(kernel, source.at(at), used)
                for pixel, j in users[x]:
                    if (part, j) not in weights:
                        weights[part, j] = _weights(code, kernel, i * across.taps + j, at, used)
                    total = totals[part][pixel]
                    total.set(_take_in(kernel, total.get(), inputs, weights[part, j]))
                code.settle(totals[part][pixel] for pixel, _ in users[x])
        return [[total.get() for total in of_pixel] for of_pixel in zip(*totals, strict=True)]

    def _lines_met(self, top: Index, inside: bool) -> tuple[Index, Index]:
        """The first and the end of the window's lines, less those of a padding of zeros."""
        code, kernel, down = self.epilogue.code, self.kernel, self.kernel.windows[0]
        if inside or not skips_padding(kernel):
            return 0, down.taps
        ends = (code.most(x - top, 0) for x in (0, code.extent(down.inputs)))
        first, end = (code.least(ceil_div(x, down.dilation), down.taps) for x in ends)
        return first, end

    def _line(
        self, image: Index, corner: list[Index], down: Index, across: list[int], inside: bool
    ) -> Iterator[Pointer]:
        if inside or not any(window.is_padded for window in self.kernel.windows):
            return (self.source.pixel(image, corner, [down, x], sure=True) for x in across)
        return self.source.line(image, corner, down, across)

    def _totals(self, lanes: int) -> list[Variable]:
        code, kernel = self.epilogue.code, self.kernel
        start = code.constant(_start(kernel), kernel.sum_type, lanes)
        return [code.variable(start) for _ in range(self.scheme.tile_rows)]

    def _taps(self, count: int) -> Iterable[Index]:
        """Unrolled, neighbouring pixels share the inputs that their windows overlap in."""
        return range(count) if self.scheme.unrolled > 1 else self.epilogue.code.range(0, count)


def _tiles(
    code: Code, images: Index, lines: Index, width: Index, pixels: int
) -> Iterator[list[Index]]:
    """This workgroup's share. With run-time sides, a few neighbours find their line together."""
    tiles = ceil_div(width, pixels)
    if code.band:
        for line in code.range(code.band.first // width, code.band.end // width):
            place = digits(line, [images, lines])
            yield from ([*place, tile] for tile in code.range(0, tiles))
        return
    together = 1 if isinstance(tiles, int) else _TILES_A_UNIT
    loops = [images, lines, ceil_div(tiles, together)]
    for unit in share_of(code, size_product(loops)):
        image, y, part = digits(unit, loops)
        first = part * together
        for i in code.range(0, 1 if together == 1 else code.least(together, tiles - first)):
            yield [image, y, first + i]


def _new_to_next_tile(kernel: Channelwise, pixels: int) -> Iterable[tuple[int, int]]:
    """The inputs that no earlier tile has read, as offsets from this tile's corner."""
    down, across = kernel.windows
    lines = [i * down.dilation for i in range(down.taps)][-down.stride :]
    taps = [j * across.dilation for j in range(across.taps)][-across.stride :]
    columns = {pixel * across.stride + j for pixel in range(pixels, 2 * pixels) for j in taps}
    return product(lines, sorted(columns))


def _start(kernel: Channelwise) -> float:
    if kernel.operation != "max":
        return 0
    return -inf if kernel.input == "f32" else -128


def _weights(
    code: Code, kernel: Channelwise, tap: Index, channel: Index, lanes: int
) -> Register | None:
    if kernel.operation != "weighted":
        return None
    return code.input("weights", kernel.sum_type).at(tap * kernel.channels + channel).load(lanes)


def _load(kernel: Channelwise, inputs: Pointer, lanes: int) -> Register:
    x, widening = inputs.load(lanes), "arith.extui" if kernel.input == "u8" else "arith.extsi"
    return x if kernel.input == "f32" else x.apply(widening, to="i32")


def _take_in(
    kernel: Channelwise, total: Register, x: Register, weights: Register | None
) -> Register:
    if kernel.operation == "max":
        return maximum(total, x) if kernel.input == "f32" else total.apply("arith.maxsi", x)
    if weights is None:
        return total + x
    return fma(x, weights, total) if kernel.input == "f32" else total + x * weights
