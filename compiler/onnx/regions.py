"""Pools over regions of interest, which are boxes that a call gives."""

from collections.abc import Callable

from ..graph import sizes
from ..graph.builder import Builder, Point
from ..graph.moves import checked_indices
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, bounded, clamp, lift, maximum, minimum, select
from .functions import ceil, floor
from .node import Node, Operator
from .sampling import Tap, as_position, mixed

_MOST_SAMPLES = 2**15
"""Along one side of a bin."""


def _image_and_boxes(node: Node, width: int) -> tuple[Value, Value]:
    x, boxes = node.input(0), node.input(1)
    node.require(x.rank == 4 and boxes.rank == 2, "it needs an image of 4 axes and a list of boxes")
    node.require(sizes.less(0, sizes.smallest(*x.shape[2:])), "its image has an empty side")
    node.build.same(boxes.shape[1], width, message="its boxes have the wrong length")
    return x, node.build.reshape(boxes, (boxes.shape[0], width))


def _most(build: Builder, shape: sizes.Shape, count: Callable[..., Scalar]) -> Size:
    """A loop that is long enough for every box, each of which skips the steps beyond its own."""
    most = build.reduce("max", (), shape, lambda _, over: count(*over))
    return build.measure(maximum(most.at(), 1), 1, sizes.LARGEST)


def _roi_align(node: Node) -> Value:
    build, (x, boxes), images = node.build, _image_and_boxes(node, 4), node.input(2)
    conventions = ("half_pixel", "output_half_pixel")[node.opset < 16 :]
    shift = 0.5 * (node.choice("coordinate_transformation_mode", *conventions) == "half_pixel")
    bins = node.attribute("output_height", 1), node.attribute("output_width", 1)
    scale, ratio = node.attribute("spatial_scale", 1.0), node.attribute("sampling_ratio", 0)
    node.require(min(bins) > 0 and ratio >= 0, "a count among its attributes is too small")
    node.require(images.rank == 1, "it needs one batch index for each box")
    build.same(images.shape[0], boxes.shape[0], message="it needs one batch index for each box")
    image = checked_indices(build, build.reshape(images, boxes.shape[:1]), x.shape[0], False)

    def layout(box: Scalar, axis: int) -> tuple[Scalar, Scalar, Scalar]:
        """Where the bins start, their size, and the number of samples in each."""
        start, end = (boxes.at(box, corner - axis) * scale - shift for corner in (1, 3))
        size = (end - start if shift else maximum(end - start, 1)) / bins[axis]
        count = lift(ratio, x.type) if ratio else bounded(ceil(size), 0, _MOST_SAMPLES + 1)
        return start, size, count

    def loop(axis: int) -> Size:
        most = _most(build, boxes.shape[:1], lambda *box: layout(box[0], axis)[2].to("i64"))
        node.require(sizes.at_most(most, _MOST_SAMPLES), "a box is far larger than any image")
        return most

    takes_maxima = node.choice("mode", "avg", "max") == "max"

    def term(at: Point, over: Point) -> Scalar:
        counts, inside, taps = lift(1, "i1"), lift(1, "i1"), list[list[Tap]]()
        for axis, side in enumerate(x.shape[2:]):
            (start, size, count), step = layout(at[0], axis), over[axis].to(x.type)
            source = start + at[2 + axis].to(x.type) * size + (step + 0.5) * size / count
            counts, inside = counts & (step < count), inside & (source >= -1) & (source <= side)
            taps.append(_neighbours(source, side))

        def element(row: Scalar, column: Scalar) -> Scalar:
            return x.at(image(at[0]), at[1], row, column)

        if not takes_maxima:
            return select(counts & inside, mixed(taps, element), 0)
        # ONNX takes the largest of the weighted corners, and does not interpolate.
        a, b, c, d = (mixed([[row], [column]], element) for row in taps[0] for column in taps[1])
        return select(
            counts, select(inside, maximum(maximum(a, b), maximum(c, d)), 0), -float("inf")
        )

    shape, loops = (boxes.shape[0], x.shape[1], *bins), [ratio or loop(axis) for axis in range(2)]
    pooled = build.reduce("max" if takes_maxima else "sum", shape, loops, term)

    def finished(*at: Scalar) -> Scalar:
        count = layout(at[0], 0)[2] * layout(at[0], 1)[2]
        return select(count > 0, pooled.at(*at) if takes_maxima else pooled.at(*at) / count, 0)

    return build.compute(shape, finished)


def _neighbours(source: Scalar, side: Size) -> list[Tap]:
    source = bounded(source, 0, side - 1)
    first, fraction = minimum(source.to("i64"), side - 1), source - floor(source)
    return [Tap(first, 1 - fraction), Tap(minimum(first + 1, side - 1), fraction)]


def _max_roi_pool(node: Node) -> Value:
    build, (x, boxes) = node.build, _image_and_boxes(node, 5)
    bins, scale = node.attribute("pooled_shape"), node.attribute("spatial_scale", 1.0)
    node.require(len(bins) == 2 and min(bins) > 0, "its pooled_shape must be two positive sizes")
    images = build.compute(boxes.shape[:1], lambda *box: as_position(boxes.at(*box, 0)))
    image = checked_indices(build, images, x.shape[0], negative=False)

    def bounds(axis: int) -> Value:
        """For each box and bin, its first position and its number of them."""

        def bound(box: Scalar, i: Scalar, which: Scalar) -> Scalar:
            start, end = (_rounded(boxes.at(box, corner - axis) * scale) for corner in (2, 4))
            size = maximum(end - start + 1, 1).to("f32") / bins[axis]
            ends = floor(i.to("f32") * size), ceil((i + 1).to("f32") * size)
            first, last = (clamp(as_position(y) + start, 0, x.shape[2 + axis]) for y in ends)
            return select(which.equals(0), first, last - first)

        return build.compute((boxes.shape[0], bins[axis], 2), bound)

    spans = bounds(0), bounds(1)

    def term(at: Point, over: Point) -> Scalar:
        """A step beyond the bin repeats its last element."""
        is_empty, point = lift(0, "i1"), list[Scalar]()
        for span, i, step, side in zip(spans, at[2:], over, x.shape[2:], strict=True):
            first, count = span.at(at[0], i, 0), span.at(at[0], i, 1)
            is_empty = is_empty | (count <= 0)
            point.append(clamp(first + minimum(step, count - 1), 0, side - 1))
        return select(is_empty, 0, x.at(image(at[0]), at[1], *point))

    def loop(span: Value) -> Size:
        return _most(build, span.shape[:2], lambda *at: span.at(*at, 1))

    return build.reduce("max", (boxes.shape[0], x.shape[1], *bins), list(map(loop, spans)), term)


def _rounded(x: Scalar) -> Scalar:
    """Halves go away from zero."""
    whole = as_position(abs(x).to("f64") + 0.5)
    return select(x < 0, -whole, whole)


OPERATORS: dict[str, Operator] = {"MaxRoiPool": _max_roi_pool, "RoiAlign": _roi_align}
