"""Depthwise convolutions of a channels-first image, with vectors along its lines.

for each channel of each image in this workgroup's share:
    copy its plane inside a border of zeros
    for each tile of lines, and each vector of their pixels:
        for each tap: multiply, for every line of the tile
        the epilogue
"""

from ...models.kernels.families import Channelwise
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from .code import Code, digits
from .functions import fma
from .fused import Fused, vectors


def generate(code: Code, kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> None:
    (down, across), lines, lanes = kernel.windows, scheme.tile_rows, scheme.tile_columns
    height, width = (max(w.reach, w.padding + w.inputs) for w in kernel.windows)
    width = -(-width // processor.lanes) * processor.lanes
    epilogue, padded = Fused(code, kernel.epilogue), code.scratch(height * width, "f32")
    for at, used in vectors(code, height * width, lanes):
        padded.at(at).store(code.constant(0, "f32", used))
    images = code.extent(kernel.images)
    for plane in code.share(images * kernel.channels):
        source = code.input("image", "f32").at(plane * (down.inputs * across.inputs))
        for y in code.range(0, down.inputs):
            target = padded.at((y + down.padding) * width + across.padding)
            for x, used in vectors(code, across.inputs, lanes):
                target.at(x).store(source.at(y * across.inputs + x).load(used))
        own = code.input("weights", "f32").at(digits(plane, [images, kernel.channels])[1])
        weights = [own.at(tap * kernel.channels).load() for tap in range(kernel.sizes[2])]
        for tile in code.range(0, down.outputs, lines):
            # The last tile moves up until it fits, and computes some lines again.
            y = code.least(tile, down.outputs - lines)
            for x, used in vectors(code, across.outputs, lanes):
                corner = padded.at(y * (down.stride * width) + x)
                totals = [code.constant(0, "f32", used)] * lines
                for tap, weight in enumerate(weights):
                    i, j = divmod(tap, across.taps)
                    for line in range(lines):
                        offset = (line * down.stride + i * down.dilation) * width
                        inputs = corner.at(offset + j * across.dilation).load(used)
                        totals[line] = fma(inputs, weight, totals[line])
                for line, total in enumerate(totals):
                    epilogue.store(plane * down.outputs + y + line, x, used, {"sums": total})
