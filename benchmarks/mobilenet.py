"""A small MobileNet-style int8 network in TOSA, with seeded weights."""

from math import prod

import numpy as np

from .kernels import tensor

# The features and the stride of each depthwise-separable block.
BLOCKS = ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1))


class _Network:
    def __init__(self):
        self.lines, self.random = [], np.random.default_rng(0)

    def op(self, name, operands, result, attributes=""):
        """A value is its name, shape and element type; `result` is the last two."""
        value = (f"%v{len(self.lines)}", *result)
        names, types = ", ".join(x[0] for x in operands), ", ".join(map(_type, operands))
        kind = f"({types}) -> {_type(value)}"
        self.lines.append(f'{value[0]} = "tosa.{name}"({names}) <{{{attributes}}}> : {kind}')
        return value

    def constant(self, values, element):
        array = np.asarray(values, f"<i{int(element[1:]) // 8}")
        data = f'dense<"0x{array.tobytes().hex()}"> : {tensor(*array.shape, element=element)}'
        return self.op("const", [], (array.shape, element), f"values = {data}")

    def layer(self, x, name, filter_shape, features, window, stride):
        """A convolution, a per-channel rescale that keeps the values spread, and a ReLU."""
        weights = self.constant(self.random.integers(-127, 128, filter_shape), "i8")
        bias = self.constant(self.random.integers(-500, 500, features), "i32")
        zero, side, after = self.constant([0], "i8"), x[1][1] // stride, window // 2
        before = after * (stride == 1)
        geometry = (
            f"acc_type = i32, dilation = array<i64: 1, 1>, stride = array<i64: {stride}, {stride}>,"
            f" pad = array<i64: {before}, {after}, {before}, {after}>"
        )
        shape = (1, side, side, features)
        sums = self.op(name, [x, weights, bias, zero, zero], (shape, "i32"), geometry)
        spread = 50 * (prod(filter_shape) / features) ** 0.5
        shifts = self.constant([30 + round(np.log2(spread))] * features, "i8")
        multipliers = self.constant(2**30 + self.random.integers(0, 2**28, features), "i32")
        options = (
            "input_unsigned = false, output_unsigned = false, per_channel = true, scale32 = true,"
            " rounding_mode = #tosa.rounding_mode<DOUBLE_ROUND>"
        )
        operands = [sums, multipliers, shifts, self.constant([0], "i32"), zero]
        scaled = self.op("rescale", operands, (shape, "i8"), options)
        return self.op("clamp", [scaled], (shape, "i8"), "min_val = 0 : i8, max_val = 127 : i8")


def _type(value):
    return tensor(*value[1], element=value[2])


def text(side=128, blocks=BLOCKS):
    network, image = _Network(), ("%image", (1, side, side, 3), "i8")
    x = network.layer(image, "conv2d", (16, 3, 3, 3), 16, window=3, stride=2)
    for features, stride in blocks:
        channels = x[1][3]
        x = network.layer(x, "depthwise_conv2d", (3, 3, channels, 1), channels, 3, stride)
        x = network.layer(x, "conv2d", (features, 1, 1, channels), features, 1, 1)
    body = "\n  ".join([*network.lines, f"return {x[0]} : {_type(x)}"])
    return f"func.func @main(%image: {_type(image)}) -> {_type(x)} {{\n  {body}\n}}\n"
