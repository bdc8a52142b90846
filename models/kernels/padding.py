"""A tensor with one value around its elements, and between them."""

from typing import Annotated, Literal

from pydantic import Field

from ..values import Record
from .description import KernelTensor, Tensors
from .move import MAX_AXES, Move
from .program import Count, Extent, RunTimeSize


class PaddedSide(Record):
    """The source's element i lies at `before + i * spacing` in the result."""

    inputs: Extent
    outputs: Extent
    before: Annotated[int, Field(ge=0, le=2**31)] | RunTimeSize = 0
    spacing: Count = 1

    @property
    def is_unchanged(self) -> bool:
        return self.inputs == self.outputs and self.before == 0 and self.spacing == 1


class Padding(Move):
    """Typical sizes need not add up. Elements that then lie past the end are left out."""

    family: Literal["padding"] = "padding"
    sides: tuple[PaddedSide, ...] = Field(min_length=1, max_length=MAX_AXES)

    def check(self) -> None:
        for side in self.sides:
            end = side.before if isinstance(side.before, int) else 0
            if isinstance(side.inputs, int):
                end += (side.inputs - 1) * side.spacing + 1
            if isinstance(side.outputs, int) and end > side.outputs:
                raise ValueError("the source must fit into the result")

    @property
    def name(self) -> str:
        return "padding"

    @property
    def tensors(self) -> Tensors:
        return {
            "source": KernelTensor(tuple(x.inputs for x in self.sides), self.type),
            "fill": KernelTensor((1,), self.type),
        }

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor(tuple(x.outputs for x in self.sides), self.type),)

    def _extents(self) -> list[Extent]:
        return super()._extents() + [x.before for x in self.sides]
