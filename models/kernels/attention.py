"""Attention: scores, scale, mask, softmax and values in one pass."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ..values import is_none
from .description import (
    RESULT_PROGRAM,
    KernelDescription,
    KernelTensor,
    Tensors,
    check_epilogue,
    results_of,
)
from .program import Count, Extent, FusedProgram, Layout, typical


class Attention(KernelDescription):
    """softmax(scores(queries x keys)) x values, in f32.

    The layouts number the loops thus: those of `heads`, query, key, depth, value depth.
    """

    family: Literal["attention"] = "attention"
    heads: tuple[Extent, ...] = Field(max_length=4, description="The batch and the heads.")
    queries: Extent
    keys: Extent
    depth: Count
    value_depth: Count
    query_layout: Layout
    key_layout: Layout
    value_layout: Layout
    scores: FusedProgram = Field(description="Scale and mask, over the heads, keys and queries.")
    masked_rows_are_zero: bool = Field(
        default=False, description="Whether a query with every key masked gives 0, and not NaN."
    )
    key_room: Extent | None = Field(
        default=None,
        exclude_if=is_none,
        description="The keys that a head of a cache has room for.",
    )
    value_room: Extent | None = Field(default=None, exclude_if=is_none)
    epilogue: FusedProgram = Field(description="Its rows are in the order of the queries' layout.")

    @property
    def name(self) -> str:
        return "attention"

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {"scores": self.scores, RESULT_PROGRAM: self.epilogue}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return results_of(self.epilogue)

    @property
    def loops(self) -> tuple[Extent, ...]:
        return (*self.heads, self.queries, self.keys, self.depth, self.value_depth)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The keys, queries and depth of both products, which a scheme tiles."""
        return typical(self.keys), typical(self.queries), self.depth + self.value_depth

    @property
    def loop_names(self) -> tuple[str, str, str]:
        return "keys", "queries", "depth"

    @property
    def repeats(self) -> int:
        return typical(*self.heads)

    @property
    def layouts(self) -> dict[str, tuple[int, ...]]:
        return {"queries": self.query_layout, "keys": self.key_layout, "values": self.value_layout}

    @property
    def tensors(self) -> Tensors:
        return {
            name: KernelTensor(tuple(self.stored_loops(name)[i] for i in x), "f32")
            for name, x in self.layouts.items()
        }

    def stored_loops(self, name: str) -> tuple[Extent, ...]:
        """The loops' sizes in one of the tensors, which may have room for more keys."""
        room = {"keys": self.key_room, "values": self.value_room}.get(name) or self.keys
        return (*self.heads, self.queries, room, self.depth, self.value_depth)

    @property
    def text(self) -> str:
        keys, queries, _ = self.sizes
        heads = f"{self.repeats} head{'s' * (self.repeats > 1)} of {self.depth}"
        return f"attention, {heads}, {queries} queries x {keys} keys"

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_epilogue(self.epilogue, (*self.heads, self.queries), self.value_depth)
        query, key, depth, value_depth = range(len(self.heads), len(self.heads) + 4)
        wanted = {"queries": {query, depth}, "keys": {key, depth}, "values": {key, value_depth}}
        for name, layout in self.layouts.items():
            longer = {loop for loop in wanted[name] if self.loops[loop] != 1}
            longer |= set(range(query)) if name == "queries" else set[int]()
            allowed = wanted[name] | set(range(query))
            if len(set(layout)) < len(layout) or not longer <= set(layout) <= allowed:
                raise ValueError(f"the layout of the {name} names the wrong loops")
        if any(typical(x) < typical(self.keys) for x in (self.key_room, self.value_room) if x):
            raise ValueError("a cache must have room for all its keys")
        if self.query_layout[-1:] != (depth,):
            raise ValueError("the queries must have their depth innermost")
        if self.scores.loops != (*self.heads, self.keys, self.queries):
            raise ValueError("the scores' loops are the heads, the keys and the queries")
        return self
