"""The QLinear family as DequantizeLinear, a float operator and QuantizeLinear, as QDQ files are."""

from collections.abc import Sequence

import numpy as np

from .expansion import FLOAT, Expansion, Rule

_WINDOW = ("auto_pad", "kernel_shape", "pads", "strides")


def integer_product(e: Expansion, left: Sequence[str], right: Sequence[str]) -> str:
    """Each side is its integers, their scale and their zero point."""
    sums = e.op("MatMulInteger", left[0], right[0], left[2], right[2])
    return e.op("Mul", e.op("Cast", sums, to=FLOAT), e.op("Mul", left[1], right[1]))


def _scalar_if_single(e: Expansion, name: str) -> str:
    array = e.graph.constant(name)
    return e.value(array.reshape(())) if array is not None and array.shape == (1,) else name


def _real(e: Expansion, x: str, scale: str, zero: str, axis: int = 1) -> str:
    scale, zero = (_scalar_if_single(e, name) for name in (scale, zero))
    if not zero:
        zero = e.value(np.zeros([n or 1 for n in e.shape(scale)], e.dtype(x)))
    return e.op("DequantizeLinear", x, scale, zero, axis=axis)


def _rounded(e: Expansion, x: str, scale: str, zero: str, like: str) -> list[str]:
    zero = _scalar_if_single(e, zero) or e.value(np.zeros((), e.dtype(like)))
    return [e.op("QuantizeLinear", x, _scalar_if_single(e, scale), zero)]


def _real_bias(e: Expansion, bias: str, *scales: str, factor: float = 1) -> str:
    """Its integers count in steps of the product of the scales."""
    if not bias:
        return ""
    step = (factor * e.constant(scales[0]) * e.constant(scales[1])).astype(np.float32).squeeze()
    axis = len(e.shape(bias)) - 1
    return e.op("DequantizeLinear", bias, step, np.zeros(step.shape, np.int32), axis=axis)


def _has_constant_scales(e: Expansion) -> bool:
    """Without them a standard operator is left to IREE, as it is with a scale for each row."""
    left, right, result = (e.graph.constant(e.node.input[i]) for i in (1, 4, 6))
    if left is None or right is None or result is None:
        return False
    return left.size == result.size == 1 and right.ndim <= 1


def _conv(e: Expansion) -> list[str] | None:
    if not _has_constant_scales(e):
        return None
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = e.inputs(9)
    operands = _real(e, x, x_scale, x_zero), _real(e, w, w_scale, w_zero, axis=0)
    window = e.chosen(*_WINDOW, "dilations", "group")
    result = e.op("Conv", *operands, _real_bias(e, bias, x_scale, w_scale), **window)
    return _rounded(e, result, scale, zero, x)


def _matmul(e: Expansion) -> list[str] | None:
    if not _has_constant_scales(e):
        return None
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = e.inputs(8)
    right = _real(e, b, b_scale, b_zero, axis=len(e.shape(b)) - 1)
    return _rounded(e, e.op("MatMul", _real(e, a, a_scale, a_zero), right), scale, zero, a)


def _gemm(e: Expansion) -> list[str]:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = e.inputs(9)
    right = _real(e, b, b_scale, b_zero, axis=0 if e.attributes.get("transB") else 1)
    bias = _real_bias(e, bias, a_scale, b_scale, factor=e.attributes.get("alpha", 1))
    settings = e.chosen("alpha", "transA", "transB")
    result = e.op("Gemm", _real(e, a, a_scale, a_zero), right, bias, **settings)
    return _rounded(e, result, scale, zero, a) if scale else [result]


def _binary(e: Expansion) -> list[str]:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = e.inputs(8)
    operands = _real(e, a, a_scale, a_zero), _real(e, b, b_scale, b_zero)
    return _rounded(e, e.op(e.node.op_type.removeprefix("QLinear"), *operands), scale, zero, a)


def _unary(e: Expansion) -> list[str]:
    x, x_scale, x_zero, scale, zero = e.inputs(5)
    kind = e.node.op_type.removeprefix("QLinear")
    settings = e.chosen(*_WINDOW, "alpha", "ceil_mode", "count_include_pad")
    result = _real(e, x, x_scale, x_zero)
    if e.attributes.get("channels_last"):
        last = len(e.shape(x)) - 1
        result = e.op(kind, e.op("Transpose", result, perm=[0, last, *range(1, last)]), **settings)
        result = e.op("Transpose", result, perm=[0, *range(2, last + 1), 1])
    else:
        result = e.op(kind, result, **settings)
    return _rounded(e, result, scale, zero, x)


def _softmax(e: Expansion) -> list[str]:
    x, x_scale, x_zero, scale, zero = e.inputs(5)
    real, axis = _real(e, x, x_scale, x_zero), e.attributes.get("axis", -1)
    if e.attributes["opset"] >= 13 or axis in (-1, len(e.shape(x)) - 1):
        return _rounded(e, e.op("Softmax", real, axis=axis), scale, zero, x)
    # Until opset 13 it ran over all sizes from the axis on.
    rows = e.op("Softmax", e.op("Flatten", real, axis=axis), axis=-1)
    return _rounded(e, e.op("Reshape", rows, e.op("Shape", x)), scale, zero, x)


def _reduce_mean(e: Expansion) -> list[str]:
    x, x_scale, x_zero, scale, zero = e.inputs(5)
    mean = e.mean(_real(e, x, x_scale, x_zero), e.attributes["axes"], e.attributes["keepdims"])
    return _rounded(e, mean, scale, zero, x)


def _concat(e: Expansion) -> list[str]:
    scale, zero, *rest = e.node.input
    parts = [_real(e, *rest[i : i + 3]) for i in range(0, len(rest), 3)]
    return _rounded(e, e.op("Concat", *parts, axis=e.attributes["axis"]), scale, zero, rest[0])


def _where(e: Expansion) -> list[str]:
    condition, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = e.inputs(9)
    result = e.op("Where", condition, _real(e, a, a_scale, a_zero), _real(e, b, b_scale, b_zero))
    return _rounded(e, result, scale, zero, a)


def _standard(e: Expansion) -> list[str]:
    """ONNX Runtime's copies of QuantizeLinear and DequantizeLinear, which predate 16 bits."""
    return [e.op(e.node.op_type, *e.inputs(3), **e.chosen("axis"))]


def _dynamic_matmul(e: Expansion) -> list[str]:
    a, *right, bias = e.inputs(5)
    return [e.plus(integer_product(e, e.ops(3, "DynamicQuantizeLinear", a), right), bias)]


def _matmul_to_float(e: Expansion) -> list[str]:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = e.inputs(7)
    return [e.plus(integer_product(e, [a, a_scale, a_zero], [b, b_scale, b_zero]), bias)]


RULES: dict[str, Rule] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _binary,
    "com.microsoft.QLinearMul": _binary,
    "com.microsoft.QLinearSigmoid": _unary,
    "com.microsoft.QLinearLeakyRelu": _unary,
    "com.microsoft.QLinearAveragePool": _unary,
    "com.microsoft.QLinearGlobalAveragePool": _unary,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearReduceMean": _reduce_mean,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _standard,
    "com.microsoft.DequantizeLinear": _standard,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
}
