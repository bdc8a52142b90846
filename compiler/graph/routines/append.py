"""A decoder's new keys or values, written after those of its past."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..builder import Builder
from ..layers import Routine
from ..sizes import Size
from ..values import Scalar, Value, clamp, select


@dataclass(frozen=True, eq=False)
class Append(Routine):
    """Its operands are those of `appended`."""

    def define(self, build: Builder) -> Sequence[Value]:
        past, new, starts = self.operands
        return [_by_formula(build, past, new, starts, self.result.shape[2])]


def appended(build: Builder, past: Value, new: Value, starts: Value, slots: Size) -> Value:
    """Each row's past up to its start, then its new tokens, then zeros.

    The tensors are [batch, heads, tokens, size], and `starts` has an i64 for each of the batch.
    The result means nothing where a start lies outside the past.
    """
    if 0 in (past.shape[2], new.shape[2]):
        return _by_formula(build, past, new, starts, slots)
    result = Value(new.type, (*new.shape[:2], slots, new.shape[3]))
    return build.add(Append(build.name, (result,), (past, new, starts)))[0]


def _by_formula(build: Builder, past: Value, new: Value, starts: Value, slots: Size) -> Value:
    """Both are read from their concatenation, since the past alone may have no element to read."""
    (batch, heads, old, size), count = past.shape, new.shape[2]
    both = build.concat([past, new], 2)

    def at(row: Scalar, head: Scalar, slot: Scalar, feature: Scalar) -> Scalar:
        start = starts.at(row)
        source = clamp(select(slot < start, slot, slot - start + old), 0, old + count - 1)
        return select(slot < start + count, both.at(row, head, source, feature), 0)

    return build.compute((batch, heads, slots, size), at)
