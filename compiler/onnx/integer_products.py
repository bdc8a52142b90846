"""Products of integers. Each side loses its zero point in a layer of its own, and sums are i32."""

from ..graph.builder import Builder
from ..graph.moves import aligned, elementwise
from ..graph.values import Scalar, Value
from .convolutions import convolution
from .node import Node, Operator
from .products import matmul
from .quantizing import Encoding, along, dynamically_quantized
from .tensors import Tensor

ROWS, COLUMNS = -2, -1
"""The axes along which a matmul's left and right side may have their scales and zero points."""


def scaled_product(
    build: Builder, a: Value, left: Encoding, b: Value, right: Encoding, bias: Value | None
) -> Value:
    """The real product of two matrices of codes, with a bias for each column."""
    sums = matmul(
        build, _centred(build, a, left.zero, ROWS), _centred(build, b, right.zero, COLUMNS)
    )
    scales = along(build, left.scale, sums, ROWS), along(build, right.scale, sums, COLUMNS)
    step = elementwise(build, Scalar.__mul__, *scales)
    real = build.compute(sums.shape, lambda *at: sums.at(*at).to("f32") * aligned(step, at))
    return plus(build, real, bias, COLUMNS)


def plus(build: Builder, x: Value, bias: Value | None, axis: int) -> Value:
    if bias is None:
        return x
    added = along(build, bias, x, axis)
    return build.compute(x.shape, lambda *at: x.at(*at) + aligned(added, at))


def _centred(build: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    zeros = along(build, zero or build.constant(0, "i32"), x, axis)
    return build.compute(x.shape, lambda *at: x.at(*at).to("i32") - aligned(zeros, at).to("i32"))


def _matmul(node: Node) -> Value:
    a = _centred(node.build, node.input(0), node.optional(2), ROWS)
    return matmul(node.build, a, _centred(node.build, node.input(1), node.optional(3), COLUMNS))


def _conv(node: Node) -> Value:
    x = _centred(node.build, node.input(0), node.optional(2), 1)
    return convolution(node, x, _centred(node.build, node.input(1), node.optional(3), 0))


def _dynamic_matmul(node: Node) -> Value:
    a, left = dynamically_quantized(node.build, node.input(0))
    right = Encoding(node.input(2), node.optional(3))
    return scaled_product(node.build, a, left, node.input(1), right, node.optional(4))


def _matmul_to_float(node: Node) -> Tensor:
    left, right = (Encoding(node.input(2 + i), node.optional(4 + i)) for i in (0, 1))
    y = scaled_product(node.build, node.input(0), left, node.input(1), right, node.optional(6))
    return Tensor(y, node.dtype(2))


OPERATORS: dict[str, Operator] = {
    "ConvInteger": _conv,
    "MatMulInteger": _matmul,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulInteger16": _matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
}
