"""Finds the positions at which a condition holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import sizes
from ..builder import Builder
from ..elements import Array
from ..layers import Routine
from ..values import Value, select


@dataclass(frozen=True, eq=False)
class Compaction(Routine):
    """The positions of the true elements of a list of booleans. Its result has room for them."""

    def define(self, build: Builder) -> Sequence[Value]:
        [flags] = self.operands
        so_far = build.reduce(
            "sum",
            flags.shape,
            flags.shape,
            lambda at, i: (flags.at(*i) & (i[0] <= at[0])).to("i64"),
        )
        positions = build.reduce(
            "sum", self.result.shape, flags.shape, lambda at, i: select(so_far.at(*i) > at[0], 0, 1)
        )
        return [positions]

    def evaluate(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        return [np.flatnonzero(arrays[0])]


def nonzero_positions(build: Builder, x: Value) -> Value:
    """The flat i64 positions of the elements that are not 0. The host waits for their count."""

    def selected() -> Value:
        flags = build.reshape(build.compute(x.shape, lambda *at: x.at(*at).to("i1")), [x.count])
        total = build.reduce("sum", (), flags.shape, lambda _, i: flags.at(*i).to("i64"))
        count = build.measure(total.at(), 0, min(sizes.highest(x.count), sizes.LARGEST))
        return build.add(Compaction(build.name, (Value("i64", (count,)),), (flags,)))[0]

    return build.once((Compaction, x), selected)
