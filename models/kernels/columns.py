"""Reductions along other axes than the innermost."""

from math import prod
from typing import Literal, Self

from pydantic import Field, model_validator

from .description import RESULT_PROGRAM, KernelDescription, KernelTensor, Tensors, results_of
from .program import REDUCTIONS, Extent, FusedProgram, Reduction, typical


class Columns(KernelDescription):
    """A reduction with vectors along a kept axis, as over the pixels of a channels-last image.

    terms     [rows…, reduced…, columns]
    epilogue  [rows…, columns]
    """

    family: Literal["columns"] = "columns"
    reduction: Reduction
    reduced_loops: int = Field(ge=1)
    terms: FusedProgram
    epilogue: FusedProgram

    @property
    def name(self) -> str:
        return "column reduction"

    @property
    def reduced(self) -> tuple[Extent, ...]:
        return self.terms.loops[-1 - self.reduced_loops : -1]

    @property
    def sizes(self) -> tuple[int, int, int]:
        *rows, columns = self.epilogue.loops
        return typical(*rows), typical(columns), typical(*self.reduced)

    @property
    def tensors(self) -> Tensors:
        return {}

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {"terms": self.terms, RESULT_PROGRAM: self.epilogue}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return results_of(self.epilogue)

    @property
    def operations(self) -> int:
        return prod(self.sizes) * (1 + sum("." in step.op for step in self.terms.steps))

    @property
    def memory_bytes(self) -> int:
        return sum(x.bytes for x in (*self.inputs.values(), *self.results))

    @model_validator(mode="after")
    def _check(self) -> Self:
        *rows, columns = self.epilogue.loops
        programs = (self.terms, self.epilogue)
        plain = all(len(x.results) == 1 and not any(map(x.has, REDUCTIONS)) for x in programs)
        fits = (
            self.terms.loops == (*rows, *self.reduced, columns)
            and len(self.reduced) == self.reduced_loops
        )
        if not (plain and fits and self.epilogue.is_vector(self.epilogue.results[0])):
            raise ValueError("the epilogue must have the loops of the terms, less the reduced ones")
        return self
