"""Lists of axes. ONNX lets them be inputs, so an axis may be a size that only a call tells."""

from collections.abc import Sequence

from ..graph import sizes
from ..graph.sizes import Size
from .node import Node


def counted_from_start(node: Node, axes: Sequence[Size], rank: int) -> list[Size]:
    """Requires them to exist and to differ."""
    found: list[Size] = []
    for axis in axes:
        exists = sizes.all_of(sizes.at_most(-rank, axis), sizes.less(axis, rank))
        node.require(exists, f"an axis does not exist among {rank}")
        found.append(sizes.choose(sizes.less(axis, 0), axis + rank, axis))
        repeats = sizes.any_of(*(sizes.equal(found[-1], earlier) for earlier in found[:-1]))
        node.require(1 - repeats, "an axis is listed twice")
    return found


def marks(node: Node, axes: Sequence[Size], rank: int) -> list[Size]:
    """For each axis of a tensor, the condition that it is among these."""
    listed = counted_from_start(node, axes, rank)
    return [sizes.any_of(*(sizes.equal(x, axis) for x in listed)) for axis in range(rank)]


def picked(position: Size, options: Sequence[Size], otherwise: Size = 1) -> Size:
    """`options[position]`."""
    for number, option in enumerate(options):
        otherwise = sizes.choose(sizes.equal(position, number), option, otherwise)
    return otherwise


def by_axis(axes: Sequence[Size], values: Sequence[Size], others: Sequence[Size]) -> list[Size]:
    """For each axis of a tensor, its entry of `values` if it is listed, and else of `others`."""
    found = list(others)
    for axis, value in zip(axes, values, strict=True):
        found = [sizes.choose(sizes.equal(axis, i), value, x) for i, x in enumerate(found)]
    return found


def without_marked(shape: Sequence[Size], marked: Sequence[Size], count: int) -> list[Size]:
    """A shape less its `count` marked axes."""
    places = [axis - sizes.total_of(marked[:axis]) for axis in range(len(shape))]
    kept: list[Size] = []
    for place in range(len(shape) - count):
        size: Size = 1
        for axis in range(place, place + count + 1):
            lands = sizes.all_of(1 - marked[axis], sizes.equal(places[axis], place))
            size = sizes.choose(lands, shape[axis], size)
        kept.append(size)
    return kept
