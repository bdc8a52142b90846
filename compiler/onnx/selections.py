"""Operators that pick some elements by their values. For most, the count follows from data."""

from math import nan

from ..graph import sizes
from ..graph.builder import point_at
from ..graph.moves import replaced, transposed
from ..graph.routines.compaction import nonzero_positions
from ..graph.routines.suppression import Suppression
from ..graph.routines.top import top
from ..graph.values import Scalar, Value, maximum, minimum, select
from .node import Node, Operator


def _one_of(position: Scalar, options: list[Scalar]) -> Scalar:
    found = options[-1]
    for number, option in enumerate(options[:-1]):
        found = select(position.equals(number), option, found)
    return found


def _non_zero(node: Node) -> Value:
    """A single number counts as a list of one, as in ONNX Runtime."""
    x = node.input(0)
    shape, flat = x.shape or (1,), nonzero_positions(node.build, x)
    return node.build.compute(
        (len(shape), *flat.shape), lambda *at: _one_of(at[0], point_at(flat.at(at[1]), shape))
    )


def _compress(node: Node) -> Value:
    """A condition may be shorter than the axis. What it has beyond the axis is ignored."""
    build, x, condition = node.build, node.input(0), node.input(1)
    axis = node.attribute("axis", None)
    x, axis = (build.reshape(x, [x.count]), 0) if axis is None else (x, node.axis(axis, x.rank))
    listed = build.reshape(condition, [condition.count])
    kept = nonzero_positions(
        build, build.compute([sizes.smallest(listed.count, x.shape[axis])], listed.at)
    )
    return build.compute(
        replaced(x.shape, axis, kept.count),
        lambda *at: x.at(*at[:axis], kept.at(at[axis]), *at[axis + 1 :]),
    )


def _top_k(node: Node) -> list[Value]:
    build, x = node.build, node.input(0)
    axis, [count] = node.axis(node.attribute("axis", -1), x.rank), node.integers(1, "k") or []
    node.without_effect("sorted")
    fits = sizes.all_of(sizes.at_most(0, count), sizes.at_most(count, x.shape[axis]))
    node.require(fits, f"its k of {count} does not fit an axis of size {x.shape[axis]}")
    count, others = sizes.largest(count, 0), replaced(x.shape, axis)
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    rows = build.reshape(transposed(build, x, order), [sizes.product(others), x.shape[axis]])
    back = [order.index(i) for i in range(x.rank)]
    results = top(build, rows, count, largest=bool(node.attribute("largest", 1)))
    return [transposed(build, build.reshape(y, [*others, count]), back) for y in results]


def _non_max_suppression(node: Node) -> Value:
    build, boxes, scores = node.build, node.input(0), node.input(1)
    message = "its boxes and its scores do not fit each other"
    node.require(boxes.rank == scores.rank == 3, message)
    batch = build.same(boxes.shape[0], scores.shape[0], message=message)
    count = build.same(boxes.shape[1], scores.shape[2], message=message)
    build.same(boxes.shape[2], 4, message="a box needs four numbers")
    boxes = build.reshape(boxes, [batch, count, 4])
    is_centred, [most] = node.choice("center_point_box", 0, 1), node.integers(2) or [0]
    overlap, floor = _single(node, 3, 0), _single(node, 4, nan)
    build.require_all(
        (), lambda: (overlap.at() >= 0) & (overlap.at() <= 1), "its iou_threshold is not 0 to 1"
    )

    def corner(image: Scalar, box: Scalar, end: Scalar, axis: Scalar) -> Scalar:
        a, b = (pairs.at(image, box, i, axis) for i in (0, 1))
        low, high = (a - b * 0.5, a + b * 0.5) if is_centred else (minimum(a, b), maximum(a, b))
        return select(end.equals(0), low, high)

    pairs = build.reshape(boxes, [batch, count, 2, 2])
    corners = build.reshape(build.compute(pairs.shape, corner), boxes.shape)
    shape = (batch, scores.shape[1], sizes.smallest(sizes.largest(most, 0), count))
    operands = (corners, build.reshape(scores, [*shape[:2], count]), overlap, floor)
    [taken] = build.add(Suppression(build.name, (Value("i64", shape),), operands))
    places = nonzero_positions(build, build.compute(shape, lambda *at: taken.at(*at) >= 0))

    def entry(i: Scalar, column: Scalar) -> Scalar:
        point = point_at(places.at(i), shape)
        return _one_of(column, [*point[:2], taken.at(*point)])

    return build.compute((places.count, 3), entry)


def _single(node: Node, position: int, default: float) -> Value:
    if (value := node.optional(position)) is None:
        return node.build.constant(default, "f32")
    node.build.same(value.count, 1, message="a threshold must be one number")
    return node.build.reshape(value, ())


OPERATORS: dict[str, Operator] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "TopK": _top_k,
}
