"""Axes: the loop variables with which a layer's tensors are indexed.

A dimension of a tensor is indexed by a run of axes, the outermost first. A transpose then only
reorders runs, and a reshape only regroups them, splitting an axis where a dimension ends in it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod


class Unsupported(Exception):
    """No kernel computes this, so IREE keeps it."""


@dataclass(eq=False)
class Axis:
    size: int
    parts: "tuple[Axis, Axis] | None" = None
    """The outer and the inner axis that it has been split into."""


Dimension = tuple[Axis, ...]
Subscript = tuple[Dimension, ...]


def new_subscript(shape: Sequence[int]) -> Subscript:
    return tuple((Axis(size),) for size in shape)


def leaves(*dimensions: Iterable[Axis]) -> list[Axis]:
    """The unsplit axes that these consist of, less those of size 1."""
    found: list[Axis] = []
    for axis in (axis for dimension in dimensions for axis in dimension):
        found += leaves(axis.parts) if axis.parts else [axis] * (axis.size != 1)
    return found


def size_of(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def regrouped(axes: Iterable[Axis], shape: Sequence[int]) -> Subscript:
    """The subscript that reaches the same element of a dense tensor of another shape."""
    pending, subscript = leaves(axes), list[Dimension]()
    if size_of(pending) != prod(shape):
        raise Unsupported
    for size in shape:
        dimension: list[Axis] = []
        while size > 1:
            axis = pending.pop(0)
            if size % axis.size:
                if axis.size % size:
                    raise Unsupported
                axis.parts = Axis(size), Axis(axis.size // size)
                axis, rest = axis.parts
                pending.insert(0, rest)
            dimension.append(axis)
            size //= axis.size
        subscript.append(tuple(dimension))
    return tuple(subscript)


def ordered_like(axes: Iterable[Axis], model: Sequence[Axis]) -> list[Axis]:
    """The axes in the order of `model`; those that it lacks come first."""
    return sorted(axes, key=lambda axis: model.index(axis) if axis in model else -1)
