"""Running sums and products."""

from typing import Literal

from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, typical


class CumulativeKernel(KernelDescription):
    """The running totals along the middle axis of [outer, length, inner]."""

    family: Literal["cumulative"] = "cumulative"
    type: Literal["i8", "i16", "i32", "i64", "f32", "f64"]
    outer: Extent
    length: Extent
    inner: Extent
    reduction: Literal["sum", "product"] = "sum"
    exclusive: bool = False
    reverse: bool = False

    @property
    def name(self) -> str:
        return f"running {self.reduction}"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(self.outer), typical(self.inner), typical(self.length)

    @property
    def text(self) -> str:
        return f"{self.name} of {typical(self.length)}, {typical(self.outer, self.inner)} times"

    @property
    def tensors(self) -> Tensors:
        return {"source": self.results[0]}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.outer, self.length, self.inner), self.type),)

    @property
    def may_grow(self) -> bool:
        """It waits for memory, so threads gain too little to wake them on that chance."""
        return False
