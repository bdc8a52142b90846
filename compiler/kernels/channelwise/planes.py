"""Depthwise convolutions of a channels-first image, with vectors along its lines.

for each channel of each image in this workgroup's share:
    copy its plane inside a border of zeros
    for each tile of lines, and each vector of their pixels:
        for each tap: multiply, for every line of the tile
        the epilogue
"""

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, digits
from ..functions import fma
from ..fused import Fused, vectors
from ..padded_planes import PaddedPlanes
from ..sharing import share_of


def generate(code: Code, kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> None:
    (down, across), lines, lanes = kernel.windows, scheme.tile_rows, scheme.tile_columns
    width = -(-across.padded // processor.lanes) * processor.lanes
    epilogue, images = Fused(code, kernel.epilogue), code.extent(kernel.images)
    padded = PaddedPlanes(code, kernel.windows, 1, width, lanes, spare=0)
    for plane in share_of(code, images * kernel.channels):
        padded.copy(plane)
        own = code.input("weights", "f32").at(digits(plane, [images, kernel.channels])[1])
        weights = [own.at(tap * kernel.channels).load() for tap in range(kernel.sizes[2])]
        for tile in code.range(0, down.typical_outputs, lines):
            # The last tile moves up until it fits, and computes some lines again.
            y = code.least(tile, down.typical_outputs - lines)
            for x, used in vectors(code, across.typical_outputs, lanes):
                corner = padded.start.at(y * (down.stride * width) + x)
                totals = [code.constant(0, "f32", used)] * lines
                for tap, weight in enumerate(weights):
                    i, j = divmod(tap, across.taps)
                    for line in range(lines):
                        offset = (line * down.stride + i * down.dilation) * width
                        inputs = corner.at(offset + j * across.dilation).load(used)
                        totals[line] = fma(inputs, weight, totals[line])
                for line, total in enumerate(totals):
                    epilogue.store(
                        plane * down.typical_outputs + y + line, x, used, {"sums": total}
                    )
