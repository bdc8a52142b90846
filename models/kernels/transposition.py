"""A tensor with its axes in another order."""

from typing import Literal

from pydantic import Field

from .description import KernelTensor, Tensors, sizes_text
from .move import MAX_AXES, Move
from .program import Extent, typical


class Transposition(Move):
    family: Literal["transposition"] = "transposition"
    shape: tuple[Extent, ...] = Field(min_length=1, max_length=MAX_AXES)
    order: tuple[int, ...] = Field(description="The source's axis for each of the result's.")

    def check(self) -> None:
        if sorted(self.order) != list(range(len(self.shape))):
            raise ValueError("the order must name each axis once")

    @property
    def name(self) -> str:
        return "transpose"

    @property
    def text(self) -> str:
        shapes = (self.shape, self.results[0].extents)
        return f"{self.name} " + " to ".join(sizes_text(*map(typical, x)) for x in shapes)

    @property
    def tensors(self) -> Tensors:
        return {"source": KernelTensor(self.shape, self.type)}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor(tuple(self.shape[axis] for axis in self.order), self.type),)
