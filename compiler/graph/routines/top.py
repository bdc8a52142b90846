"""Sorts rows, or finds their first elements in sorted order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder, Point
from ..elements import Array, is_floating
from ..layers import Routine
from ..sizes import Size
from ..values import Scalar, Value, select


@dataclass(frozen=True, eq=False)
class Top(Routine):
    """The best elements of each row of a matrix, the best first, and their i64 positions.

    Equal elements keep their order. NaN is larger than any number.
    """

    largest: bool

    def define(self, build: Builder) -> Sequence[Value]:
        [x], shape = self.operands, self.result.shape

        def is_ahead(at: Point, other: Point) -> Scalar:
            own, rival = x.at(*at), x.at(at[0], *other)
            low, high = (own, rival) if self.largest else (rival, own)
            return (_below(low, high) | (~_below(high, low) & (other[0] < at[1]))).to("i64")

        places = build.reduce("sum", x.shape, x.shape[1:], is_ahead)
        positions = build.reduce(
            "sum",
            shape,
            x.shape[1:],
            lambda at, i: select(places.at(at[0], *i).equals(at[1]), i[0], 0),
        )
        return build.compute(shape, lambda *at: x.at(at[0], positions.at(*at))), positions

    def evaluate(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        [x] = arrays
        if self.largest:
            order = x.shape[1] - 1 - np.argsort(x[:, ::-1], 1, kind="stable")[:, ::-1]
        else:
            order = np.argsort(x, 1, kind="stable")
        positions = order[:, : shapes[0][1]]
        return [np.take_along_axis(x, positions, 1), positions]


def top(build: Builder, x: Value, count: Size, largest: bool) -> tuple[Value, ...]:
    """The caller has required that a row has `count` elements or more."""
    shape = (x.shape[0], count)
    return build.add(Top(build.name, (Value(x.type, shape), Value("i64", shape)), (x,), largest))


def _below(a: Scalar, b: Scalar) -> Scalar:
    return (a < b) | (b.is_nan() & ~a.is_nan()) if is_floating(a.type) else a < b
