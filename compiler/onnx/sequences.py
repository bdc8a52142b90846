"""Sequences whose length is known, as PyTorch's exporters write for `split`, `chunk` and `unbind`.

Such a sequence is only a list of tensors while the model is read, and never reaches the graph.
"""

from itertools import accumulate

import numpy as np

from ..graph import sizes
from ..graph.moves import sliced
from ..graph.sizes import Size
from ..graph.values import Value
from .node import Node, Operator
from .tensors import Tensor, TensorList


def _construct(node: Node) -> TensorList:
    return TensorList(tuple(map(node.tensor, range(len(node.tensors)))))


def _empty(node: Node) -> TensorList:
    node.without_effect("dtype")
    return TensorList(())


def _split(node: Node) -> TensorList:
    x, split = node.input(), node.optional(1)
    axis = node.axis(node.attribute("axis", 0), x.rank)
    size, keeps_axis = x.shape[axis], node.attribute("keepdims", 1) or split is not None
    lengths: list[Size] = node.integers(1) or [1]
    if split is None or split.rank == 0:
        each, total = (node.fixed(n, "number of parts") for n in (lengths[0], size))
        node.require(each > 0, "its parts are empty")
        lengths = [min(each, total - start) for start in range(0, total, each)]
    node.require(sizes.equal(sizes.total_of(lengths), size), f"its parts do not sum to {size}")

    def part(start: Size, length: Size) -> Tensor:
        node.require(sizes.at_most(0, length), "a part has a negative size")
        value = sliced(node.build, x, axis, start, sizes.largest(length, 0))
        without_axis = (*x.shape[:axis], *x.shape[axis + 1 :])
        return Tensor(
            value if keeps_axis else node.build.reshape(value, without_axis), node.dtype(0)
        )

    return TensorList(tuple(map(part, accumulate([0, *lengths]), lengths)))


def _position(node: Node, count: int, last: int) -> int:
    """From the last input. A node that has none means the last of the positions that it allows."""
    given = node.integers(2 if node.op == "SequenceInsert" else 1)
    position = node.fixed(given[0], "position") if given else last
    node.require(-count <= position <= last, f"{position} is no position among {count} tensors")
    return position + count if position < 0 else position


def _at(node: Node) -> Tensor:
    items = node.sequence()
    return items[_position(node, len(items), len(items) - 1)]


def _insert(node: Node) -> TensorList:
    items = node.sequence()
    at = _position(node, len(items), len(items))
    return TensorList((*items[:at], node.tensor(1), *items[at:]))


def _erase(node: Node) -> TensorList:
    items = node.sequence()
    at = _position(node, len(items), len(items) - 1)
    return TensorList((*items[:at], *items[at + 1 :]))


def _length(node: Node) -> Value:
    return node.build.constant(np.array(len(node.sequence()), np.int64))


def _concat(node: Node) -> Tensor:
    items, stacks = node.sequence(), node.attribute("new_axis", 0)
    parts = [x.value for x in items]
    node.require(len({(x.type, x.rank) for x in parts}) == 1, "its tensors differ in type or rank")
    axis = node.axis(node.attribute("axis"), parts[0].rank + stacks)
    if stacks:
        parts = [node.build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return Tensor(node.build.concat(parts, axis), items[0].dtype)


OPERATORS: dict[str, Operator] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
