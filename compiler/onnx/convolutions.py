"""Convolutions and transposed convolutions, with any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import replace

from ..graph import sizes
from ..graph.builder import Builder, Point
from ..graph.moves import replaced, transposed
from ..graph.sizes import Size
from ..graph.values import Scalar, Value
from .node import Node, Operator
from .sliding import (
    Slide,
    declared_slides,
    padded,
    padding_mode,
    per_axis,
    slides_over,
    tap_positions,
)

_FEW_OUTPUTS = range(1, 5)


def convolution(node: Node, x: Value, weights: Value) -> Value:
    """Conv by the node's attributes, with no bias. The operands have one type, and pads are 0."""
    groups, filters = grouped_filters(node, x, weights)
    slides = slides_over(node, x.shape[2:], weights.shape[2:])
    x = with_channels(node, x, groups * weights.shape[1])
    return correlated(node.build, x, filters, slides)


def grouped_filters(node: Node, x: Value, weights: Value) -> tuple[int, Value]:
    """The number of groups, and the weights with their first axis split by it."""
    groups, build = node.attribute("group", 1), node.build
    node.require(
        x.rank == weights.rank >= 3, "its input and its weights must have one rank, from 3"
    )
    node.require(groups > 0, "its group must be positive")
    taps = node.attribute("kernel_shape", None) or weights.shape[2:]
    node.require(len(taps) == x.rank - 2, "its kernel_shape does not fit its weights")
    for pair in zip(taps, weights.shape[2:], strict=True):
        build.same(*pair, message="its kernel_shape does not fit its weights")
    node.require(sizes.equal(weights.shape[0] % groups, 0), "its groups do not divide its weights")
    return groups, build.reshape(weights, (groups, weights.shape[0] // groups, *weights.shape[1:]))


def with_channels(node: Node, x: Value, channels: Size) -> Value:
    node.build.same(x.shape[1], channels, message="its input's channels do not fit its weights")
    return node.build.reshape(x, replaced(x.shape, 1, channels))


def correlated(
    build: Builder,
    x: Value,
    filters: Value,
    slides: Sequence[Slide],
    spacing: Sequence[int] | None = None,
) -> Value:
    """The windows' sums, for `filters` of [groups, outputs of each, inputs of each, taps...]."""
    (groups, outputs, inputs, *taps), batch = filters.shape, x.shape[0]
    group, stops = () if groups == 1 else (groups,), [slide.stops for slide in slides]
    weights = build.reshape(filters, (*group, outputs, inputs, *taps))
    image = build.reshape(x, (batch, *group, inputs, *x.shape[2:]))
    image, own = padded(build, image, slides, 0, spacing), 1 + len(group)

    def term(at: Point, over: Point) -> Scalar:
        pixel = image.at(*at[:own], over[0], *tap_positions(slides, at[own + 1 :], over[1:]))
        return pixel * weights.at(*at[1 : own + 1], *over)

    sums = build.reduce("sum", (batch, *group, outputs, *stops), (inputs, *taps), term)
    return build.reshape(sums, (batch, groups * outputs, *stops))


def with_bias(node: Node, y: Value, bias: Value | None) -> Value:
    if bias is None:
        return y
    node.require(bias.rank == 1, "its bias must be a vector")
    node.build.same(bias.shape[0], y.shape[1], message="its bias does not fit its weights")
    fitted = node.build.reshape(bias, y.shape[1:2])
    return node.build.compute(y.shape, lambda *at: y.at(*at) + fitted.at(at[1]))


def conv(node: Node) -> Value:
    return with_bias(node, convolution(node, node.input(0), node.input(1)), node.optional(2))


def _conv_transpose(node: Node) -> Value:
    x, weights = node.input(0), node.input(1)
    groups, filters = grouped_filters(node, x, weights)
    x = with_channels(node, x, groups * filters.shape[1])
    slides = _transposed_slides(node, x.shape[2:], weights.shape[2:])
    is_narrow = (groups > 1 and filters.shape[1] == 1) or filters.shape[2] in _FEW_OUTPUTS
    if is_narrow and any(s.stride > 1 for s in slides):
        y = _by_phases(node.build, x, filters, slides)
    else:
        flipped = node.build.reshape(_flipped(node.build, weights), filters.shape)
        y = _by_spacing(node.build, x, flipped, slides)
    return with_bias(node, y, node.optional(2))


def _flipped(build: Builder, weights: Value) -> Value:
    def weight(channel: Scalar, output: Scalar, *at: Scalar) -> Scalar:
        taps = zip(weights.shape[2:], at, strict=True)
        return weights.at(channel, output, *(n - 1 - i for n, i in taps))

    return build.compute(weights.shape, weight)


def _transposed_slides(node: Node, sides: Sequence[Size], taps: Sequence[Size]) -> list[Slide]:
    """Here `before` is what is cut from the start of the result, and `stops` is what is kept."""
    mode, extras = padding_mode(node), per_axis(node, "output_padding", len(sides), 0)
    wanted, found = node.attribute("output_shape", None), list[Slide]()
    node.require(
        not wanted or len(wanted) - len(sides) in (0, 2), "its output_shape has another rank"
    )
    for axis, (side, slide) in enumerate(zip(sides, declared_slides(node, taps), strict=True)):
        whole = (side - 1) * slide.stride + slide.span + extras[axis]
        before, size = slide.before, whole - slide.before - slide.after
        if wanted or mode.startswith("SAME"):
            size = (
                wanted[axis - len(sides)] if wanted else sizes.smallest(side * slide.stride, whole)
            )
            before = (sizes.largest(whole - size, 0) + (mode != "SAME_UPPER")) // 2
        node.require(sizes.less(0, sizes.smallest(side, size)), "its input or its result is empty")
        found.append(replace(slide, before=before, stops=size))
    return found


def _by_spacing(build: Builder, x: Value, flipped: Value, slides: Sequence[Slide]) -> Value:
    """A convolution with flipped filters, over the input with zeros between its elements."""
    filters = transposed(build, flipped, [0, 2, 1, *range(3, flipped.rank)])
    cuts = [sizes.largest(s.before - (s.span - 1), 0) for s in slides]
    dense = [
        Slide(s.taps, 1, s.dilation, before=s.span - 1 - s.before + cut, stops=s.stops + cut)
        for s, cut in zip(slides, cuts, strict=True)
    ]
    y = correlated(build, x, filters, dense, [s.stride for s in slides])
    return _cropped(build, y, cuts, [s.stops for s in slides])


def _by_phases(build: Builder, x: Value, filters: Value, slides: Sequence[Slide]) -> Value:
    """Results whose positions agree modulo the stride share their taps, and get a filter of them.

    No work goes to the zeros between inputs. This is for groups of one input channel, and for
    groups whose few outputs would leave most of a vector empty.
    """
    (groups, inputs, outputs), rank = filters.shape[:3], len(slides)
    strides = [s.stride for s in slides]
    taps = [sizes.ceil_quotient(s.span, s.stride) for s in slides]
    whole = build.pad(
        filters,
        [0] * filters.rank,
        (groups, inputs, outputs, *(n * stride for n, stride in zip(taps, strides, strict=True))),
        spacing=(1, 1, 1, *(s.dilation for s in slides)),
    )

    def weight(group: Scalar, output: Scalar, *at: Scalar) -> Scalar:
        axes = zip(at[:rank], at[rank + 1 :], taps, strides, strict=True)
        return whole.at(
            group, at[rank], output, *((n - 1 - i) * step + phase for phase, i, n, step in axes)
        )

    phased = build.compute((groups, outputs, *strides, inputs, *taps), weight)
    phased = build.reshape(phased, (groups, outputs * sizes.product(strides), inputs, *taps))
    stops = [sizes.ceil_quotient(s.before + s.stops, s.stride) for s in slides]
    dense = [Slide(n, before=n - 1, stops=count) for n, count in zip(taps, stops, strict=True)]
    leading = (x.shape[0], groups * outputs)
    y = build.reshape(correlated(build, x, phased, dense), (*leading, *strides, *stops))
    y = transposed(build, y, [0, 1, *(2 + i + half for i in range(rank) for half in (rank, 0))])
    y = build.reshape(y, (*leading, *(n * step for n, step in zip(stops, strides, strict=True))))
    return _cropped(build, y, [s.before for s in slides], [s.stops for s in slides])


def _cropped(build: Builder, y: Value, starts: Sequence[Size], sides: Sequence[Size]) -> Value:
    return build.compute(
        (*y.shape[:2], *sides),
        lambda *at: y.at(*(i + start for i, start in zip(at, (0, 0, *starts), strict=True))),
    )


OPERATORS: dict[str, Operator] = {
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
}
