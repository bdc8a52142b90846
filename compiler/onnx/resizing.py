"""Resize and Upsample."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from ..graph import sizes
from ..graph.builder import Builder, Point
from ..graph.elements import Type, is_floating, limits
from ..graph.moves import elementwise, replaced
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, bounded, clamp, lift, maximum, minimum, select
from .functions import ceil, floor, round_even
from .node import Node, Operator
from .resize_axes import CROP, ResizedAxis, resized_axes
from .sampling import (
    Tap,
    as_position,
    cubic_taps,
    cubic_weight,
    is_within,
    mixed,
)
from .tensors import converted

_HALVES = ("round_prefer_floor", "round_prefer_ceil")
_REPEATING = {
    "asymmetric": ("floor", "legacy"),
    "tf_half_pixel_for_nn": ("floor",),
    **dict.fromkeys(("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"), _HALVES),
}
"""The roundings with which a transformation repeats each element, if the scale is whole."""

_TapsAt = Callable[[ResizedAxis, Scalar], list[Tap]]


def _resize(node: Node) -> Value:
    build, x = node.build, node.input(0)
    mode, axes = (
        node.choice("mode", "nearest", "linear", "cubic", "bilinear"),
        resized_axes(node, x),
    )
    is_old = node.op == "Upsample" or node.opset < 11
    rounding = "legacy" if is_old else node.choice("nearest_mode", *_HALVES, "floor", "ceil")
    a, excludes = node.attribute("cubic_coeff_a", -0.75), node.choice("exclude_outside", 0, 1)
    antialias, outside = node.choice("antialias", 0, 1), node.attribute("extrapolation_value", 0.0)
    if mode == "nearest" or not axes:
        return _extrapolated(build, _nearest(build, x, axes, rounding), axes, outside)
    y = converted(build, x, x.type if is_floating(x.type) else "f32")
    if antialias:
        for axis in reversed(axes):
            y = _filtered(build, y, axis, a if mode == "cubic" else None, excludes)
    elif mode == "cubic":
        for axis in reversed(axes):
            y = _interpolated(build, y, [axis], lambda on, at: _cubic(on, at, a, excludes))
    else:
        for end in range(len(axes), 0, -2):
            y = _interpolated(build, y, axes[max(end - 2, 0) : end], _linear)
    y = _narrowed(build, y, x.type, rounds=antialias or mode == "cubic")
    return _extrapolated(build, y, axes, outside)


def _nearest(build: Builder, x: Value, axes: Sequence[ResizedAxis], rounding: str) -> Value:
    if all(_repeats(axis, rounding) for axis in axes):
        factors = {axis.axis: int(axis.scale.detail) for axis in axes}
        shape, own = list[Size](), list[int]()
        for axis, size in enumerate(x.shape):
            own.append(len(shape))
            shape += [size, factors[axis]] if axis in factors else [size]
        repeated = build.compute(shape, lambda *at: x.at(*(at[i] for i in own)))
        return build.reshape(repeated, _new_shape(x, axes))

    def table(axis: ResizedAxis) -> Value:
        return build.compute([axis.new], lambda *i: _rounded(axis, axis.source(*i), rounding))

    tables = {axis.axis: table(axis) for axis in axes}
    return build.compute(
        _new_shape(x, axes),
        lambda *at: x.at(*(tables[k].at(i) if k in tables else i for k, i in enumerate(at))),
    )


def _repeats(axis: ResizedAxis, rounding: str) -> bool:
    is_whole = axis.scale.op == "number" and axis.new == axis.old * int(axis.scale.detail)
    is_whole = is_whole and float(axis.scale.detail).is_integer()
    return is_whole and rounding in _REPEATING.get(axis.transform, ())


def _rounded(axis: ResizedAxis, source: Scalar, rounding: str) -> Scalar:
    below = floor(source)
    goes_up = {
        "floor": lift(0, "i1"),
        "ceil": source > below,
        "round_prefer_floor": source - below > 0.5,
        "round_prefer_ceil": source - below >= 0.5,
        "legacy": (source > below) & (axis.scale < 1),
    }[rounding]
    return clamp(as_position(below) + goes_up.to("i64"), 0, axis.old - 1)


def _linear(axis: ResizedAxis, source: Scalar) -> list[Tap]:
    source = bounded(source, 0, axis.old - 1)
    first = minimum(source.to("i64"), axis.old - 1)
    second = minimum(first + 1, axis.old - 1)
    is_last = first.equals(second)
    return [
        Tap(first, select(is_last, 0.5, second.to("f32") - source)),
        Tap(second, select(is_last, 0.5, source - first.to("f32"))),
    ]


def _cubic(axis: ResizedAxis, source: Scalar, a: float, excludes_outside: int) -> list[Tap]:
    taps = cubic_taps(source, a)
    if excludes_outside:
        taps = [Tap(i, select(is_within(i, axis.old), weight, 0)) for i, weight in taps]
        total = reduce(add, (tap.weight for tap in taps))
        taps = [Tap(i, weight / total) for i, weight in taps]
    return [Tap(clamp(i, 0, axis.old - 1), weight) for i, weight in taps]


def _interpolated(build: Builder, x: Value, axes: Sequence[ResizedAxis], taps_at: _TapsAt) -> Value:
    sources = [build.compute([axis.new], axis.source) for axis in axes]

    def taps(axis: ResizedAxis, source: Value, position: Scalar) -> list[Tap]:
        return [
            Tap(_unless_kept(axis, position, i), weight.to(x.type))
            for i, weight in taps_at(axis, source.at(position))
        ]

    def sample(*at: Scalar) -> Scalar:
        def element(*positions: Scalar) -> Scalar:
            moved = {axis.axis: i for axis, i in zip(axes, positions, strict=True)}
            return x.at(*(moved.get(k, i) for k, i in enumerate(at)))

        return mixed([taps(y, z, at[y.axis]) for y, z in zip(axes, sources, strict=True)], element)

    return build.compute(_new_shape(x, axes), sample)


def _filtered(
    build: Builder, x: Value, axis: ResizedAxis, cubic_a: float | None, excludes_outside: int
) -> Value:
    """Antialiasing widens the filter by as much as the axis shrinks."""
    shrink, k = minimum(axis.scale, 1), axis.axis
    radius = bounded(ceil((1 if cubic_a is None else 2) / shrink), 1, 2**24)
    half = build.measure(radius.to("i64"), 1, 2**24)
    sources = build.compute([axis.new], axis.source)

    def position(i: Scalar, tap: Scalar) -> Scalar:
        return as_position(floor(sources.at(i))) + tap + (1 - half)

    def weight(i: Scalar, tap: Scalar) -> Scalar:
        distance = abs((position(i, tap).to("f32") - sources.at(i)) * shrink)
        found = maximum(1 - distance, 0) if cubic_a is None else cubic_weight(distance, cubic_a)
        return (
            select(is_within(position(i, tap), axis.old), found, 0) if excludes_outside else found
        )

    raw = build.compute([axis.new, 2 * half], weight)
    totals = build.reduce("sum", [axis.new], [2 * half], lambda at, over: raw.at(*at, *over))
    weights = build.compute(raw.shape, lambda *at: (raw.at(*at) / totals.at(at[0])).to(x.type))

    def term(at: Point, over: Point) -> Scalar:
        i = _unless_kept(axis, at[k], clamp(position(at[k], *over), 0, axis.old - 1))
        return x.at(*at[:k], i, *at[k + 1 :]) * weights.at(at[k], *over)

    return build.reduce("sum", replaced(x.shape, k, axis.new), [2 * half], term)


def _unless_kept(axis: ResizedAxis, own: Scalar, tap: Scalar) -> Scalar:
    """An axis that a call leaves alone reads no neighbour, whose NaN a weight of 0 would keep."""
    return select(axis.is_kept, minimum(own, axis.old - 1), tap)


def _narrowed(build: Builder, y: Value, kind: Type, rounds: int) -> Value:
    """ONNX Runtime truncates the integers of a plain linear resize, and rounds the others."""
    if is_floating(kind):
        return y

    def element(x: Scalar) -> Scalar:
        whole = as_position(round_even(x) if rounds else x)
        low, high = limits(kind)
        return clamp(whole, low, min(high, limits("i64")[1])).to(kind)

    return elementwise(build, element, y)


def _extrapolated(build: Builder, y: Value, axes: Sequence[ResizedAxis], fill: float) -> Value:
    if not axes or axes[0].transform != CROP:
        return y

    def table(axis: ResizedAxis) -> Value:
        last = axis.old - 1
        return build.compute(
            [axis.new], lambda *i: (axis.source(*i) < 0) | (axis.source(*i) > last)
        )

    outside = {axis.axis: table(axis) for axis in axes}
    return build.compute(
        y.shape,
        lambda *at: select(
            reduce(Scalar.__or__, (z.at(at[k]) for k, z in outside.items())), fill, y.at(*at)
        ),
    )


def _new_shape(x: Value, axes: Sequence[ResizedAxis]) -> sizes.Shape:
    news = {axis.axis: axis.new for axis in axes}
    return tuple(news.get(axis, size) for axis, size in enumerate(x.shape))


OPERATORS: dict[str, Operator] = {"Resize": _resize, "Upsample": _resize}
