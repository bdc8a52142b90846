"""Operators that read an image at positions which are data, and Col2Im, which folds one up."""

from collections.abc import Sequence

from ..graph import sizes
from ..graph.builder import Point
from ..graph.elements import is_floating
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, lift, minimum, select
from .convolutions import grouped_filters, with_bias, with_channels
from .functions import round_even
from .node import Node, Operator
from .products import matmul
from .sampling import (
    Tap,
    as_position,
    clamped,
    cubic_taps,
    is_within,
    linear_taps,
    mixed,
    or_zero,
)
from .sliding import slides_over, tap_positions
from .tensors import Refused

_CUBIC_SLOPE = -0.75


def _grid_sample(node: Node) -> Value:
    build, x, grid = node.build, node.input(0), node.input(1)
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    aligns, sides = node.choice("align_corners", 0, 1), x.shape[2:]
    if mode != "nearest" and not is_floating(x.type):
        raise Refused(f"that interpolates {node.dtype(0)}")
    node.require(x.rank == grid.rank >= 3, "its input and its grid must have one rank, from 3")
    node.require(sizes.less(0, sizes.smallest(*sides)), "its input has an empty side")
    batch = build.same(x.shape[0], grid.shape[0], message="its input and its grid differ in batch")
    x = build.reshape(x, (batch, *x.shape[1:]))
    grid = _shaped(node, grid, (batch, *grid.shape[1:-1], len(sides)), "grid")

    def sample(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        def element(*point: Scalar) -> Scalar:
            if padding == "zeros":
                return or_zero(lambda *inside: x.at(n, c, *inside), sides)(*point)
            if padding == "border":
                return x.at(n, c, *clamped(point, sides))
            return x.at(n, c, *(_reflected(*y, aligns) for y in zip(point, sides, strict=True)))

        sources: list[Scalar] = []
        for axis, side in enumerate(sides):
            shifted = grid.at(n, *at, len(sides) - 1 - axis) + 1
            sources.append(shifted / 2 * (side - 1) if aligns else (shifted * side - 1) / 2)
        if mode == "nearest":
            return element(*(as_position(round_even(y)) for y in sources))
        taps = (cubic_taps(y, _CUBIC_SLOPE) if "cubic" in mode else linear_taps(y) for y in sources)
        return mixed([[Tap(i, weight.to(x.type)) for i, weight in row] for row in taps], element)

    return build.compute((*x.shape[:2], *grid.shape[1:-1]), sample)


def _reflected(position: Scalar, side: Size, aligns: int) -> Scalar:
    """The mirrors stand on the outermost elements if corners are aligned, or else beside them."""
    period = sizes.largest(2 * (side - aligns), 1)
    within = position % period
    return minimum(within, period - (1 - aligns) - within)


def _affine_grid(node: Node) -> Value:
    aligns, size = node.choice("align_corners", 0, 1), node.integers(1) or []
    sides, rank = size[2:], len(size) - 2
    node.require(rank in (2, 3), "its size must have 4 or 5 entries")
    node.require(sizes.at_most(0, sizes.smallest(*sides)), "its size is negative")
    theta = _shaped(node, node.input(0), (size[0], rank, rank + 1), "theta")

    def coordinate(n: Scalar, *at: Scalar) -> Scalar:
        total = theta.at(n, at[-1], rank)
        for axis, side in enumerate(sides):
            to_end = (2 * (side - 1 - at[axis]) + (1 - aligns)).to(theta.type)
            unit = 1 - to_end / sizes.largest(side - aligns, 1)
            total = total + unit * theta.at(n, at[-1], rank - 1 - axis)
        return total

    return node.build.compute((theta.shape[0], *sides, rank), coordinate)


def _deform_conv(node: Node) -> Value:
    """It gathers each window's samples, and multiplies them by the weights as a matrix."""
    build, x, weights = node.build, node.input(0), node.input(1)
    groups, filters = grouped_filters(node, x, weights)
    x, moved = with_channels(node, x, groups * weights.shape[1]), node.attribute("offset_group", 1)
    (batch, channels, *sides), taps, rank = x.shape, weights.shape[2:], x.rank - 2
    node.require(
        moved > 0 and sizes.equal(channels % moved, 0), "its offset_group must divide its channels"
    )
    node.require(sizes.less(0, sizes.smallest(*sides)), "its input has an empty side")
    slides = slides_over(node, sides, taps)
    stops, area = [slide.stops for slide in slides], sizes.product(taps)
    offsets = _shaped(node, node.input(2), (batch, moved * area * rank, *stops), "offset")
    offsets = build.reshape(offsets, (batch, moved, *taps, rank, *stops))
    mask = node.optional(4) or build.full((batch, moved * area, *stops), 1, x.type)
    mask = _shaped(node, mask, (batch, moved * area, *stops), "mask")
    mask = build.reshape(mask, (batch, moved, *taps, *stops))
    image = build.reshape(x, (batch, moved, channels // moved, *sides))

    def sample(n: Scalar, g: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        tap, stop = at[:rank], at[rank:]
        sources = [
            (i - slides[axis].before).to(x.type) + offsets.at(n, g, *tap, axis, *stop)
            for axis, i in enumerate(tap_positions(slides, stop, tap))
        ]
        element = or_zero(lambda *point: image.at(n, g, c, *point), sides)
        return mixed(list(map(linear_taps, sources)), element) * mask.at(n, g, *at)

    depth = weights.shape[1] * area
    columns = build.compute((*image.shape[:3], *taps, *stops), sample)
    columns = build.reshape(columns, (batch, groups, depth, sizes.product(stops)))
    y = matmul(build, build.reshape(filters, (*filters.shape[:2], depth)), columns)
    return with_bias(node, build.reshape(y, (batch, weights.shape[0], *stops)), node.optional(3))


def _col2im(node: Node) -> Value:
    """Each pixel sums what the blocks that cover it hold for it."""
    build, x, sides, taps = node.build, node.input(0), node.integers(1), node.integers(2)
    node.require(x.rank == 3, "its input must have 3 axes")
    assert sides and taps
    node.require(sizes.less(0, sizes.smallest(*sides)), "its image is empty")
    slides, area = slides_over(node, sides, taps), sizes.product(taps)
    stops, leading = [slide.stops for slide in slides], (x.shape[0], x.shape[1] // area)
    x = _shaped(node, x, (leading[0], leading[1] * area, sizes.product(stops)), "input")
    blocks = build.reshape(x, (*leading, *taps, *stops))

    def term(at: Point, over: Point) -> Scalar:
        covers, point = lift(1, "i1"), list[Scalar]()
        for slide, i, tap in zip(slides, at[2:], over, strict=True):
            start = i + slide.before - tap * slide.dilation
            point.append(stop := start / slide.stride)
            covers = covers & start.equals(stop * slide.stride) & is_within(stop, slide.stops)
        return select(covers, blocks.at(*at[:2], *over, *clamped(point, stops)), 0)

    return build.reduce("max" if x.type == "i1" else "sum", (*leading, *sides), taps, term)


def _shaped(node: Node, x: Value, shape: Sequence[Size], name: str) -> Value:
    """Requires this shape, and gives the value with the same formulas for it."""
    node.require(x.rank == len(shape), f"its {name} must have {len(shape)} axes")
    for pair in zip(x.shape, shape, strict=True):
        node.build.same(*pair, message=f"its {name} has the wrong shape")
    return node.build.reshape(x, shape)


OPERATORS: dict[str, Operator] = {
    "AffineGrid": _affine_grid,
    "Col2Im": _col2im,
    "DeformConv": _deform_conv,
    "GridSample": _grid_sample,
    "com.microsoft.GridSample": _grid_sample,
}
