"""The positions at which a list of booleans is true."""

from typing import Literal

from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, typical


class CompactionKernel(KernelDescription):
    """It gives the first `count` of them, and 0 for any that the list lacks."""

    family: Literal["compaction"] = "compaction"
    length: Extent
    count: Extent

    @property
    def name(self) -> str:
        return "compaction"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return 1, typical(self.length), 1

    @property
    def tensors(self) -> Tensors:
        return {"flags": KernelTensor((self.length,), "i1")}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.count,), "i64"),)

    @property
    def may_grow(self) -> bool:
        return False
