"""The QLinear family: each dequantizes its inputs, computes in floats and quantizes the result."""

from collections.abc import Callable

from ..graph import sizes
from ..graph.moves import broadcast_to, elementwise, transposed
from ..graph.values import Scalar, Value, select
from .convolutions import convolution, with_bias
from .functions import sigmoid
from .integer_products import COLUMNS, ROWS
from .node import Node, Operator
from .pools import average_pool, global_average_pool
from .products import matmul
from .quantizing import Encoding, dequantized, quantized
from .reductions import softmax
from .tensors import Tensor

_SOFTMAX_OVER_ONE_AXIS = 13
"""Before this opset, it ran over all axes from the given one on."""


def _real(node: Node, first: int, axis: int = 1) -> Value:
    """The codes, their scale and their zero point are three inputs in a row."""
    encoding = Encoding(node.input(first + 1), node.optional(first + 2), axis)
    return dequantized(node.build, node.input(first), encoding)


def _rounded(node: Node, y: Value, first: int, like: int = 0) -> Tensor:
    """By a scale and the zero point after it. Without that, the type is that of `like`."""
    encoding = Encoding(node.input(first), node.optional(first + 1), ROWS)
    return quantized(node.build, y, encoding, node.dtype(first + 1 if encoding.zero else like))


def _real_bias(node: Node, bias: Value) -> Value:
    """Its integers count in steps of the product of the two operands' scales."""
    build, scales = node.build, (node.input(1), node.input(4))
    step = elementwise(build, Scalar.__mul__, *(build.reshape(x, (x.count,)) for x in scales))
    if step.count != 1:
        bias = broadcast_to(build, bias, (*bias.shape[:-1], step.count))
    return dequantized(build, bias, Encoding(step, axis=-1))


def _conv(node: Node) -> Tensor:
    y, bias = convolution(node, _real(node, 0), _real(node, 3, axis=0)), node.optional(8)
    return _rounded(node, with_bias(node, y, bias and _real_bias(node, bias)), 6)


def _matmul(node: Node) -> Tensor:
    return _rounded(node, matmul(node.build, _real(node, 0, ROWS), _real(node, 3, COLUMNS)), 6)


def _gemm(node: Node) -> Value | Tensor:
    build, turns_b = node.build, node.attribute("transB", 0)
    a, b = _real(node, 0), _real(node, 3, axis=0 if turns_b else 1)
    node.require(a.rank == b.rank == 2, "it multiplies only matrices")
    a = transposed(build, a, (1, 0)) if node.attribute("transA", 0) else a
    y = matmul(build, a, transposed(build, b, (1, 0)) if turns_b else b)
    if bias := node.optional(6):
        added = broadcast_to(build, _real_bias(node, bias), y.shape)
        y = elementwise(build, Scalar.__add__, y, added)
    y = elementwise(build, Scalar.__mul__, y, build.constant(node.attribute("alpha", 1.0), "f32"))
    return _rounded(node, y, 7) if node.optional(7) else y


def _binary(function: Callable[[Scalar, Scalar], Scalar]) -> Operator:
    return lambda node: _rounded(
        node, elementwise(node.build, function, _real(node, 0), _real(node, 3)), 6
    )


def _unary(function: Callable[[Node, Value], Value]) -> Operator:
    return lambda node: _rounded(node, function(node, _real(node, 0)), 3)


def _leaky_relu(node: Node, x: Value) -> Value:
    slope = node.attribute("alpha", 0.01)

    def leaky(y: Scalar) -> Scalar:
        return select(y < 0, y * slope, y)

    return elementwise(node.build, leaky, x)


def _pool(pool: Callable[[Node, Value], Value]) -> Operator:
    def in_either_layout(node: Node, x: Value) -> Value:
        if not node.attribute("channels_last", 0):
            return pool(node, x)
        y = pool(node, transposed(node.build, x, (0, x.rank - 1, *range(1, x.rank - 1))))
        return transposed(node.build, y, (0, *range(2, x.rank), 1))

    return _unary(in_either_layout)


def _softmax(node: Node, x: Value) -> Value:
    build, axis = node.build, node.axis(node.attribute("axis", -1), x.rank)
    if node.attribute("opset") >= _SOFTMAX_OVER_ONE_AXIS:
        return softmax(build, x, axis)
    rows = build.reshape(x, (*x.shape[:axis], sizes.product(x.shape[axis:])))
    return build.reshape(softmax(build, rows, axis), x.shape)


def _mean(node: Node, x: Value) -> Value:
    build, every = node.build, range(x.rank)
    axes = sorted({node.axis(axis, x.rank) for axis in node.attribute("axes", None) or every})
    kept = [axis for axis in every if axis not in axes]
    places, over = [(kept + axes).index(axis) for axis in every], [x.shape[i] for i in axes]
    sums = build.reduce(
        "sum",
        [x.shape[axis] for axis in kept],
        over,
        lambda at, along: x.at(*((*at, *along)[i] for i in places)),
    )
    mean = build.compute(sums.shape, lambda *at: sums.at(*at) / sizes.product(over))
    if not node.attribute("keepdims", 1):
        return mean
    return build.reshape(mean, [1 if axis in axes else x.shape[axis] for axis in every])


def _concat(node: Node) -> Tensor:
    parts = [_real(node, first) for first in range(2, len(node.tensors), 3)]
    axis = node.axis(node.attribute("axis"), parts[0].rank)
    return _rounded(node, node.build.concat(parts, axis), 0, like=2)


def _where(node: Node) -> Tensor:
    chosen = elementwise(node.build, select, node.input(0), _real(node, 1), _real(node, 4))
    return _rounded(node, chosen, 7, like=1)


OPERATORS: dict[str, Operator] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _binary(Scalar.__add__),
    "com.microsoft.QLinearAveragePool": _pool(average_pool),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearGlobalAveragePool": _pool(global_average_pool),
    "com.microsoft.QLinearLeakyRelu": _unary(_leaky_relu),
    "com.microsoft.QLinearMul": _binary(Scalar.__mul__),
    "com.microsoft.QLinearReduceMean": _unary(_mean),
    "com.microsoft.QLinearSigmoid": _unary(lambda node, x: elementwise(node.build, sigmoid, x)),
    "com.microsoft.QLinearSoftmax": _unary(_softmax),
    "com.microsoft.QLinearWhere": _where,
}
