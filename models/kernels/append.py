"""A decoder's cache, with new tokens after those of its past."""

from typing import Literal

from pydantic import Field

from .description import KernelTensor, Tensors
from .move import Move
from .program import Extent, FusedProgram, typical

NEW_TOKENS = "new"
"""The name of the program that gives them."""


class AppendKernel(Move):
    """Each head keeps its slots before its start. The new tokens follow, and then zeros.

    A call that grows a cache in place copies nothing, and has more room than slots.
    """

    family: Literal["append"] = "append"
    batch: Extent
    heads: Extent
    past: Extent = Field(description="The slots of the past, at whose end the new tokens start.")
    has_starts: bool = Field(description="Whether a row of the batch may start before that.")
    copied: Extent = Field(description="The slots that a head has in the tensor of the past.")
    slots: Extent
    room: Extent = Field(description="The slots that a head has in the result.")
    new: FusedProgram
    token_loop: int = Field(ge=1, description="The loops before it are the heads of all rows.")

    def check(self) -> None:
        loops, [result, *others] = self.new.loops, self.new.results
        if self.token_loop + 1 >= len(loops) or others or not self.new.is_vector(result):
            raise ValueError("the program must give each feature of each new token")
        if typical(*loops[: self.token_loop]) != typical(self.batch, self.heads):
            raise ValueError("the program's first loops must be the batch and the heads")
        if self.new.steps[result].type != self.type:
            raise ValueError("the new tokens must have the type of the past")

    @property
    def name(self) -> str:
        return "append"

    @property
    def features(self) -> tuple[Extent, ...]:
        return self.new.loops[self.token_loop + 1 :]

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {NEW_TOKENS: self.new}

    @property
    def tensors(self) -> Tensors:
        past = KernelTensor((self.batch, self.heads, self.copied, *self.features), self.type)
        starts = {"starts": KernelTensor((self.batch,), "i64")} if self.has_starts else {}
        return {"past": past, **starts}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.batch, self.heads, self.room, *self.features), self.type),)

    def _extents(self) -> list[Extent]:
        return [*super()._extents(), self.past, self.slots]
