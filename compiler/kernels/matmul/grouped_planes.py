"""Grouped convolutions of a channels-first image, with vectors along its pixels.

A padded plane counts as one long line, in which each tap is an offset. The sums that fall on the
border are computed too, and dropped.

for each group of each image in this workgroup's share:
    copy its planes inside a border of zeros
    for each tile of output channels:
        for each tile of pixels, and each tap: multiply, in registers
        for each line: the epilogue
"""

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, digits, flat
from ..fused import Fused, vectors
from ..images import each_tap
from ..lane_tiles import tile_for
from ..multipliers import FloatMultiplier
from ..padded_planes import PaddedPlanes
from ..register_tile import each_height
from ..sharing import share_of
from .layout import padded_pixels


def generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    (down, across), (tile_rows, tile_pixels, unrolled) = kernel.windows, scheme.tile_sizes.vector
    width, channels, lanes = across.padded, kernel.fixed_columns, processor.lanes_for(tile_pixels)
    pixels, epilogue = padded_pixels(kernel, scheme), Fused(code, kernel.epilogue)
    planes = PaddedPlanes(
        code, kernel.windows, kernel.fixed_depth, width, 2 * lanes, spare=tile_pixels
    )
    sums, images = code.scratch(tile_rows * pixels, "f32"), code.extent(kernel.rows)
    for unit in share_of(code, images * kernel.groups):
        planes.copy(unit * kernel.fixed_depth)
        group = digits(unit, [images, kernel.groups])[1]
        for first in code.range(0, channels, tile_rows):
            for height in each_height(code, channels - first, channels, tile_rows):
                for pixel in code.range(0, pixels, tile_pixels):
                    tile = tile_for(code, processor, FloatMultiplier(), height, tile_pixels)
                    for tap, offsets in each_tap(code, kernel.windows):
                        matrix = (group * kernel.taps + tap) * (kernel.fixed_depth * channels)
                        weights = code.input("weights", "f32").at(matrix + first)
                        tile.multiply_neighbours(
                            [weights.at(i) for i in range(height)],
                            planes.start.at(pixel + flat(offsets, [1, width])),
                            kernel.fixed_depth,
                            stride=channels,
                            panel_stride=planes.stride,
                            unrolled=unrolled,
                        )
                    tile.store(sums.at(pixel), stride=pixels)
            for i in code.range(0, code.least(tile_rows, channels - first)):
                for y in code.range(0, down.typical_outputs):
                    line = (unit * channels + first + i) * down.typical_outputs + y
                    for x, used in vectors(code, across.typical_outputs, 2 * lanes):
                        found = sums.at(i * pixels + y * width + x).load(used)
                        epilogue.store(line, x, used, {"sums": found})
