"""Seeded ONNX graphs of many unrelated layers with odd shapes. One compile tests them all."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.samples = [], [], [], []
        self.shapes = {}
        """Of the outputs that ONNX cannot infer."""

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, least, most):
        return int(self.random.integers(least, most + 1))

    def values(self, shape, dtype=np.float32):
        if np.issubdtype(dtype, np.floating):
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def input(self, *shape, dtype=np.float32):
        name, kind = f"x{len(self.inputs)}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.samples.append((shape, dtype))
        return name

    def sample_inputs(self, **sizes):
        return [
            self.values([sizes.get(n, n) for n in shape], dtype) for shape, dtype in self.samples
        ]

    def add(self, kind, *inputs, outputs=1, **attributes):
        """An input is a name, or an array that becomes a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"{kind}_{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, name=results[0], **attributes))
        return results[0] if outputs == 1 else results

    def save(self, outputs):
        values = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shapes[name])
            if name in self.shapes
            else helper.make_empty_tensor_value_info(name)
            for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "main", self.inputs, values, self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), "layers.onnx")
        return Path("layers.onnx")

    def _constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name


def epilogue(g, y, shape):
    """A bias, and then nothing, a ReLU, a residual or a GELU."""
    y = g.add("Add", y, g.values(shape[-1]))
    match g.pick("none", "relu", "residual", "gelu"):
        case "relu":
            return g.add("Relu", y)
        case "residual":
            return g.add("Add", y, g.input(*shape))
        case "gelu":
            return g.add("Mul", y, g.add("Add", g.add("Erf", y), np.float32(1)))
    return y


def matmul(g, number):
    rows, columns, depth = g.pick(1, g.size(2, 40)), g.size(2, 150), g.pick(g.size(2, 70), 192)
    batch = [[], [], [3], [2]][number % 4]
    weights = [
        lambda: g.values((depth, columns)),
        lambda: g.input(depth, columns),
        lambda: g.input(*batch, depth, columns),
        lambda: g.add("Cast", g.values((depth, columns), np.float16), to=TensorProto.FLOAT),
    ][number % 4]()
    y = g.add("MatMul", g.input(*batch, rows, depth), weights)
    return epilogue(g, y, [*batch, rows, columns])


