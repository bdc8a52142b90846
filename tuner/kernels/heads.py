"""Where attention's operands lie, and the fused programs around its softmax."""

import numpy as np

from ...models.kernels.families import Attention
from .code import Code, Index, Pointer, Value, flat
from .fused import Fused

LOWEST = float(np.finfo(np.float32).min)
"""The first maximum. It is finite, so that masked keys alone give weights of 0, and not NaN."""


class Heads:
    def __init__(self, code: Code, kernel: Attention) -> None:
        self._code, self._kernel = code, kernel
        self._sizes = [code.extent(size) for size in kernel.loops]
        *self.sizes, self.queries, self.keys, _, _ = self._sizes
        self._scoring, self._epilogue = (
            Fused(code, kernel.scores, "scores"),
            Fused(code, kernel.epilogue),
        )

    def element(
        self, name: str, head: list[Index], query: Index = 0, key: Index = 0, depth: Index = 0
    ) -> Pointer:
        offset = self._offset(self._kernel.layouts[name], [*head, query, key, depth, depth])
        return self._code.input(name, "f32").at(offset)

    def stride(self, layout: tuple[int, ...], loop: int) -> Index:
        inner = layout[layout.index(loop) + 1 :] if loop in layout else ()
        return self._code.extent(*(self._kernel.loops[x] for x in inner))

    def scores(self, position: list[Index], products: Value, valid: Index | None = None) -> Value:
        """Scaled and masked, for a head, a key and the queries from one on."""
        [result], known = self._kernel.scores.results, self._scoring.given({"sums": products})
        return self._scoring.evaluate([result], position, products.lanes, known, valid)[result]

    def share(self, total: Value) -> Value:
        """The factor that makes weights with this total sum to 1."""
        share = total.like(1) / total
        return (
            total.compare(">", 0).select(share, 0) if self._kernel.masked_rows_are_zero else share
        )

    def store(self, head: list[Index], query: Index, depth: Index, sums: Value) -> None:
        row = self._offset(self._kernel.query_layout[:-1], [*head, query])
        self._epilogue.store(row, depth, sums.lanes, {"sums": sums})

    def _offset(self, layout: tuple[int, ...], position: list[Index]) -> Index:
        return flat([position[x] for x in layout], [self._sizes[x] for x in layout])
