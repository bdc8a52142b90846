"""Operators that write elements at positions which are data. A bad position fails the call."""

from collections.abc import Sequence

from ..graph import sizes
from ..graph.builder import Reduction, flat_position
from ..graph.moves import checked_indices, replaced, sliced
from ..graph.routines.scatter import scattered
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, clamp
from .node import Node, Operator

_REDUCTIONS: dict[str, Reduction | None] = {
    "none": None,
    "add": "sum",
    "mul": "product",
    "max": "max",
    "min": "min",
}


def _written(node: Node, x: Value, axes: int, slots: Value, updates: Value) -> Value:
    """`slots` are flat positions along the first so many axes of `x`."""
    build, reduction = node.build, _REDUCTIONS[node.choice("reduction", *_REDUCTIONS)]
    node.require(x.type == updates.type, "its data and its updates differ in type")
    rows = build.reshape(x, [sizes.product(x.shape[:axes]), sizes.product(x.shape[axes:])])
    return build.reshape(scattered(build, rows, slots, updates, reduction), x.shape)


def _require_shape(node: Node, updates: Value, shape: Sequence[Size]) -> None:
    message = "its updates' shape does not fit its other inputs"
    node.require(updates.rank == len(shape), message)
    for pair in zip(updates.shape, shape, strict=True):
        node.build.same(*pair, message=message)


def _scatter_nd(node: Node) -> Value:
    build, (x, indices, updates) = node.build, node.inputs()
    last, length = indices.rank - 1, node.fixed(indices.shape[-1], "indices have a length that")
    _require_shape(node, updates, (*indices.shape[:last], *x.shape[length:]))
    columns = [
        checked_indices(build, sliced(build, indices, last, i, 1), x.shape[i])
        for i in range(length)
    ]
    slots = build.compute(
        indices.shape[:last],
        lambda *at: flat_position([index(*at, 0) for index in columns], x.shape[:length]),
    )
    return _written(node, x, length, slots, updates)


def _scatter_elements(node: Node) -> Value:
    build, (x, indices, updates) = node.build, node.inputs()
    axis = node.axis(node.attribute("axis", 0), x.rank)
    _require_shape(node, updates, indices.shape)
    for other, (size, own) in enumerate(zip(indices.shape, x.shape, strict=True)):
        node.require(other == axis or sizes.at_most(size, own), "its indices outgrow its data")
    index = checked_indices(build, indices, x.shape[axis])
    slots = build.compute(
        indices.shape, lambda *at: flat_position([*at[:axis], index(*at), *at[axis + 1 :]], x.shape)
    )
    return _written(node, x, x.rank, slots, updates)


def _tensor_scatter(node: Node) -> Value:
    build, cache, update, starts = node.build, node.input(0), node.input(1), node.optional(2)
    axis = node.axis(node.attribute("axis", -2), cache.rank)
    wraps = node.choice("mode", "linear", "circular") == "circular"
    room, length = cache.shape[axis], update.shape[axis]
    node.require(axis > 0, "its axis is that of the batch")
    node.require(sizes.at_most(length, room), "its update is longer than its cache")
    _require_shape(node, update, replaced(cache.shape, axis, length))
    starts = starts or build.full(cache.shape[:1], 0, "i64")
    _require_shape(node, starts, cache.shape[:1])
    latest = 2**62 if wraps else room - length
    build.require_all(
        starts.shape,
        lambda *at: (starts.at(*at) >= 0) & (starts.at(*at) <= latest),
        "it writes outside its cache",
    )

    def slot(*at: Scalar) -> Scalar:
        place = clamp(starts.at(at[0]), 0, latest) + at[axis]
        return flat_position(
            [*at[:axis], place % room if wraps else place], cache.shape[: axis + 1]
        )

    slots = build.compute((*cache.shape[:axis], length), slot)
    return _written(node, cache, axis + 1, slots, update)


def _max_unpool(node: Node) -> Value:
    """The indices are flat positions in the result, whatever its shape, as MaxPool gives them."""
    build, x, indices = node.build, node.input(0), node.input(1)
    window, axes = node.attribute("kernel_shape"), x.rank - 2
    strides, pads = node.attribute("strides", [1] * axes), node.attribute("pads", [0] * 2 * axes)
    sides = zip(x.shape[2:], window, strides, pads[:axes], pads[axes:], strict=True)
    least = [*x.shape[:2], *((n - 1) * step + k - low - high for n, k, step, low, high in sides)]
    _require_shape(node, x, indices.shape)
    shape = node.integers(2) or least
    node.require(len(shape) == x.rank, "its output_shape has another rank than its input")
    for size in (*least, *shape):
        node.require(sizes.at_most(0, size), "a size of its result is negative")
    shape = [sizes.largest(size, 0) for size in shape]
    count = sizes.product(shape)
    node.require(sizes.at_most(sizes.product(least), count), "its output_shape is too small")
    slots = build.compute(indices.shape, checked_indices(build, indices, count, negative=False))
    return _written(node, build.full(shape, 0, x.type), x.rank, slots, x)


OPERATORS: dict[str, Operator] = {
    "MaxUnpool": _max_unpool,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
