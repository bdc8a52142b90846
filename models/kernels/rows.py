"""Elementwise steps and reductions along rows."""

from math import prod
from typing import Literal

from .description import RESULT_PROGRAM, KernelDescription, KernelTensor, Tensors, results_of
from .program import FusedProgram, typical


class Rows(KernelDescription):
    """Elementwise steps and reductions along rows: a norm, a softmax or a quantization."""

    family: Literal["rows"] = "rows"
    program: FusedProgram

    @property
    def name(self) -> str:
        steps = self.program
        if steps.has("exp-nonpositive"):
            return "softmax"
        if not steps.is_vector(steps.results[0]):
            return "row reduction"
        if steps.has("sum"):
            return "norm"
        if steps.has("lookup") or steps.has("gather"):
            return "gather"
        return "quantization" if steps.has("math.roundeven") else "elementwise"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(*self.program.loops[:-1]), typical(self.program.loops[-1]), 1

    @property
    def tensors(self) -> Tensors:
        return {}

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {RESULT_PROGRAM: self.program}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return results_of(self.program)

    @property
    def operations(self) -> int:
        return prod(self.sizes) * max(sum("." in step.op for step in self.program.steps), 1)
