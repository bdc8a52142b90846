"""Writes rows at positions that are data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder, Reduction
from ..elements import Array, limits
from ..layers import Routine
from ..values import Scalar, Value, maximum, minimum, select

_UFUNCS: dict[Reduction, np.ufunc] = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True, eq=False)
class Scatter(Routine):
    """A copy of `data` [slots, width], into which `updates` [count, width] are written in order.

    Its operands are the data, the i64 slot of each update, and the updates. An update whose slot
    does not exist is dropped.
    """

    reduction: Reduction | None
    """How an update combines with what its slot holds. With none, it replaces that."""

    def define(self, build: Builder) -> Sequence[Value]:
        (data, slots, updates), reduction = self.operands, self.reduction
        if reduction is None:
            rows, first_update = build.concat([data, updates], 0), data.shape[0]
            last = build.reduce(
                "max",
                data.shape[:1],
                slots.shape,
                lambda at, i: select(slots.at(*i).equals(at[0]), i[0] + first_update, 0),
            )
            return [
                build.compute(
                    data.shape, lambda *at: rows.at(maximum(last.at(at[0]), at[0]), at[1])
                )
            ]
        lowest, highest = limits(data.type)
        neutral = {"sum": 0, "product": 1, "max": lowest, "min": highest}[reduction]
        total = build.reduce(
            reduction,
            data.shape,
            slots.shape,
            lambda at, i: select(slots.at(*i).equals(at[0]), updates.at(*i, at[1]), neutral),
        )
        combine = {"sum": Scalar.__add__, "product": Scalar.__mul__, "max": maximum, "min": minimum}
        return [
            build.compute(data.shape, lambda *at: combine[reduction](data.at(*at), total.at(*at)))
        ]

    def evaluate(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        data, slots, updates = arrays
        result, exists = np.array(data), (slots >= 0) & (slots < len(data))
        if self.reduction is None:
            result[slots[exists]] = updates[exists]
        else:
            with np.errstate(all="ignore"):
                _UFUNCS[self.reduction].at(result, slots[exists], updates[exists])
        return [result]


def scattered(
    build: Builder, data: Value, slots: Value, updates: Value, reduction: Reduction | None = None
) -> Value:
    """`data` is [slots, width]. The other two may have any shapes with fitting counts."""
    if slots.count == 0:
        return data
    if data.type == "i1" and reduction:
        reduction = "max" if reduction in ("sum", "max") else "min"
    operands = (
        data,
        build.reshape(slots, [slots.count]),
        build.reshape(updates, [slots.count, data.shape[1]]),
    )
    return build.add(Scatter(build.name, (Value(data.type, data.shape),), operands, reduction))[0]
