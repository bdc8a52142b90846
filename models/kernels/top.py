"""The best elements of each row, in order."""

from typing import Literal

from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, RunTimeSize, typical


class TopKernel(KernelDescription):
    """It gives them and their positions. Equal ones keep their order, and NaN is the largest.

    Where a row has fewer than `count` elements, the rest of both results is 0.
    """

    family: Literal["top"] = "top"
    type: Literal["i8", "i16", "i32", "i64", "f32", "f64"]
    unsigned: bool = False
    rows: Extent
    length: Extent
    count: Extent
    largest: bool = True

    @property
    def name(self) -> str:
        return "top k"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(self.rows), typical(self.length), 1

    @property
    def text(self) -> str:
        return f"top {typical(self.count)} of {typical(self.rows)}x{typical(self.length)}"

    @property
    def tensors(self) -> Tensors:
        return {"source": KernelTensor((self.rows, self.length), self.type)}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return tuple(KernelTensor((self.rows, self.count), x) for x in (self.type, "i64"))

    @property
    def may_grow(self) -> bool:
        return isinstance(self.rows, RunTimeSize)
