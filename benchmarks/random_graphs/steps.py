"""What real models mix. A step adds nodes after `x` and names their result, or gives None.

Fixed sizes come from small sets, so that graphs have kernels in common. Thresholds and scales are
odd numbers, so that no value lands exactly on a jump.
"""

import numpy as np
from onnx import TensorProto

_WIDTHS = (4, 16, 24)


def convolution(g, x):
    if x.rank not in (3, 4) or not (channels := x.fixed(1)):
        return None
    axes, side, stride = x.rank - 2, g.pick(1, 3, 3), g.pick(1, 1, 2)
    group, dilation = g.pick(1, 1, channels), g.pick(1, 1, 1, 2) if side > 1 else 1
    width = g.pick(*_WIDTHS) if group == 1 else channels
    shape = (width, channels // group, *[side] * axes)
    pad = side // 2 * dilation
    padding = g.pick({"pads": [pad] * 2 * axes}, {"pads": [0] * axes + [2 * pad] * axes}, {})
    if dilation == 1 and g.pick(0, 0, 0, 1):
        padding = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    if not padding and not _holds_window(x, 2 * pad + 1):
        return None
    constants = [g.weights(*shape, scale=np.prod(shape[1:]) ** -0.5), g.weights(width)]
    steps = {"strides": [stride] * axes, "dilations": [dilation] * axes}
    return g.node("Conv", x, *constants, group=group, **steps, **padding)


def transposed_convolution(g, x):
    if x.rank not in (3, 4) or not (channels := x.fixed(1)):
        return None
    axes, (side, pad) = x.rank - 2, g.pick((2, 0), (4, 1), (3, 1))
    weights = g.weights(channels, 4, *[side] * axes, scale=channels**-0.5)
    return g.node("ConvTranspose", x, weights, strides=[2] * axes, pads=[pad] * 2 * axes)


def pool(g, x):
    if x.rank not in (3, 4):
        return None
    operator = g.pick("MaxPool", "AveragePool", "GlobalAveragePool")
    if operator.startswith("Global"):
        return g.node(operator, x)
    axes, (side, before, after) = x.rank - 2, g.pick((3, 1, 1), (2, 0, 1), (2, 0, 0))
    if not _holds_window(x, side - before - after):
        return None
    window = {"kernel_shape": [side] * axes, "strides": [g.pick(1, 2)] * axes}
    more = {"count_include_pad": g.pick(0, 1)} if operator == "AveragePool" else {}
    more |= {"ceil_mode": g.pick(0, 1)} if not after else {}
    return g.node(operator, x, **window, pads=[before] * axes + [after] * axes, **more)


def dense(g, x):
    if not x.rank or not (depth := x.fixed(-1)):
        return None
    width, scale = g.pick(*_WIDTHS), depth**-0.5
    if x.rank == 2 and g.pick(0, 1):
        return g.node("Gemm", x, g.weights(width, depth, scale=scale), g.weights(width), transB=1)
    return g.node("MatMul", x, g.weights(depth, width, scale=scale))


def product(g, x):
    """Of two tensors that both vary, and sometimes a whole attention."""
    if x.rank < 2:
        return None
    other = _alike(g, x)
    turned = g.node("Transpose", other, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    if g.pick(0, 0, 1):
        return g.node("MatMul", turned, x)
    scores = g.node("MatMul", x, turned)
    if g.pick(0, 1):
        return scores
    return g.node("MatMul", g.node("Softmax", g.node("Mul", scores, g.number(0.25))), other)


def norm(g, x):
    kind = g.pick("layer", "layer", "instance", "batch")
    if x.rank < 2 or not (width := x.fixed(-1 if kind == "layer" else 1)):
        return None
    scale, bias = g.weights(width), g.weights(width)
    if kind == "batch":
        variance = g.constant(g.normal(width) ** 2 + np.float32(0.5))
        return g.node("BatchNormalization", x, scale, bias, g.weights(width), variance)
    return g.node(f"{kind.title()}Normalization", x, scale, bias, epsilon=0.001)


def softmax(g, x):
    return x.rank and g.node(g.pick("Softmax", "LogSoftmax"), x, axis=g.pick(-1, g.axis(x)))


def reduction(g, x):
    if not x.rank:
        return None
    axes = g.integers(*sorted({g.axis(x) % x.rank for _ in range(g.pick(1, 1, 2))}))
    kind = g.pick("Sum", "Mean", "Max", "Min", "L2")
    return g.node(f"Reduce{kind}", x, axes, keepdims=g.pick(0, 1, 1))


def activation(g, x):
    names = "Relu Relu Sigmoid Tanh Gelu HardSwish LeakyRelu Erf Abs Neg Softplus Clip".split()
    operator = g.pick(*names)
    return g.node(operator, x, *([g.number(0), g.number(6)] if operator == "Clip" else []))


def arithmetic(g, x):
    """With an earlier value, with weights, or with an input that only a call shows to broadcast."""
    kind, operator = g.pick("earlier", "weights", "input"), g.pick("Add", "Sub", "Mul", "Max")
    if kind == "earlier" or not x.rank:
        return g.node(operator, x, g.pick(*g.values))
    if kind == "weights":
        axis = g.axis(x) % x.rank
        return g.node(operator, x, g.weights(x.fixed(axis) or 1, *[1] * (x.rank - 1 - axis)))
    axes = range(g.random.randrange(x.rank), x.rank)
    shapes = [[x.fixed(i) or g.pick(1, shape[i], shape[i]) for i in axes] for shape in x.shapes]
    name = g.input([g.normal(*shape) for shape in shapes])
    g.spoilers.append({name: g.normal(*(x.fixed(i) or x.shapes[0][i] + 1 for i in axes))})
    return g.node(operator, x, name)


def reshape(g, x):
    """As exporters write it: from the tensor's own shape, with arithmetic on that."""
    if x.rank < 2:
        return g.node("Unsqueeze", x, g.integers(g.pick(0, -1)))
    axis, shape = g.random.randrange(x.rank - 1), g.node("Shape", x)

    def part(start, end):
        return g.node("Slice", shape, g.integers(start), g.integers(end))

    if x.rank < 5 and g.pick(0, 1):
        half = g.node("Div", part(axis + 1, axis + 2), g.integers(2))
        middle = [part(axis, axis + 1), g.integers(2), g.pick(half, g.integers(-1))]
    else:
        merged = g.node("Mul", part(axis, axis + 1), part(axis + 1, axis + 2))
        middle = [g.pick(merged, g.integers(-1))]
    wanted = g.node("Concat", part(0, axis), *middle, part(axis + 2, x.rank), axis=0)
    return g.node("Reshape", x, wanted)


def transpose(g, x):
    return x.rank > 1 and g.node("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def slicing(g, x):
    far = 2**63 - 1
    bounds = g.pick((1, far, 1), (0, -1, 1), (0, far, 2), (-1, -far, -1), (0, 3, 1), (-2, far, 1))
    start, end, step = map(g.integers, bounds)
    return x.rank and g.node("Slice", x, start, end, g.integers(g.axis(x)), step)


def concatenation(g, x):
    if not x.rank:
        return None
    axis = g.axis(x) % x.rank
    if g.pick(0, 1):
        return g.node("Concat", x, _alike(g, x), axis=axis)
    shapes = [(*shape[:axis], g.pick(0, 1, 5), *shape[axis + 1 :]) for shape in x.shapes]
    sizes = [(i != axis and x.fixed(i)) or f"past{len(g.lines)}_{i}" for i in range(x.rank)]
    name = g.input([g.normal(*shape) for shape in shapes], sizes)
    g.spoilers.append({name: g.normal(*(x.fixed(i) or n + 1 for i, n in enumerate(x.shapes[0])))})
    return g.node("Concat", name, x, axis=axis)


def pad(g, x):
    if not x.rank:
        return None
    axes = sorted({g.axis(x) % x.rank, x.rank - 1})
    amounts = g.integers(*(g.pick(0, 1, 2) for _ in range(2 * len(axes))))
    mode = g.pick("constant", "constant", "edge", "reflect")
    return g.node("Pad", x, amounts, g.number(g.pick(0, 1.5)), g.integers(*axes), mode=mode)


def gather(g, x):
    if not x.rank or not min(x.sizes(axis := g.axis(x))):
        return None
    if g.pick(0, 0, 1):
        return g.node("Gather", x, g.constant(g.pick(0, -1), np.int64), axis=axis)
    indices = [[g.random.randrange(-n, n) for _ in range(g.pick(1, 3, 6))] for n in x.sizes(axis)]
    name = g.input([np.array(each) for each in indices])
    g.spoilers.append({name: np.array([*indices[0][1:], x.shapes[0][axis]])})
    return g.node("Gather", x, name, axis=axis)


def resize(g, x):
    if x.rank != 4:
        return None
    scales = g.constant([1, 1, *g.pick((2, 2), (2, 2), (0.5, 0.5), (1, 1.5))], np.float32)
    if g.pick(0, 1):
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return g.node("Resize", x, "", scales, mode="nearest", **nearest)
    return g.node("Resize", x, "", scales, mode="linear")


def where(g, x):
    mask = g.node(g.pick("Greater", "Less"), x, g.number(0.137))
    return g.node("Where", mask, _alike(g, x), g.number(g.pick(0, -2.5)))


def cast(g, x):
    kind = g.pick(TensorProto.INT32, TensorProto.INT64, TensorProto.DOUBLE)
    converted = g.node("Cast", g.node("Mul", x, g.number(g.random.uniform(1, 3))), to=kind)
    return g.node("Cast", converted, to=TensorProto.FLOAT)


def quantize_pair(g, x):
    zero = g.pick(np.uint8(128), np.uint8(0), np.int8(-3))
    encoding = g.number(g.random.uniform(0.02, 0.06)), g.constant(zero)
    return g.node("DequantizeLinear", g.node("QuantizeLinear", x, *encoding), *encoding)


def branch(g, x):
    """On an input, on a size or on the data. The two sides may differ in shape."""
    kind, number = g.pick("input", "size", "data"), len(g.lines)
    if kind == "input":
        condition = g.input([np.array(i % 2 == 0) for i in range(len(g.feeds))])
    elif kind == "size":
        condition = g.node("Greater", g.node("Size", x), g.constant(100, np.int64))
    else:
        condition = g.node("Greater", g.node("ReduceMax", x, keepdims=0), g.number(1.837))
    doubled = f"Concat<axis = -1>({x}, {x})" if x.rank else f"Abs({x})"
    sides = {"then": g.pick(f"Relu({x})", doubled), "else": f"Add({x}, {g.weights()})"}
    graphs = (
        f"{side}_branch = {side} () => (float[] {side}{number}) {{ {side}{number} = {text} }}"
        for side, text in sides.items()
    )
    return g.line(f"If<{', '.join(graphs)}>({condition})")


def _holds_window(x, side):
    return all(min(x.sizes(axis)) >= side for axis in range(2, x.rank))


def _alike(g, x):
    return g.pick(*(y for y in g.values if y.shapes == x.shapes))


# The commonest steps, and those that many tensors do not suit, stand several times.
STEPS = (
    *[convolution] * 6,
    *(dense, arithmetic, activation) * 3,
    *(pool, norm, resize, reduction) * 2,
    *(transposed_convolution, product, softmax, reshape, transpose, slicing, concatenation),
    *(pad, gather, where, cast, quantize_pair, branch),
)
