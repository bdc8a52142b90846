"""A copy of a matrix, with some rows replaced or combined with others."""

from typing import Literal

from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, typical


class ScatterKernel(KernelDescription):
    """Updates apply in order, each to the row that its slot names, if that exists."""

    family: Literal["scatter"] = "scatter"
    type: Literal["i1", "i8", "i16", "i32", "i64", "f32", "f64"]
    unsigned: bool = False
    rows: Extent
    columns: Extent
    updates: Extent
    reduction: Literal["sum", "product", "max", "min"] | None = None

    @property
    def name(self) -> str:
        return "scatter"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(self.rows), typical(self.columns), 1

    @property
    def tensors(self) -> Tensors:
        return {
            "data": self.results[0],
            "slots": KernelTensor((self.updates,), "i64"),
            "updates": KernelTensor((self.updates, self.columns), self.type),
        }

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.rows, self.columns), self.type),)

    @property
    def may_grow(self) -> bool:
        """It waits for memory, so threads gain too little to wake them on that chance."""
        return False
