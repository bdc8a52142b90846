"""Activation functions."""

import math
from collections.abc import Callable

from ..graph import sizes
from ..graph.elements import is_floating
from ..graph.moves import elementwise, sliced
from ..graph.values import Scalar, Value, clamp, lift, maximum, select
from .arithmetic import unary
from .casts import as_type
from .functions import erf, exp, expm1, log1p, sigmoid, tanh
from .node import Node, Operator


def gelu(x: Scalar) -> Scalar:
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def tanh_gelu(x: Scalar) -> Scalar:
    scale = math.sqrt(2 / math.pi)
    return x * 0.5 * (tanh(x * (x * x * (0.044715 * scale) + scale)) + 1)


def swish(x: Scalar, alpha: float = 1.0) -> Scalar:
    return x * sigmoid(x * alpha)


def softplus(x: Scalar) -> Scalar:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def _hard_sigmoid(x: Scalar, alpha: float, beta: float) -> Scalar:
    return clamp(x * alpha + beta, 0, 1)


def _leaky_relu(x: Scalar, alpha: Scalar | float) -> Scalar:
    return select(x < 0, x * alpha, x)


def _elu(x: Scalar, alpha: float) -> Scalar:
    return select(x < 0, expm1(x) * alpha, x)


def _celu(x: Scalar, alpha: float) -> Scalar:
    return select(x < 0, expm1(x / alpha) * alpha, x)


def _selu(x: Scalar, alpha: float, gamma: float) -> Scalar:
    return _elu(x, alpha) * gamma


def _thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return select(x > alpha, x, 0)


def _shrink(x: Scalar, lambd: float, bias: float) -> Scalar:
    real = x if is_floating(x.type) else x.to("f64")
    shrunk = select(
        real < -lambd, real + bias, select(real > lambd, real - bias, lift(0, real.type))
    )
    return as_type(shrunk, x.type)


def _with_attributes(function: Callable[..., Scalar], **defaults: float) -> Operator:
    def read(node: Node) -> Value:
        node.without_effect("consumed_inputs")
        given = {name: node.attribute(name, default) for name, default in defaults.items()}
        return elementwise(node.build, lambda x: function(x, **given), node.input())

    return read


def _prelu(node: Node) -> Value:
    x, slope = node.inputs()
    if node.opset < 7 and slope.rank == 1 and x.rank > 2:  # It had one slope for each channel.
        slope = node.build.reshape(slope, [*slope.shape, *[1] * (x.rank - 2)])
    return elementwise(node.build, _leaky_relu, x, slope)


def _gelu(node: Node) -> Value:
    function = gelu if node.choice("approximate", "none", "tanh") == "none" else tanh_gelu
    return elementwise(node.build, function, node.input())


def _biased(node: Node) -> Value:
    build, x, bias = node.build, node.input(), node.optional(1)
    if bias is None:
        return x
    [length] = bias.shape
    width = build.same(x.shape[-1], length, message="its bias does not fit its input")
    x, bias = build.reshape(x, [*x.shape[:-1], width]), build.reshape(bias, [width])
    return elementwise(build, Scalar.__add__, x, bias)


def _bias_split_gelu(node: Node) -> Value:
    build, x = node.build, _biased(node)
    node.require(sizes.equal(x.shape[-1] % 2, 0), "its last axis has an odd size")
    half = x.shape[-1] // 2
    left, right = (sliced(build, x, x.rank - 1, start, half) for start in (0, half))
    return elementwise(build, lambda a, b: a * gelu(b), left, right)


OPERATORS: dict[str, Operator] = {
    "Celu": _with_attributes(_celu, alpha=1.0),
    "Elu": _with_attributes(_elu, alpha=1.0),
    "Gelu": _gelu,
    "HardSigmoid": _with_attributes(_hard_sigmoid, alpha=0.2, beta=0.5),
    "HardSwish": unary(lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5)),
    "LeakyRelu": _with_attributes(_leaky_relu, alpha=0.01),
    "Mish": unary(lambda x: x * tanh(softplus(x))),
    "PRelu": _prelu,
    "Relu": unary(lambda x: maximum(x, 0)),
    "Selu": _with_attributes(_selu, alpha=1.6732631921768188, gamma=1.0507010221481323),
    "Shrink": _with_attributes(_shrink, lambd=0.5, bias=0.0),
    "Sigmoid": unary(sigmoid),
    "Softplus": unary(softplus),
    "Softsign": unary(lambda x: x / (abs(x) + 1)),
    "Swish": _with_attributes(swish, alpha=1.0),
    "Tanh": unary(tanh),
    "ThresholdedRelu": _with_attributes(_thresholded_relu, alpha=1.0),
    "com.microsoft.BiasGelu": lambda node: elementwise(node.build, gelu, _biased(node)),
    "com.microsoft.BiasSplitGelu": _bias_split_gelu,
    "com.microsoft.FastGelu": lambda node: elementwise(node.build, tanh_gelu, _biased(node)),
    "com.microsoft.Gelu": unary(gelu),
    "com.microsoft.QuickGelu": _with_attributes(swish, alpha=1.702),
}
