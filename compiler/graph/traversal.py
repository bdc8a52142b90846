"""Walks a formula whose parts may be shared, and which may be too deep for recursion."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Self, TypeVar


class Formula(Protocol):
    @property
    def args(self) -> Sequence[Self]: ...


F = TypeVar("F", bound=Formula)


def after_arguments(root: F) -> Iterator[F]:
    """All parts within it, each once and after its arguments."""
    seen: set[F] = set()
    pending = [(root, False)]
    while pending:
        part, is_ready = pending.pop()
        if is_ready:
            yield part
        elif part not in seen:
            seen.add(part)
            pending += [(part, True), *((arg, False) for arg in reversed(part.args))]
