"""Running sums and products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..builder import Builder, Point
from ..elements import Array
from ..layers import Routine
from ..values import Scalar, Value, select


@dataclass(frozen=True, eq=False)
class Cumulative(Routine):
    """The running totals along the middle axis of its operand, [outer, length, inner]."""

    reduction: Literal["sum", "product"]
    exclusive: bool
    """Whether a total leaves out the element at its own position."""
    reverse: bool

    def define(self, build: Builder) -> Sequence[Value]:
        [x] = self.operands

        def term(at: Point, over: Point) -> Scalar:
            early, late = (at[1], over[0]) if self.reverse else (over[0], at[1])
            counts = early < late if self.exclusive else early <= late
            return select(counts, x.at(at[0], over[0], at[2]), int(self.reduction == "product"))

        return [build.reduce(self.reduction, x.shape, x.shape[1:2], term)]

    def evaluate(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        step, ufunc = -1 if self.reverse else 1, np.add if self.reduction == "sum" else np.multiply
        with np.errstate(all="ignore"):
            totals = ufunc.accumulate(arrays[0][:, ::step], 1, arrays[0].dtype)
        if self.exclusive:
            totals = np.roll(totals, 1, 1)
            totals[:, :1] = ufunc.identity
        return [totals[:, ::step]]


def accumulated(
    build: Builder,
    x: Value,
    reduction: Literal["sum", "product"] = "sum",
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    results = (Value(x.type, x.shape),)
    return build.add(Cumulative(build.name, results, (x,), reduction, exclusive, reverse))[0]
