"""Pools of a channels-first image, with vectors along its lines. They go down first, then across.

for each channel of each image in this workgroup's share:
    for each line of the result: reduce its window's lines to one, which is stored inside padding
    for each of those, and each vector of the result's pixels:
        reduce the taps along the line, and pick the pixels that the stride leaves
        the epilogue
"""

from functools import reduce

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..fused import Fused, reducer, vectors
from ..sharing import share_of


def generate(code: Code, kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> None:
    (down, across), lanes = kernel.windows, scheme.tile_columns
    height, width, lines = down.typical_inputs, across.typical_inputs, down.typical_outputs
    epilogue, (_, combine) = Fused(code, kernel.epilogue), reducer(kernel.operation, "f32")
    fill = code.constant(0, "f32") if kernel.fill is None else epilogue.uniform[kernel.fill]
    stride = -(-across.padded // lanes) * lanes
    floats = lines * stride + across.stride * lanes
    outside, reduced = code.scratch(width, "f32"), code.scratch(floats, "f32")
    border = reduce(combine, [fill.broadcast(1)] * down.taps).first_lane()
    for start, count, value in ((outside, width, fill), (reduced, floats, border)):
        for at, used in vectors(code, count, lanes):
            start.at(at).store(value.broadcast(used))

    for plane in share_of(code, code.extent(kernel.images) * kernel.channels):
        source = code.input("image", "f32").at(plane * (height * width))
        for y in code.range(0, lines):
            top = code.index(y * down.stride - code.extent(down.padding))
            rows = [
                source.at(row * width).otherwise(row.compare("<", height), outside)
                for row in (top + i * down.dilation for i in range(down.taps))
            ]
            target = reduced.at(y * stride + code.extent(across.padding))
            for x, used in vectors(code, width, lanes):
                target.at(x).store(reduce(combine, (row.at(x).load(used) for row in rows)))
        for y in code.range(0, lines):
            for x, used in vectors(code, across.typical_outputs, lanes):
                first = reduced.at(y * stride + x * across.stride)
                taps = (first.at(i * across.dilation) for i in range(across.taps))
                total = reduce(combine, (tap.load(lanes * across.stride) for tap in taps))
                picked = total.shuffle(total, range(0, used * across.stride, across.stride))
                epilogue.store(plane * lines + y, x, used, {"sums": picked})
