"""Elementwise arithmetic, comparisons and logic."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ..graph.builder import Builder
from ..graph.elements import bits, is_floating, is_unsigned
from ..graph.moves import elementwise
from ..graph.values import Scalar, Value, lift, maximum, minimum, select
from . import functions
from .casts import as_type
from .node import Node, Operator
from .tensors import Refused, Tensor

_OLDEST_BROADCASTING_OPSET = 7
_MOST_FOLDED = 2**20


def unary(function: Callable[[Scalar], Scalar]) -> Operator:
    def read(node: Node) -> Value:
        node.without_effect("consumed_inputs")
        return elementwise(node.build, function, node.input())

    return read


def of_floats(function: Callable[[Scalar], Scalar]) -> Operator:
    """A few such operators take integers too, and round their result toward zero."""
    return unary(
        lambda x: function(x) if is_floating(x.type) else as_type(function(x.to("f64")), x.type)
    )


def _operands(node: Node) -> list[Value]:
    """Before opset 7, an attribute says where the second input's axes lie among the first's."""
    node.without_effect("consumed_inputs")
    values = node.inputs()
    if node.opset < _OLDEST_BROADCASTING_OPSET and node.attribute("broadcast", 0):
        a, b = values
        if (axis := node.attribute("axis", None)) is not None:
            after = a.rank - node.axis(axis, a.rank) - b.rank
            return [a, node.build.reshape(b, [*b.shape, *[1] * after])]
    return values


def _combining(function: Callable[[Scalar, Scalar], Scalar]) -> Operator:
    return lambda node: elementwise(node.build, lambda *x: reduce(function, x), *_operands(node))


def _mean(node: Node) -> Value:
    return elementwise(node.build, lambda *x: reduce(operator.add, x) / len(x), *_operands(node))


def _require_divisor(build: Builder, x: Value) -> None:
    if not is_floating(x.type):
        build.require_all(x.shape, lambda *at: ~x.at(*at).equals(0), "it divides an integer by 0")


def _div(node: Node) -> Value:
    a, b = _operands(node)
    _require_divisor(node.build, b)
    return elementwise(node.build, Scalar.__truediv__, a, b)


def _mod(node: Node) -> Value:
    build, (a, b), truncates = node.build, node.inputs(), node.choice("fmod", 0, 1)
    if not is_floating(a.type):
        _require_divisor(build, b)
        return elementwise(build, lambda x, y: x - x / y * y if truncates else x % y, a, b)

    def is_too_large(x: Scalar, y: Scalar) -> Scalar:
        return (abs(x / y) > functions.LARGEST_QUOTIENT) & (abs(x) < math.inf) & ~y.equals(0)

    def floored(x: Scalar, y: Scalar) -> Scalar:
        rest = functions.remainder(x, y)
        signed = select((rest < 0) ^ (y < 0), rest + y, rest)
        return select(rest.equals(0), select(y < 0, -abs(rest), abs(rest)), signed)

    beyond = elementwise(build, is_too_large, a, b)
    build.require_all(beyond.shape, lambda *at: ~beyond.at(*at), "a quotient exceeds 1e38")
    return elementwise(build, functions.remainder if truncates else floored, a, b)


def _pow(node: Node) -> Value:
    build, (base, exponent) = node.build, _operands(node)

    def power(x: Scalar, y: Scalar) -> Scalar:
        if is_floating(x.type):
            return functions.power(x, y.to(x.type))
        if is_floating(y.type) and not (y.op == "number" and y.detail.is_integer()):
            return as_type(functions.power(x.to("f64"), y.to("f64")), x.type)
        return functions.power(x, as_type(y, x.type))

    a, b = base.data, exponent.data
    if a is None or b is None or not is_floating(base.type) or a.size * b.size > _MOST_FOLDED:
        return elementwise(build, power, base, exponent)
    # Rotary frequencies are made from constants so, and long positions multiply their every error.
    with np.errstate(all="ignore"):
        return build.constant(np.power(a, b, dtype=np.float64), base.type)


def _bit_shift(node: Node) -> Value:
    node.attribute("direction")
    leftward = node.choice("direction", "LEFT", "RIGHT") == "LEFT"

    def shifted(x: Scalar, count: Scalar) -> Scalar:
        last = bits(x.type) - 1
        fits = (count >= 0) & (count <= last)
        safe = select(fits, count, last)
        if leftward or is_unsigned(x.type):
            return select(fits, x << safe if leftward else x >> safe, 0)
        return x >> safe

    return elementwise(node.build, shifted, *node.inputs())


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -1, x))


def _is_inf(node: Node) -> Value:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    sought = [end for name, end in signs.items() if node.attribute(name, 1)]
    return elementwise(
        node.build,
        lambda x: reduce(Scalar.__or__, map(x.equals, sought), lift(0, "i1")),
        node.input(),
    )


def _where(node: Node) -> Tensor:
    return Tensor(elementwise(node.build, select, *node.inputs()), node.dtype(1))


def _clip(node: Node) -> Value:
    build, x = node.build, node.input()
    node.without_effect("consumed_inputs")

    def bound(position: int, name: str) -> Scalar | float | None:
        if (given := node.optional(position)) is None:
            return node.attribute(name, None)
        count = build.same(given.count, 1, message=f"its {name} is not one number")
        return build.scalars(build.reshape(given, [count]))[0]

    low, high = bound(1, "min"), bound(2, "max")

    def clipped(element: Scalar) -> Scalar:
        element = element if low is None else maximum(element, low)
        return element if high is None else minimum(element, high)

    return elementwise(build, clipped, x)


def _dropout(node: Node) -> list[Tensor]:
    """In training it drops nothing only at a ratio of 0."""
    build, x = node.build, node.tensor(0)
    node.without_effect("seed", "ratio", "consumed_inputs", 1)
    if node.opset < 7:
        node.attribute("is_test", 0)  # ONNX Runtime always infers with these.
    if (training := node.optional(2)) is not None:
        ratio, [trains] = node.optional(1), build.scalars(training)
        drops = trains if ratio is None else trains & ~build.scalars(ratio)[0].equals(0)
        if drops.is_number(1):
            raise Refused("in training mode")
        build.require_all((), lambda: ~drops, "it is called in training mode")
    if node.opset < 10:
        return [x, Tensor(build.full(x.value.shape, 1, x.value.type), x.dtype)]
    return [x, Tensor(build.full(x.value.shape, 1, "i1"), np.dtype(np.bool_))]


OPERATORS: dict[str, Operator] = {
    "Abs": unary(abs),
    "Acos": unary(functions.acos),
    "Acosh": unary(functions.acosh),
    "Add": _combining(operator.add),
    "And": _combining(Scalar.__and__),
    "Asin": unary(functions.asin),
    "Asinh": unary(functions.asinh),
    "Atan": unary(functions.atan),
    "Atanh": unary(functions.atanh),
    "BitShift": _bit_shift,
    "BitwiseAnd": _combining(Scalar.__and__),
    "BitwiseNot": unary(operator.invert),
    "BitwiseOr": _combining(Scalar.__or__),
    "BitwiseXor": _combining(Scalar.__xor__),
    "Ceil": unary(functions.ceil),
    "Clip": _clip,
    "Cos": unary(functions.cos),
    "Cosh": unary(functions.cosh),
    "Div": _div,
    "Dropout": _dropout,
    "Equal": _combining(Scalar.equals),
    "Erf": of_floats(functions.erf),
    "Exp": unary(functions.exp),
    "Expm1": unary(functions.expm1),
    "Floor": unary(functions.floor),
    "Greater": _combining(operator.gt),
    "GreaterOrEqual": _combining(operator.ge),
    "IsInf": _is_inf,
    "IsNaN": unary(Scalar.is_nan),
    "Less": _combining(operator.lt),
    "LessOrEqual": _combining(operator.le),
    "Log": unary(functions.log),
    "Log1p": unary(functions.log1p),
    "Max": _combining(maximum),
    "Mean": _mean,
    "Min": _combining(minimum),
    "Mod": _mod,
    "Mul": _combining(operator.mul),
    "Neg": unary(operator.neg),
    "Not": unary(operator.invert),
    "Or": _combining(Scalar.__or__),
    "Pow": _pow,
    "Reciprocal": unary(lambda x: 1 / x),
    "Round": unary(functions.round_even),
    "Sign": unary(_sign),
    "Sin": unary(functions.sin),
    "Sinh": unary(functions.sinh),
    "Sqrt": unary(functions.sqrt),
    "Sub": _combining(operator.sub),
    "Sum": _combining(operator.add),
    "Tan": unary(functions.tan),
    "Where": _where,
    "Xor": _combining(Scalar.__xor__),
    "com.microsoft.BiasAdd": _combining(operator.add),
}
