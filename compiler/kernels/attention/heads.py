"""Where attention's operands lie, and the fused programs around its softmax."""

import numpy as np

from ....models.kernels.attention import Attention
from ....models.kernels.processor import CACHE_LINE
from ..code import Code, Index, Pointer, Register, flat
from ..fused import Fused, vectors

LOWEST = float(np.finfo(np.float32).min)
"""The first maximum. It is finite, so that masked keys alone give weights of 0, and not NaN."""
_LINE_FLOATS = CACHE_LINE // 4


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

    def scores(
        self, position: list[Index], products: Register, valid: Index | None = None
    ) -> Register:
        """Scaled and masked, for a head, a key and the queries from one on."""
        [result], known = self._kernel.scores.results, self._scoring.given({"sums": products})
        return self._scoring.evaluate([result], position, products.lanes, known, valid)[result]

    def share(self, total: Register) -> Register:
        """The factor that makes weights with this total sum to 1. With no keys, it is 0."""
        share = total.like(1) / total
        if self._kernel.masked_rows_are_zero:
            return total.compare(">", 0).select(share, 0)
        return share if isinstance(self.keys, int) else self.keys.compare(">", 0).select(share, 0)

    def store(self, head: list[Index], query: Index, depth: Index, sums: Register) -> None:
        row = self._offset(self._kernel.query_layout[:-1], [*head, query])
        self._epilogue.store(row, depth, sums.lanes, {"sums": sums})

    def _offset(self, layout: tuple[int, ...], position: list[Index]) -> Index:
        return flat([position[x] for x in layout], [self._sizes[x] for x in layout])


class KeyBlock:
    """One block of the keys, or of the values: where it lies, or a copy with room for `copied`.

    A head's rows lie far apart, so they take many pages and few sets of the caches. A copy pays
    where several tiles read it.
    """

    def __init__(self, code: Code, kernel: Attention, heads: Heads, name: str, copied: int) -> None:
        self._code, self._heads, self._name = code, heads, name
        key, layout = len(kernel.heads) + 1, kernel.layouts[name]
        self._depth = kernel.depth if name == "keys" else kernel.value_depth
        depth = key + 1 if name == "keys" else key + 2
        self._strides = heads.stride(layout, key), heads.stride(layout, depth)
        self._by_key, self._copy = layout[-1:] == (depth,), None
        self.key_stride, self.depth_stride = self._strides
        if copied and layout[-1:] in ((key,), (depth,)):
            rows, length = (copied, self._depth) if self._by_key else (self._depth, copied)
            self._length = length + _LINE_FLOATS  # So that the rows spread over the sets.
            self._copy = code.scratch(rows * self._length, "f32")
            self.key_stride, self.depth_stride = (
                (self._length, 1) if self._by_key else (1, self._length)
            )

    def move_to(self, head: list[Index], first: Index, count: Index) -> None:
        source = self._heads.element(self._name, head, key=first)
        self._start = self._copy or source
        if self._copy:
            rows, length = (count, self._depth) if self._by_key else (self._depth, count)
            stride = self._strides[not self._by_key]
            for row in self._code.range(0, rows):
                for at, lanes in vectors(self._code, length, _LINE_FLOATS):
                    value = source.at(row * stride + at).load(lanes)
                    self._copy.at(row * self._length + at).store(value)

    def element(self, key: Index = 0, depth: Index = 0) -> Pointer:
        return self._start.at(key * self.key_stride + depth * self.depth_stride)
