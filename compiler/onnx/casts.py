"""Conversions between ONNX's element types.

The graph holds narrow types in wider ones, so a cast to such a type rounds and stays wide.
"""

import math
from typing import Any, cast

import ml_dtypes
import numpy as np

from ..graph.contents import exact_size
from ..graph.elements import Type, bits, is_floating, type_of
from ..graph.moves import elementwise
from ..graph.values import Scalar, apply, clamp, maximum, select
from .node import Node, Operator
from .tensors import Refused, Tensor, dtype_of, held_as, onnx

_F32_EXPONENT, _F32_MANTISSA_BITS = 0x7F800000, 23
_NARROW_INTEGERS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


def as_type(x: Scalar, kind: Type) -> Scalar:
    """`x.to(kind)` for any `x`. A float that no integer holds gives the lowest, as on x86.

    Without that the result would be undefined, and so would any clamp of it before a read.
    """
    if not is_floating(x.type) or is_floating(kind) or kind == "i1":
        return x.to(kind)
    if bits(kind) >= 32 and exact_size(x.to(kind)) is not None:
        return x.to(kind)
    x = x.to("f32") if bits(x.type) < 32 else x
    wide: Type = "i64" if bits(kind) == 64 or kind == "u32" else "i32"
    limit = 2.0 ** (bits(wide) - 1)
    if kind == "u64":
        x = select(x >= limit, x - 2 * limit, x)
    return select(abs(x) < limit, x, -limit).to(wide).to(kind)


def rounded(x: Scalar, dtype: np.dtype[Any], saturate: bool = True, mode: str = "up") -> Scalar:
    """The element of an ONNX type that a cast gives, in the type that the graph holds it in."""
    if narrow := _NARROW_INTEGERS.get(dtype.name):
        whole = apply("math.roundeven", x) if is_floating(x.type) else x
        return as_type(whole, held_as(dtype)) << 8 - narrow >> 8 - narrow
    x = as_type(x, held_as(dtype))
    if dtype.name == "float16":
        return x.to("f16").to("f32")
    if dtype.name == "bfloat16":
        word = x.bitcast("i32")
        nearest = (word + 0x7FFF + (word >> 16 & 1)) & -0x10000
        return select(x.is_nan(), x, nearest.bitcast("f32"))
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x, saturate, mode)
    return _small_float(x, dtype, saturate) if type_of(dtype) is None else x


def _small_float(x: Scalar, dtype: np.dtype[Any], saturate: bool) -> Scalar:
    info = cast(Any, ml_dtypes).finfo(dtype)
    largest, has_nan = float(info.max), dtype.name.startswith("float8")
    x = clamp(x, -largest, largest) if saturate or not has_nan else x
    leading = (x.bitcast("i32") & _F32_EXPONENT).bitcast("f32")
    spacing = clamp(leading, float(info.smallest_normal), 2 * largest) * float(info.eps)
    nearest = apply("math.roundeven", x / spacing) * spacing
    if dtype.name.endswith("uz"):  # These have no negative zero.
        nearest = select(nearest.equals(0), 0, nearest)
    beyond = nearest * math.inf if dtype.name == "float8_e5m2" else math.nan
    return (
        select(abs(nearest) > largest, beyond, nearest)
        if has_nan
        else select(x.is_nan(), 0, nearest)
    )


def _power_of_two(x: Scalar, saturate: bool, mode: str) -> Scalar:
    lowest, highest, unit = 2.0**-127, 2.0**127, 2**_F32_MANTISSA_BITS
    size = abs(x)
    word = size.bitcast("i32") + {"up": unit - 1, "nearest": unit // 2, "down": 0}[mode]
    power = maximum((word & _F32_EXPONENT).bitcast("f32"), lowest)
    inside = select(size > highest, highest, select(size <= lowest, lowest, power))
    return select(
        ~x.is_nan() if saturate else (size >= lowest) & (size <= highest), inside, math.nan
    )


def _cast_to(node: Node, dtype: np.dtype[Any]) -> Tensor:
    build, x, kind = node.build, node.input(), held_as(dtype)
    saturate = bool(node.attribute("saturate", 1))
    mode = node.choice("round_mode", "up", "down", "nearest")
    if dtype == node.dtype(0) and dtype.itemsize > 1:
        return Tensor(x, dtype)
    if listed := build.contents.listed.get(x):  # Only here do floats show that they are sizes.
        elements = [rounded(element, dtype, saturate, mode) for element in listed]
        return Tensor(build.listing(elements, x.shape, kind), dtype)
    return Tensor(elementwise(build, lambda e: rounded(e, dtype, saturate, mode), x), dtype)


def _cast(node: Node) -> Tensor:
    to = node.attribute("to")
    number = onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to
    return _cast_to(node, dtype_of(number))


def _cast_like(node: Node) -> Tensor:
    return _cast_to(node, node.dtype(1))


def _bit_cast(node: Node) -> Tensor:
    own, dtype = node.dtype(0), dtype_of(node.attribute("to"))
    source, target = type_of(own), type_of(dtype)
    if source in (None, "i4") or target in (None, "i4"):
        raise Refused(f"from {own.name} to {dtype.name}")
    node.require(own.itemsize == dtype.itemsize, "its types differ in width")

    def reread(x: Scalar) -> Scalar:
        stored = x.to(source)
        return (stored if "i1" in (source, target) else stored.bitcast(target)).to(held_as(dtype))

    return Tensor(elementwise(node.build, reread, node.input()), dtype)


OPERATORS: dict[str, Operator] = {"BitCast": _bit_cast, "Cast": _cast, "CastLike": _cast_like}
