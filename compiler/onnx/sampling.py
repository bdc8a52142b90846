"""Reads a tensor between its elements, as resizing and warping do."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add, mul
from typing import NamedTuple

from ..graph.sizes import Size
from ..graph.values import Scalar, bounded, clamp, select
from .functions import floor

_FARTHEST = 2**40


class Tap(NamedTuple):
    """One of the elements along an axis that a sample is mixed from."""

    position: Scalar
    weight: Scalar


def as_position(x: Scalar) -> Scalar:
    """A float's whole part. It may lie outside any axis, but is defined for every float."""
    return bounded(x, -_FARTHEST, _FARTHEST).to("i64")


def is_within(position: Scalar, size: Size) -> Scalar:
    return (position >= 0) & (position < size)


def linear_taps(x: Scalar) -> list[Tap]:
    first = floor(x)
    position = as_position(first)
    return [Tap(position, 1 - (x - first)), Tap(position + 1, x - first)]


def cubic_taps(x: Scalar, a: float) -> list[Tap]:
    first = floor(x)
    position, t = as_position(first), x - first
    weights = _far(t + 1, a), _near(t, a), _near(1 - t, a), _far(2 - t, a)
    return [Tap(position + step, weight) for step, weight in enumerate(weights, -1)]


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    """Keys' kernel, whose slope at a distance of 1 is `a`."""
    return select(distance < 1, _near(distance, a), select(distance < 2, _far(distance, a), 0))


def mixed(taps: Sequence[Sequence[Tap]], element: Callable[..., Scalar]) -> Scalar:
    """The weighted sum over each choice of a tap for every axis."""
    terms = (
        reduce(mul, (tap.weight for tap in corner)) * element(*(tap.position for tap in corner))
        for corner in product(*taps)
    )
    return reduce(add, terms)


def clamped(point: Sequence[Scalar], sides: Sequence[Size]) -> list[Scalar]:
    """The nearest point within sides that are not empty."""
    return [clamp(i, 0, side - 1) for i, side in zip(point, sides, strict=True)]


def or_zero(element: Callable[..., Scalar], sides: Sequence[Size]) -> Callable[..., Scalar]:
    """Extends an image with zeros on all sides."""

    def extended(*point: Scalar) -> Scalar:
        inside = reduce(Scalar.__and__, map(is_within, point, sides))
        return select(inside, element(*clamped(point, sides)), 0)

    return extended


def _near(d: Scalar, a: float) -> Scalar:
    return ((a + 2) * d - (a + 3)) * d * d + 1


def _far(d: Scalar, a: float) -> Scalar:
    return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
