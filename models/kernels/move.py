"""What the descriptions of kernels that only move data have in common."""

from typing import Self

from pydantic import model_validator

from ..elements import ElementType
from .description import KernelDescription
from .program import typical

MAX_AXES = 8
_MOST_BYTES = 2**48


class Move(KernelDescription):
    """It has one result, whose elements are its inputs' bit for bit."""

    type: ElementType

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        """Signatures come from the network too, and the code trusts its sizes."""
        if self.type in ("i4", "index"):
            raise ValueError(f"no kernel moves elements of {self.type}")
        self.check()
        if len({x.argument for x in self.run_time_sizes}) < len(self.run_time_sizes):
            raise ValueError("a run-time size must have one typical value")
        if self.memory_bytes > _MOST_BYTES:
            raise ValueError("the tensors are too large to address")
        return self

    def check(self) -> None:
        """Raises a `ValueError` if the family's own fields contradict each other."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        *outer, inner = self.results[0].extents
        return typical(*outer), typical(inner), 1