def one_row(g, number):
    """By f32 and by f16 weights, with few panels and with many, which no four need divide."""
    depth, columns = g.size(2, 300), g.size(2, 150) + 500 * (number // 2)
    weights = g.values((depth, columns), (np.float32, np.float16)[number % 2])
    y = g.add("MatMul", g.input(1, depth), g.add("Cast", weights, to=TensorProto.FLOAT))
    return epilogue(g, y, [1, columns])


def strassen(g, number):
    """With an odd count of pixels or of columns."""
    depth, columns, taps = 32 * g.size(1, 4), g.size(32, 200), ((3, 2), (1, 2))[number % 2]
    x, weights = g.input(1 + number, depth, g.size(10, 15), 13), g.values((columns, depth, *taps))
    return g.add("Conv", x, weights, strides=[2, 2], pads=[1] * 4)


def signal(g, number):
    """A dilated, a strided and a causal convolution along one axis."""
    depth, columns, taps = g.size(8, 40), g.size(8, 70), g.size(3, 11)
    options = [{"dilations": [3], "pads": [9, 9]}, {"strides": [2]}, {"pads": [taps - 1, 0]}]
    x, weights = g.input(2, depth, g.size(40, 90)), g.values((columns, depth, taps))
    return g.add("Conv", x, weights, g.values(columns), **options[number % 3])


def one_output_channel(g, number):
    """A long filter over a signal, and the last layer of a network of images."""
    if number % 2:
        return g.add("Conv", g.input(2, 12, 9, 21), g.values((1, 12, 3, 5)), pads=[1, 2, 1, 2])
    x, weights = g.input(2, 1, g.size(100, 300)), g.values((1, 1, g.size(16, 80)))
    return g.add("Conv", x, weights, strides=[2], pads=[7, 8])


def four_bit_matmul(g, number):
    """As few rows as read the codes in place, or enough to stage them."""
    rows = g.size(1, 3) if number % 2 else g.size(4, 20)
    return _four_bit_product(g, g.input(rows, 96), g.pick(16, 32))


def rounded_matmul(g, number):
    """Its accuracy level lets the inputs be rounded to bytes. From the fourth, rows are dynamic.

    The odd ones have scales that fit bf16, and the last has zero points.
    """
    rows = (1, g.size(2, 40), g.size(2, 40), "length", "length")[number % 5]
    x, block = g.input(rows, 96), (32, 16, 96, 32, 16)[number % 5]
    scale_bits = 0xFFFF0000 if number % 2 else 0xFFFFFFFF
    return _four_bit_product(g, x, block, scale_bits, number == 4, accuracy_level=4)


def _four_bit_product(g, x, block, scale_bits=0xFFFFFFFF, has_zero_points=False, **level):
    columns, runs = g.size(2, 130), 96 // block
    packed = g.values((columns, runs, block // 2), np.uint8)
    scales = (g.values(columns * runs).view("u4") & scale_bits).view("f")
    zero_points = [g.values(columns * runs // 2, np.uint8)] if has_zero_points else []
    sizes = {"K": 96, "N": columns, "bits": 4, "block_size": block} | level
    y = g.add("MatMulNBits", x, packed, scales, *zero_points, domain="com.microsoft", **sizes)
    g.shapes[y] = [*g.samples[-1][0][:-1], columns]
    return y


def byte_matmul(g, number):
    """Every mix of signs, with and without zero points, over the whole range of a byte."""
    rows, columns, depth = g.size(1, 30), g.size(2, 90), g.pick(g.size(2, 70), 384)
    a, b = [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8)][number % 3]
    weights = g.values((depth, columns), b) if number % 2 else g.input(depth, columns, dtype=b)
    zeros = [g.values((), a), g.values(g.pick((), columns), b)] if number % 4 else []
    return g.add("MatMulInteger", g.input(rows, depth, dtype=a), weights, *zeros)


def convolution(g, number):
    rank, groups = (1 if number % 6 == 5 else 2), [1, 1, 3, 1, 8, 1][number % 6]
    channels, features = g.pick(3, g.size(2, 20)), g.size(2, 70 // groups)
    taps, plain = [g.size(1, 4) for _ in range(rank)], number % 6 in (0, 3)
    attributes = {
        "pads": [g.size(0, 2) for _ in range(2 * rank)],
        "strides": [1 if plain else g.size(1, 3) for _ in range(rank)],
        "dilations": [1 if plain else g.size(1, 2) for _ in range(rank)],
        "group": groups,
    }
    channels, taps = (g.size(8, 40), [3, 3]) if plain else (channels, taps)
    shape = (groups * (max(features, 8) if plain else features), channels, *taps)
    x = g.input(g.size(1, 2), groups * channels, *(g.size(7, 17) for _ in range(rank)))
    weights = g.input(*shape) if number % 6 == 1 else g.values(shape)
    return g.add("Relu", g.add("Conv", x, weights, g.values(shape[0]), **attributes))


def transposed_convolution(g, number):
    stride, channels = 2 + number % 2, g.size(2, 20)
    padding = g.size(0, 2)
    taps = stride + 2 * padding
    x, weights = (
        g.input(1, channels, g.size(2, 9), 5),
        g.values((channels, g.size(2, 40), taps, taps)),
    )
    return g.add("ConvTranspose", x, weights, strides=[stride] * 2, pads=[padding] * 4)


def channelwise(g, number):
    channels, taps = g.size(2, 70), [g.size(2, 5), g.size(2, 5)]
    x = g.input(g.size(1, 2), channels, g.size(9, 15), g.size(9, 15))
    window = {"kernel_shape": taps, "strides": [g.size(1, 2)] * 2, "pads": [g.size(0, 1)] * 4}
    if number % 2:
        return g.add("MaxPool", x, **window)
    return g.add("Conv", x, g.values((channels, 1, *taps)), group=channels, **window)


def planes(g, number):
    """A depthwise convolution or a pool whose lines are long enough to stay channels-first."""
    channels, taps = g.size(2, 9), [g.size(1, 5), g.size(2, 5)]
    x = g.input(g.size(1, 2), channels, g.size(9, 15), g.size(35, 60))
    window = {"strides": [g.size(1, 2), 1 + number % 2 * (number > 2)]}
    if number > 2:
        pads = [g.size(0, x - 1) for x in taps * 2]
        return g.add(
            ("MaxPool", "AveragePool")[number % 3 > 0], x, kernel_shape=taps, pads=pads, **window
        )
    window |= {"dilations": [g.size(1, 2)] * 2, "pads": [g.size(0, 2) for _ in range(4)]}
    weights, bias = g.values((channels, 1, *taps)), g.values(channels)
    return g.add("Relu", g.add("Conv", x, weights, bias, group=channels, **window))


def grouped_planes(g, number):
    """A grouped convolution with no stride, which stays channels-first."""
    groups, depth, features = g.size(2, 5), g.size(2, 12), g.size(2, 14)
    x = g.input(g.size(1, 2), groups * depth, g.size(7, 15), g.size(13, 30))
    weights = g.values((groups * features, depth, g.size(1, 3), g.size(2, 3)))
    window = {"dilations": [g.size(1, 2)] * 2, "pads": [g.size(0, 2) for _ in range(4)]}
    y = g.add("Conv", x, weights, g.values(len(weights)), group=groups, **window)
    return g.add("Relu", y)


def quantized_convolution(g, number):
    """Between DequantizeLinear nodes. The result stays a float, so no rounding hides a fault."""
    kind, depthwise = (np.uint8, np.int8)[number % 2], number % 3 == 2
    channels = (3, g.size(4, 40))[number > 0]
    features = channels if depthwise else g.size(2, 70)
    x = g.input(1, channels, g.size(6, 14), g.size(9, 14), dtype=kind)
    x = g.add("DequantizeLinear", x, np.float32(0.02), g.values((), kind))
    weights = g.values((features, 1 if depthwise else channels, 3, 3), kind)
    scales, zeros = g.random.uniform(0.001, 0.01, features).astype("f"), g.values(features, kind)
    weights = g.add("DequantizeLinear", weights, scales, zeros, axis=0)
    window = {"pads": [1] * 4, "strides": [g.size(1, 2)] * 2}
    return g.add("Conv", x, weights, group=channels if depthwise else 1, **window)


def symmetric_bytes(g, number):
    """Constant weights with no zero point, which Winograd's and Strassen's variants can take."""
    kind, columns = (np.uint8, np.int8)[number // 2 % 2], g.size(32, 70)
    if number % 2:
        depth = 32 * g.size(1, 9)
        x, weights = g.input(g.size(32, 70), depth, dtype=kind), g.values((depth, columns), np.int8)
        return g.add("MatMulInteger", x, weights, g.values((), kind))
    channels = 2 * g.size(4, 30)
    x = g.input(2, channels, g.size(6, 14), g.size(9, 14), dtype=kind)
    x = g.add("DequantizeLinear", x, np.float32(0.02), g.values((), kind))
    weights = g.values((columns, channels, 3, 3), np.int8) // (1 + number // 2)
    weights = g.add("DequantizeLinear", weights, np.float32(0.01), np.int8(0))
    return g.add("Conv", x, weights, pads=[1] * 4)


def few_bytes(g, number):
    """Dynamic rows times constant weights, of which the odd numbers' need only seven bits."""
    kind, shape = (np.uint8, np.int8)[number // 2 % 2], (32 * g.size(1, 12), g.size(32, 70))
    weights = g.values(shape, np.int8) // (1 + number % 2)
    return g.add(
        "MatMulInteger", g.input("length", shape[0], dtype=kind), weights, g.values((), kind)
    )


def attention(g, number, batch=2, queries=None, keys=None):
    heads, depth, value_depth = g.size(1, 3), g.pick(16, g.size(3, 40)), g.size(3, 40)
    queries, keys = queries or g.pick(1, g.size(2, 90)), keys or g.size(8, 150)

    def split(count, width, order):
        return g.add("Transpose", g.input(batch, count, heads, width), perm=order)

    rows = split(queries, depth, [0, 2, 1, 3])
    stored_turned = number % 4 == 3
    turned = (
        g.input(batch, heads, depth, keys) if stored_turned else split(keys, depth, [0, 2, 3, 1])
    )
    scores = g.add("MatMul", rows, turned)
    scores = g.add("Mul", scores, np.float32(0.3))
    if number % 3:
        scores = g.add("Add", scores, g.input(batch, 1, (1, queries)[number % 3 - 1], keys))
    y = g.add("MatMul", g.add("Softmax", scores), split(keys, value_depth, [0, 2, 1, 3]))
    return g.add("Transpose", y, perm=[0, 2, 1, 3])


def one_query(g, number):
    """As a decoder's next token has, over one block of keys and over several."""
    return attention(g, number, queries=1, keys=g.size(8, 200) + 300 * number)


def rows(g, number):
    columns = g.size(8, 200)
    x = g.input(g.size(1, 3), g.size(2, 9), columns)
    if number % 3 == 0:
        return g.add("Softmax", x)
    if number % 3 == 1:
        return g.add("LayerNormalization", x, g.values(columns), g.values(columns))
    mean_square = g.add("ReduceMean", g.add("Mul", x, x), axes=[-1])
    return g.add("Div", x, g.add("Sqrt", g.add("Add", mean_square, np.float32(1e-5))))


def dynamic_quantization(g, number):
    depth, columns = g.size(8, 90), g.size(2, 40)
    x, _, zero = g.add("DynamicQuantizeLinear", g.input(g.size(2, 9), depth), outputs=3)
    return g.add("MatMulInteger", x, g.values((depth, columns), np.int8), zero)


def between_convolutions(g, number):
    """A resize, a concatenation, a slice and a mean, none of which needs a transpose."""
    channels = g.size(8, 24)
    x = g.add("Conv", g.input(1, 4, 5, 6), g.values((channels, 4, 1, 1)))
    scales, mode = np.array([1, 1, 2, 3], "f"), ("nearest", "linear")[number % 2]
    larger = g.add("Resize", x, "", scales, mode=mode)
    joined = g.add("Concat", larger, g.add("Neg", larger), axis=1)
    part = g.add("Slice", joined, np.array([3]), np.array([channels + 3]), np.array([1]))
    y = g.add("Conv", part, g.values((16, channels, 1, 1)))
    return g.add("ReduceMean", y, axes=[2, 3])


def dynamic(g, number):
    """Over the sizes `batch` and `length`."""
    if number == 4:
        return g.add("MatMul", g.input("batch", "length", 64), g.values((64, 75)))
    if number == 5:
        return _four_bit_product(g, g.input("length", 96), 32)
    if number == 6:
        weights = g.add("Cast", g.values((96, 83), np.float16), to=TensorProto.FLOAT)
        return g.add("MatMul", g.input("length", 96), weights)
    if number % 4 == 0:
        return attention(g, 2, "batch", "length", "length")
    if number % 4 == 1:
        return g.add("Softmax", g.input("batch", 3, "length"))
    if number % 4 == 2:
        return g.add("Conv", g.input("batch", 9, 6, 7), g.values((20, 9, 3, 3)), pads=[1] * 4)
    y = g.add("MatMul", g.input("batch", "length", 48), g.values((48, 70)))
    return g.add("Add", g.add("Add", y, g.values(70)), g.input("batch", "length", 70))
