"""Maxima, averages and norms over windows, or over whole images."""

from collections.abc import Callable, Sequence

from ..graph import sizes
from ..graph.builder import Builder, Point, Reduction, flat_position, point_at
from ..graph.elements import is_floating, limits
from ..graph.sizes import Size
from ..graph.values import Operand, Scalar, Value, lift, maximum, minimum, select
from .functions import power
from .node import Node, Operator
from .sliding import Slide, declared_slides, padded, slides_over, tap_positions
from .tensors import converted


def _pool_slides(node: Node, x: Value) -> list[Slide]:
    taps, rounds_up = node.attribute("kernel_shape"), node.choice("ceil_mode", 0, 1)
    node.require(x.rank == len(taps) + 2, "its window and its input differ in rank")
    overhang: list[int] = []
    for side, slide in zip(x.shape[2:], declared_slides(node, taps), strict=True):
        node.require(sizes.less(0, side), "its input has an empty side")
        # ONNX Runtime keeps a first window that sticks out, and models of a fixed size rely on it.
        is_short = (
            isinstance(side, int) and sizes.less(slide.before + side + slide.after, slide.span) == 1
        )
        beyond_input = node.fixed(slide.span - 1 - slide.after, "window")
        overhang.append(min(slide.stride - 1, beyond_input) if rounds_up or is_short else 0)
    return slides_over(node, x.shape[2:], taps, overhang)


def _pooled(build: Builder, reduction: Reduction, x: Value, slides: Sequence[Slide]) -> Value:
    """Unsigned bytes are widened, since kernels compare with a sign. They do so as they read."""
    wide = converted(build, x, "i32") if x.type == "u8" else x
    image = padded(build, wide, slides, limits(x.type)[0] if reduction == "max" else 0)
    pooled = build.reduce(
        reduction,
        (*x.shape[:2], *(slide.stops for slide in slides)),
        [slide.taps for slide in slides],
        lambda at, over: image.at(*at[:2], *tap_positions(slides, at[2:], over)),
    )
    return converted(build, pooled, x.type)


def _max_pool(node: Node) -> list[Value | None]:
    x, by_columns = node.input(), node.choice("storage_order", 0, 1)
    slides = _pool_slides(node, x)
    y = _pooled(node.build, "max", x, slides)
    return [y, _places_of(node.build, y, x, slides, by_columns) if node.wants(1) else None]


def _places_of(
    build: Builder, maxima: Value, x: Value, slides: Sequence[Slide], by_columns: int
) -> Value:
    """The first place in each window that holds its maximum, counted through all of `x`."""
    sides, image = x.shape[2:], padded(build, x, slides)
    area = sizes.product(sides)

    def candidate(at: Point, over: Point) -> Scalar:
        tap = tap_positions(slides, at[2:], over)
        point = [i - slide.before for i, slide in zip(tap, slides, strict=True)]
        element = image.at(*at[:2], *tap)
        wins = element.equals(maxima.at(*at))
        wins = wins | element.is_nan() if is_floating(x.type) else wins
        for i, side in zip(point, sides, strict=True):
            wins = wins & (i >= 0) & (i < side)
        return select(wins, flat_position(point, sides), area - 1)

    first = build.reduce("min", maxima.shape, [slide.taps for slide in slides], candidate)

    def place(*at: Scalar) -> Scalar:
        within = first.at(*at)
        if by_columns:
            within = flat_position(point_at(within, sides)[::-1], sides[::-1])
        return flat_position(at[:2], x.shape[:2]) * area + within

    return build.compute(maxima.shape, place)


def average_pool(node: Node, x: Value) -> Value:
    """AveragePool of floats, by the node's attributes."""
    build, slides = node.build, _pool_slides(node, x)
    counts_pads = node.choice("count_include_pad", 0, 1)

    def count(*at: Scalar) -> Scalar:
        total = lift(1, "i64")
        for stop, side, s in zip(at, x.shape[2:], slides, strict=True):
            start, end = (
                (0, s.before + side + s.after) if counts_pads else (s.before, s.before + side)
            )
            total = total * _taps_between(s, stop, start, end)
        return maximum(total, 1).to(x.type)

    sums, stops = _pooled(build, "sum", x, slides), [slide.stops for slide in slides]
    counts = build.compute(stops, count)
    return build.compute(sums.shape, lambda *at: sums.at(*at) / counts.at(*at[2:]))


def _taps_between(slide: Slide, stop: Scalar, start: Size, end: Size) -> Scalar:
    """How many taps of a window lie in this part of the padded axis."""

    def taps_before(bound: Operand) -> Scalar:
        distance = maximum(bound - stop * slide.stride, 0)
        return minimum((distance + (slide.dilation - 1)) / slide.dilation, slide.taps)

    reached = lift(slide.taps, "i64") if sizes.at_most(slide.reach, end) == 1 else taps_before(end)
    return reached if start == 0 else reached - taps_before(start)


def _whole(node: Node, reduction: Reduction, x: Value) -> Value:
    node.require(x.rank >= 3, "its input has no spatial axis")
    node.require(sizes.less(0, sizes.smallest(*x.shape[2:])), "its input has an empty side")
    y = node.build.reduce(reduction, x.shape[:2], x.shape[2:], lambda at, over: x.at(*at, *over))
    return node.build.reshape(y, (*y.shape, *[1] * (x.rank - 2)))


def global_average_pool(node: Node, x: Value) -> Value:
    sums, area = _whole(node, "sum", x), sizes.product(x.shape[2:])
    return node.build.compute(sums.shape, lambda *at: sums.at(*at) / area)


def _norm(node: Node, summed: Callable[[Value], Value]) -> Value:
    build, x, p = node.build, node.input(), node.attribute("p", 2)
    node.require(p > 0, "its p must be positive")
    sums = summed(build.compute(x.shape, lambda *at: power(abs(x.at(*at)), p)))
    return build.compute(sums.shape, lambda *at: power(sums.at(*at), 1 / p))


def _lp_pool(node: Node) -> Value:
    return _norm(node, lambda x: _pooled(node.build, "sum", x, _pool_slides(node, x)))


OPERATORS: dict[str, Operator] = {
    "AveragePool": lambda node: average_pool(node, node.input()),
    "GlobalAveragePool": lambda node: global_average_pool(node, node.input()),
    "GlobalLpPool": lambda node: _norm(node, lambda x: _whole(node, "sum", x)),
    "GlobalMaxPool": lambda node: _whole(node, "max", node.input()),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
