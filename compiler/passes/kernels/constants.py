"""Computes the terms that depend on constants alone, so that weights are laid out in NumPy."""

from collections.abc import Sequence

import numpy as np

from ...graph.elements import DTYPES, Array, compute
from ...graph.sizes import Size
from .axes import Axis, Unsupported, fixed_size, leaves
from .terms import Term


def evaluate(term: Term, order: Sequence[Axis]) -> Array:
    """A constant term's values, with a dimension for each axis of `order`."""
    shape, parts = [fixed_size([axis]) for axis in order], list(term.parts())
    values: dict[Term, Array] = {}
    last_use = {arg: part for part in parts for arg in part.args}
    for part in parts:
        values[part] = _evaluate(part, [values[arg] for arg in part.args], order)
        for arg in {arg for arg in part.args if last_use[arg] is part}:
            del values[arg]
    return np.broadcast_to(values[term], shape)


def _evaluate(term: Term, args: list[Array], order: Sequence[Axis]) -> Array:
    dtype = DTYPES[term.type]
    if term.op == "number":
        is_wide = isinstance(term.detail, int) and term.detail >= 2**63
        return np.array(term.detail, np.uint64 if is_wide else None).astype(dtype)
    if term.op == "read":
        return _arranged(term.detail, leaves(term.axes), order).view(dtype)
    if term.op == "position":
        return np.asarray(sum(_offsets(axis, n, order) for axis, n in term.strides.items()))
    if term.op == "element":
        return np.asarray(np.take(term.detail, sum(args), mode="clip")).view(dtype)
    try:
        return compute(term.op, term.type, args, term.detail)
    except KeyError:
        raise Unsupported from None


def _offsets(axis: Axis, stride: Size, order: Sequence[Axis]) -> Array:
    assert isinstance(stride, int), "a constant term has fixed strides"
    return _arranged(np.arange(fixed_size([axis])) * stride, [axis], order)


def _arranged(array: Array, axes: list[Axis], order: Sequence[Axis]) -> Array:
    if not set(axes) <= set(order):
        raise Unsupported
    split = array.reshape([fixed_size([axis]) for axis in axes])
    turned = split.transpose([axes.index(axis) for axis in order if axis in axes])
    return np.expand_dims(turned, [i for i, axis in enumerate(order) if axis not in axes])
