"""Matrices side by side."""

from typing import Literal

from pydantic import Field

from .description import KernelTensor, Tensors
from .move import Move
from .program import Extent

MAX_PARTS = 16


class Concatenation(Move):
    """Each row of the result is that row of every part, one after the other.

    Typical sizes need not add up. Parts are then cut off at the total, or followed by zeros.
    """

    family: Literal["concatenation"] = "concatenation"
    rows: Extent
    parts: tuple[Extent, ...] = Field(min_length=1, max_length=MAX_PARTS)
    total: Extent

    def check(self) -> None:
        fixed = [x for x in self.parts if isinstance(x, int)]
        if isinstance(self.total, int):
            rest = self.total - sum(fixed)
            if rest < 0 or (rest > 0 and len(fixed) == len(self.parts)):
                raise ValueError("the parts must add up to the total")

    @property
    def name(self) -> str:
        return "concatenation"

    @property
    def tensors(self) -> Tensors:
        return {
            f"part{number}": KernelTensor((self.rows, columns), self.type)
            for number, columns in enumerate(self.parts)
        }

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.rows, self.total), self.type),)
