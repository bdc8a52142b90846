"""Axes: the loop variables with which a kernel's tensors are indexed.

A dimension of a tensor is indexed by a run of axes, the outermost first. A transpose then only
reorders runs, and a reshape only regroups them, splitting an axis where a dimension ends in it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...graph.sizes import Size, exact_quotient, is_fixed, product


class Unsupported(Exception):
    """No kernel computes this. The text, if any, says why."""


@dataclass(eq=False)
class Axis:
    size: Size
    parts: "tuple[Axis, Axis] | None" = None
    """The outer and the inner axis that it has been split into."""


Dimension = tuple[Axis, ...]
Subscript = tuple[Dimension, ...]
Strides = dict[Axis, Size]


def new_subscript(shape: Sequence[Size]) -> Subscript:
    return tuple((Axis(size),) for size in shape)


def leaves(*dimensions: Iterable[Axis]) -> list[Axis]:
    """The unsplit axes that these consist of, less those of size 1."""
    found: list[Axis] = []
    for axis in (axis for dimension in dimensions for axis in dimension):
        found += leaves(axis.parts) if axis.parts else [axis] * (axis.size != 1)
    return found


def size_of(axes: Iterable[Axis]) -> Size:
    return product(axis.size for axis in axes)


def fixed_size(axes: Iterable[Axis]) -> int:
    if not isinstance(size := size_of(axes), int):
        raise Unsupported(f"its kernel needs a fixed size in place of {size}")
    return size


def dense_strides(axes: Iterable[Axis], step: Size = 1) -> Strides:
    """How far each axis moves a position that runs over all of them, `step` at a time."""
    strides: Strides = {}
    for axis in reversed(leaves(axes)):
        strides[axis], step = step, step * axis.size
    return dict(reversed(strides.items()))


def stride_of(run: Sequence[Axis], strides: Mapping[Axis, Size]) -> Size | None:
    """The one stride with which these axes act as a single loop, if there is one."""
    innermost = strides.get(run[-1], 0) if run else 0
    dense = dense_strides(run, innermost)
    return innermost if all(strides.get(axis, 0) == dense[axis] for axis in run) else None


def regrouped(axes: Iterable[Axis], shape: Sequence[Size]) -> Subscript:
    """The subscript that reaches the same element of a dense tensor of another shape.

    Two formulas may be equal only by a check. So a last dimension that is left over, once the
    others have taken their axes from both ends, takes the rest whatever its size is called.
    """
    pending, sizes = leaves(axes), list(shape)
    front, back = list[Dimension](), list[Dimension]()
    for end, found in ((0, front), (-1, back)):
        while (sizes and sum(size != 1 for size in sizes) > 1) or (sizes and sizes[end] == 1):
            if (dimension := _taken(pending, sizes[end], end)) is None:
                break
            found.append(dimension)
            sizes.pop(end)
    if len(sizes) > 1 or (pending and not sizes):
        raise Unsupported
    if sizes and is_fixed(sizes[0]) != is_fixed(size_of(pending)):
        raise Unsupported
    return (*front, *[tuple(pending)] * len(sizes), *reversed(back))


def ordered_like(axes: Iterable[Axis], model: Sequence[Axis]) -> list[Axis]:
    """The axes in the order of `model`; those that it lacks come first."""
    return sorted(axes, key=lambda axis: model.index(axis) if axis in model else -1)


def _taken(pending: list[Axis], size: Size, end: int) -> Dimension | None:
    """Removes axes of this total size from one end, and splits the last if need be."""
    left, taken = list(pending), list[Axis]()
    while size != 1:
        if not left:
            return None
        axis = left.pop(end)
        if (rest := exact_quotient(size, axis.size)) is None:
            if (other := exact_quotient(axis.size, size)) is None:
                return None
            own, remaining = Axis(size), Axis(other)
            axis.parts = (remaining, own) if end else (own, remaining)
            left.insert(len(left) if end else 0, remaining)
            axis, rest = own, 1
        taken.insert(0 if end else len(taken), axis)
        size = rest
    pending[:] = left
    return tuple(taken)
