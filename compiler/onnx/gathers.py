"""Operators that take elements at positions which are data. A bad position fails the call."""

from ..graph import sizes
from ..graph.moves import checked_indices, element, replaced, sliced
from ..graph.values import Scalar, Value, select
from .node import Node, Operator


def _gather(node: Node) -> Value:
    build, x, indices = node.build, node.input(0), node.input(1)
    axis = node.axis(node.attribute("axis", 0), x.rank)
    index, end = checked_indices(build, indices, x.shape[axis]), axis + indices.rank
    return build.compute(
        replaced(x.shape, axis, *indices.shape),
        lambda *at: element(build, x, *at[:axis], index(*at[axis:end]), *at[end:]),
    )


def _gather_elements(node: Node) -> Value:
    build, x, indices = node.build, node.input(0), node.input(1)
    axis = node.axis(node.attribute("axis", 0), x.rank)
    for other, (size, own) in enumerate(zip(indices.shape, x.shape, strict=True)):
        node.require(other == axis or sizes.at_most(size, own), "its indices outgrow its data")
    index = checked_indices(build, indices, x.shape[axis])
    return build.compute(indices.shape, lambda *at: x.at(*at[:axis], index(*at), *at[axis + 1 :]))


def _gather_nd(node: Node) -> Value:
    build, x, indices = node.build, node.input(0), node.input(1)
    batch, last = int(node.attribute("batch_dims", 0)), indices.rank - 1
    length = node.fixed(indices.shape[last], "indices have a length that")
    for sides in zip(x.shape[:batch], indices.shape[:batch], strict=True):
        build.same(*sides, message="its data and its indices differ in their batches")
    columns = [
        checked_indices(build, sliced(build, indices, last, i, 1), x.shape[batch + i])
        for i in range(length)
    ]
    return build.compute(
        (*indices.shape[:last], *x.shape[batch + length :]),
        lambda *at: x.at(*at[:batch], *(index(*at[:last], 0) for index in columns), *at[last:]),
    )


def _one_hot(node: Node) -> Value:
    build, indices = node.build, node.input(0)
    [depth], (off, on) = build.sizes_of(node.input(1)), build.scalars(node.input(2))
    axis = node.axis(node.attribute("axis", -1), indices.rank + 1)
    node.require(sizes.less(0, depth), "its depth is not positive")

    def at(*point: Scalar) -> Scalar:
        index = indices.at(*point[:axis], *point[axis + 1 :]).to("i64")
        return select(select(index < 0, index + depth, index).equals(point[axis]), on, off)

    shape = (*indices.shape[:axis], sizes.largest(depth, 0), *indices.shape[axis:])
    return build.compute(shape, at)


def _reverse_sequence(node: Node) -> Value:
    build, x, lengths = node.build, node.input(0), node.input(1)
    batch, time = int(node.choice("batch_axis", 1, 0)), int(node.choice("time_axis", 0, 1))
    node.require(batch != time and lengths.rank == 1, "it needs one length for each sequence")
    build.same(lengths.shape[0], x.shape[batch], message="it needs one length for each sequence")
    length = checked_indices(build, lengths, x.shape[time] + 1, negative=False)

    def at(*point: Scalar) -> Scalar:
        step, end = point[time], length(point[batch])
        return x.at(*point[:time], select(step < end, end - 1 - step, step), *point[time + 1 :])

    return build.compute(x.shape, at)


OPERATORS: dict[str, Operator] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "com.microsoft.GatherND": _gather_nd,
}
