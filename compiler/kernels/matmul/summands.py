"""The numbers of Winograd's and Strassen's variants, which add operands before they multiply.

Floats stay floats. Bytes become 16-bit words, which hold those sums exactly.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....models.elements import ElementType
from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ..code import Code
from ..family import Arrays
from ..multipliers import WordMultiplier
from ..registers import Index, Pointer, Register
from .layout import multiplier_for


class Summands:
    def __init__(self, kernel: Matmul, processor: Processor) -> None:
        self.multiplier = multiplier_for(kernel, processor)
        self.are_words = isinstance(self.multiplier, WordMultiplier)
        self.element: ElementType = "i16" if self.are_words else "f32"
        self.sum_type: ElementType = self.multiplier.sum_type
        self.step_depth = self.multiplier.depth
        self.dtype = np.int16 if self.are_words else np.float32

    def load(self, source: Pointer, lanes: int) -> Register:
        """Some of the image's elements."""
        value = source.load(lanes)
        return (
            self.multiplier.widened(value) if isinstance(self.multiplier, WordMultiplier) else value
        )

    def pack(self, summed: NDArray[Any], weights: NDArray[Any]) -> Arrays:
        """What the kernel reads, from the weights and their sums as [panel, depth, column]."""
        if not self.are_words:
            return {"summed_weights": summed}
        pairs = summed.astype(self.dtype).reshape(len(summed), -1, 2, summed.shape[-1])
        totals = weights.sum(axis=0, dtype=np.int32)
        return {"summed_weights": pairs.transpose(0, 1, 3, 2), "column_sums": totals}

    def weights(self, code: Code) -> Pointer:
        return code.input("summed_weights", self.sum_type)

    def for_epilogue(self, code: Code, sums: Register, column: Index) -> dict[str, Register]:
        if not self.are_words:
            return {"sums": sums}
        totals = code.input("column_sums", "i32").at(column).load(sums.lanes)
        return {"sums": sums, "column-sums": totals}
