"""From real numbers to codes and back: a real number is `(code - zero) * scale`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.elements import is_floating
from ..graph.moves import aligned, broadcast_to, replaced, stretched
from ..graph.values import Scalar, Value, bounded, maximum, minimum, select
from .casts import rounded
from .functions import round_even
from .node import Node, Operator
from .tensors import Refused, Tensor, dtype_of, held_as, onnx

_BYTE_STEPS = 255


@dataclass(frozen=True)
class Encoding:
    """A scale and a zero point: for a whole tensor, or for each position or block along an axis."""

    scale: Value
    zero: Value | None = None
    axis: int = 1
    block: int = 0


def dequantized(build: Builder, codes: Value, encoding: Encoding) -> Value:
    def real(code: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        kind = "f32" if is_floating(code.type) else "i32"
        return (code.to(kind) - zero.to(kind)).to("f32") * scale

    return with_encoding(build, codes, encoding, real)


def quantized(build: Builder, x: Value, encoding: Encoding, dtype: np.dtype[Any]) -> Tensor:
    """To one of ONNX's integer types. NaN gets the lowest code."""
    bounds, kind = ml_dtypes.iinfo(dtype), held_as(dtype)

    def code(real: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        steps = round_even(real.to("f32") / scale.to("f32"))
        return bounded(steps + zero.to("f32"), bounds.min, bounds.max).to(kind)

    return Tensor(with_encoding(build, x, encoding, code), dtype)


def dynamically_quantized(build: Builder, x: Value) -> tuple[Value, Encoding]:
    """To unsigned bytes that span all of `x` and zero."""
    least = build.reduce("min", (), x.shape, lambda _, over: x.at(*over))
    most = build.reduce("max", (), x.shape, lambda _, over: x.at(*over))
    low, high = minimum(least.at(), 0), maximum(most.at(), 0)
    scale = build.compute((), lambda: select(high.equals(low), 1, (high - low) / _BYTE_STEPS))
    zero = build.compute(
        (), lambda: round_even(bounded(0 - low / scale.at(), 0, _BYTE_STEPS)).to("u8")
    )
    encoding = Encoding(scale, zero)
    return quantized(build, x, encoding, np.dtype(np.uint8)).value, encoding


def with_encoding(
    build: Builder, x: Value, encoding: Encoding, formula: Callable[..., Scalar]
) -> Value:
    """One layer, whose `formula` gets an element of `x` with its scale and its zero point."""
    zero = encoding.zero or build.constant(0, "i32")
    if encoding.block and encoding.scale.rank and encoding.scale.rank == x.rank:
        return _in_blocks(build, x, encoding, zero, formula)
    scale, zero = (along(build, y, x, encoding.axis) for y in (encoding.scale, zero))
    return build.compute(
        x.shape, lambda *at: formula(x.at(*at), aligned(scale, at), aligned(zero, at))
    )


def along(build: Builder, numbers: Value, x: Value, axis: int) -> Value:
    """A number or a vector for an axis of `x`, stretched to it. Higher ranks are broadcast."""
    if numbers.count == 1:
        return build.reshape(numbers, ())
    if numbers.rank == 1:
        build.require(int(-x.rank <= axis < x.rank), f"the axis {axis} does not exist")
        numbers = build.reshape(numbers, (numbers.count, *[1] * (x.rank - 1 - axis % x.rank)))
    fitted = [1 if n == 1 else m for n, m in zip(numbers.shape[::-1], x.shape[::-1], strict=False)]
    return stretched(build, broadcast_to(build, numbers, fitted[::-1]), x.shape)


def _in_blocks(
    build: Builder, x: Value, encoding: Encoding, zero: Value, formula: Callable[..., Scalar]
) -> Value:
    """Whole blocks get an axis of their own, so that all positions are plain."""
    axis, block = encoding.axis, encoding.block
    build.require(int(-x.rank <= axis < x.rank and block > 0), "its blocks do not exist")
    axis %= x.rank
    blocks = sizes.ceil_quotient(x.shape[axis], block)
    shape = replaced(x.shape, axis, blocks)

    def fitted(numbers: Value) -> Value:
        if numbers.count == 1:
            return build.reshape(numbers, ())
        pairs = list(zip(numbers.shape, shape, strict=True))
        for own, size in pairs:
            if own != 1:
                build.same(own, size, message="its scales or zero points do not fit its blocks")
        return build.reshape(numbers, [1 if own == 1 else size for own, size in pairs])

    scale, zero = fitted(encoding.scale), fitted(zero)
    is_whole = blocks * block == x.shape[axis]
    source = build.reshape(x, replaced(x.shape, axis, blocks, block)) if is_whole else x

    def at(*point: Scalar) -> Scalar:
        number = point[axis] if is_whole else point[axis] / block
        place = (*point[:axis], number, *point[axis + 1 + is_whole :])
        return formula(source.at(*point), aligned(scale, place), aligned(zero, place))

    return build.reshape(build.compute(source.shape, at), x.shape)


def _encoding(node: Node) -> Encoding:
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    scale = node.input(1)
    node.require(bool(block) or scale.rank <= 1, "its scale is neither a number nor a vector")
    return Encoding(scale, node.optional(2), axis, block)


def _quantize(node: Node) -> Tensor:
    encoding, asked = _encoding(node), node.attribute("output_dtype", 0)
    dtype = node.dtype(2) if encoding.zero else dtype_of(asked or onnx.TensorProto.UINT8)
    node.choice("precision", 0, onnx.TensorProto.FLOAT)
    saturates = bool(node.attribute("saturate", 1))  # Integers always do.
    if dtype.itemsize > 2:
        raise Refused(f"to {dtype.name}")
    if not is_floating(held_as(dtype)):
        return quantized(node.build, node.input(0), encoding, dtype)

    def code(real: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        return rounded(real.to("f32") / scale.to("f32") + zero.to("f32"), dtype, saturates)

    return Tensor(with_encoding(node.build, node.input(0), encoding, code), dtype)


def _dequantize(node: Node) -> Tensor:
    asked = node.attribute("output_dtype", 0)
    real = dequantized(node.build, node.input(0), _encoding(node))
    return Tensor(real, dtype_of(asked) if asked else node.dtype(1))


def _dynamic_quantize(node: Node) -> list[Value | None]:
    codes, encoding = dynamically_quantized(node.build, node.input(0))
    return [codes, encoding.scale, encoding.zero]


OPERATORS: dict[str, Operator] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.QuantizeLinear": _quantize,
}
