"""Where attention's operands lie, and the fused programs around its softmax."""

import numpy as np

from ....models.kernels.attention import Attention
from ....models.kernels.processor import CACHE_LINE
from ..code import Code, flat
from ..functions import exp_nonpositive, fma, larger
from ..fused import Fused, reduced, vectors
from ..registers import Index, Pointer, Register
from .scores import Scores, hides_all

LOWEST = float(np.finfo(np.float32).min)
"""The first maximum. It is finite, so that masked keys alone give weights of 0, and not NaN."""
LINE_FLOATS = CACHE_LINE // 4


class Heads:
    def __init__(self, code: Code, kernel: Attention, lanes: int) -> None:
        self._code, self._kernel, self._lanes = code, kernel, lanes
        *self.sizes, self.queries, self.keys, _, _ = map(code.extent, kernel.loops)
        self.scores = Scores(code, kernel.scores, len(kernel.heads))
        self._epilogue = Fused(code, kernel.epilogue)

    def element(
        self, name: str, head: list[Index], query: Index = 0, key: Index = 0, depth: Index = 0
    ) -> Pointer:
        offset = self._offset(name, self._kernel.layouts[name], [*head, query, key, depth, depth])
        return self._code.input(name, "f32").at(offset)

    def stride(self, name: str, loop: int) -> Index:
        layout, sizes = self._kernel.layouts[name], self._kernel.stored_loops(name)
        inner = layout[layout.index(loop) + 1 :] if loop in layout else ()
        return self._code.extent(*(sizes[x] for x in inner))

    def share(self, total: Register) -> Register:
        """The factor that makes weights with this total sum to 1. With no keys, it is 0."""
        share = total.like(1) / total
        if self._kernel.masked_rows_are_zero:
            return total.compare(">", 0).select(share, 0)
        return share if isinstance(self.keys, int) else self.keys.compare(">", 0).select(share, 0)

    def store(self, head: list[Index], query: Index, results: Pointer) -> None:
        """Passes a query's results through the epilogue.

        A weight of 0 times a NaN or an infinity is NaN. A hidden token must do no such harm, so
        results that are not finite are computed again without the hidden ones.
        """
        code, depth = self._code, self._kernel.value_depth
        if self.scores.has_mask:
            [zero] = reduced(
                code, ["sum"], depth, self._lanes, lambda at, n: [results.at(at).load(n) * 0]
            )
            with code.when(zero.compare("unordered", zero)):
                self._key_by_key(head, query, results)
        row = self._offset("queries", self._kernel.query_layout[:-1], [*head, query])
        for at, used in vectors(code, depth, 4 * self._lanes):
            self._epilogue.store(row, at, used, {"sums": results.at(at).load(used)})

    def _key_by_key(self, head: list[Index], query: Index, results: Pointer) -> None:
        code, kernel = self._code, self._kernel
        key_lanes, value_lanes = (
            self._lanes if self.stride(name, len(head) + loop) == 1 else 1
            for name, loop in (("keys", 2), ("values", 3))
        )
        maximum, total = (code.variable(code.constant(x, "f32", 1)) for x in (LOWEST, 0))
        for at in code.range(0, kernel.value_depth):
            results.at(at).store(code.constant(0, "f32"))
        for key in code.range(0, self.keys):

            def products(at: Index, lanes: int, key: Index = key) -> list[Register]:
                a, b = (self.element(x, head, query, key, at) for x in ("queries", "keys"))
                return [a.load(lanes) * b.load(lanes)]

            position, before = [*head, key, query], maximum.get()
            with code.when(hides_all(self.scores.bias(position, 1), before).compare("==", 0)):
                [product] = reduced(code, ["sum"], kernel.depth, key_lanes, products)
                score = self.scores.of(position, product.broadcast(1))
                maximum.set(larger(before, score))
                factor, weight = (exp_nonpositive(x - maximum.get()) for x in (before, score))
                total.set(fma(total.get(), factor, weight))
                for at, used in vectors(code, kernel.value_depth, value_lanes):
                    values = self.element("values", head, key=key, depth=at).load(used)
                    kept = results.at(at).load(used) * factor.first_lane()
                    results.at(at).store(fma(values, weight.first_lane(), kept))
        share = self.share(total.get().first_lane())
        for at in code.range(0, kernel.value_depth):
            results.at(at).store(
                share.compare("==", 0).select(share, results.at(at).load() * share)
            )

    def _offset(self, name: str, layout: tuple[int, ...], position: list[Index]) -> Index:
        sizes = self._kernel.stored_loops(name)
        return flat([position[x] for x in layout], [self._code.extent(sizes[x]) for x in layout])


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
        self._strides = heads.stride(name, key), heads.stride(name, depth)
        self._by_key, self._copy = layout[-1:] == (depth,), None
        self.key_stride, self.depth_stride = self._strides
        if copied and layout[-1:] in ((key,), (depth,)):
            rows, length = (copied, self._depth) if self._by_key else (self._depth, copied)
            self._length = length + LINE_FLOATS  # So that the rows spread over the sets.
            self._copy = code.scratch(rows * self._length, "f32")
            self.key_stride, self.depth_stride = (
                (self._length, 1) if self._by_key else (1, self._length)
            )

    def move_to(self, head: list[Index], first: Index) -> None:
        self._source = self._heads.element(self._name, head, key=first)

    def copy(self, count: Index) -> None:
        if self._copy:
            rows, length = (count, self._depth) if self._by_key else (self._depth, count)
            stride = self._strides[not self._by_key]
            for row in self._code.range(0, rows):
                for at, lanes in vectors(self._code, length, LINE_FLOATS):
                    value = self._source.at(row * stride + at).load(lanes)
                    self._copy.at(row * self._length + at).store(value)

    def element(self, key: Index = 0, depth: Index = 0) -> Pointer:
        return (self._copy or self._source).at(key * self.key_stride + depth * self.depth_stride)
