"""Attention in one pass, with a running maximum, so that the scores never reach memory.

Vectors run along the queries. The softmax then needs no sums across lanes, and both products
read the keys and the values where they lie.

for each head and block of queries in this workgroup's share:
    transpose the queries
    for each block of keys:
        scores = keys x queries, scaled and masked
        weights = exp(scores - running maximum)
        sums = sums * the change in the maximum + values^T x weights
    transpose the sums, divide, and the epilogue
"""

from ...models.kernels.blocks import block_rows
from ...models.kernels.families import Attention
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, KernelTileSizes
from . import one_query
from .code import Code, Index, ceil_div, digits
from .functions import exp_nonpositive, larger, transposed
from .fused import vectors
from .heads import LOWEST, Heads
from .multipliers import FloatMultiplier
from .register_tile import RegisterTile, each_height

# As many sums as keep two multiply-add units busy.
_NARROW_TILE_ROWS = 8


def generate(code: Code, kernel: Attention, scheme: KernelScheme, processor: Processor) -> None:
    """Queries that vary may be few, or one. Those cases get code of their own."""
    queries, lanes = code.extent(kernel.queries), processor.lanes
    if isinstance(queries, int):
        if queries == 1 and one_query.suits(kernel):
            one_query.OneQuery(code, kernel, lanes).write()
        else:
            _Attention(code, kernel, scheme, processor).write()
        return
    for one in code.either(queries.compare("==", 1) if one_query.suits(kernel) else None):
        if one:
            one_query.OneQuery(code, kernel, lanes).write()
            continue
        for few in code.either(
            queries.compare("<=", lanes) if scheme.tile_columns > lanes else None
        ):
            _Attention(code, kernel, _narrow(scheme, lanes) if few else scheme, processor).write()


def _narrow(scheme: KernelScheme, lanes: int) -> KernelScheme:
    block = -(-scheme.block_rows // _NARROW_TILE_ROWS) * _NARROW_TILE_ROWS
    tiles = KernelTileSizes(cache=(block, 0, 0), vector=(_NARROW_TILE_ROWS, lanes, 2))
    return scheme.model_copy(update={"tile_sizes": tiles})


class _Attention:
    def __init__(self, code: Code, kernel: Attention, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme = code, kernel, scheme
        self.columns = columns = scheme.tile_columns
        self.lanes = processor.lanes_for(columns)
        self.heads = Heads(code, kernel)
        self.queries, self.keys = self.heads.queries, self.heads.keys
        self.block = block_rows(kernel.sizes[0], scheme)
        depth, self.value_depth = (
            -(-x // self.lanes) * self.lanes for x in (kernel.depth, kernel.value_depth)
        )
        self.turned_queries = code.scratch(depth * columns, "f32")
        self.scores = code.scratch(self.block * columns, "f32")
        self.sums = code.scratch(self.value_depth * columns, "f32")
        self.results = code.scratch(self.value_depth * self.lanes, "f32")
        self.maximum, self.total, self.factors = (code.scratch(columns, "f32") for _ in range(3))

    def write(self) -> None:
        code, columns = self.code, self.columns
        blocks = ceil_div(self.queries, columns)
        for unit in code.share(code.extent(*self.kernel.heads) * blocks):
            *head, block = digits(unit, [*self.heads.sizes, blocks])
            query = block * columns
            self._start(head, query)
            for first in code.range(0, self.keys, self.block):
                count = code.least(self.block, self.keys - first)
                self._multiply_keys(head, first, count)
                self._soften(head, query, first, count)
                self._multiply_values(head, first, count)
            self._finish(head, query)

    def _start(self, head: list[Index], query: Index) -> None:
        """Lanes past the last query repeat it."""
        code, columns, lanes = self.code, self.columns, self.lanes
        for column in code.range(0, columns, lanes):
            numbers = [code.least(query + column + i, self.queries - 1) for i in range(lanes)]
            rows = [self.heads.element("queries", head, query=number) for number in numbers]
            for depth, used in vectors(code, self.kernel.depth, lanes):
                picks = [min(lane, used - 1) for lane in range(lanes)]
                square = [(x := row.at(depth).load(used)).shuffle(x, picks) for row in rows]
                for i, vector in enumerate(transposed(square)):
                    self.turned_queries.at((depth + i) * columns + column).store(vector)
        zeros = code.constant(0, "f32", columns)
        for row in code.range(0, self.value_depth):
            self.sums.at(row * columns).store(zeros)
        self.total.store(zeros)
        self.maximum.store(zeros.like(LOWEST))

    def _multiply_keys(self, head: list[Index], first: Index, count: Index) -> None:
        code, scheme = self.code, self.scheme
        stride = self.heads.stride(self.kernel.key_layout, len(self.kernel.heads) + 2)
        for row in code.range(0, count, scheme.tile_rows):
            for height in each_height(code, count - row, self.keys, scheme.tile_rows):
                numbers = [first + row + i for i in range(height)]
                if not isinstance(self.keys, int):
                    numbers = [code.least(number, self.keys - 1) for number in numbers]
                keys = [self.heads.element("keys", head, key=number) for number in numbers]
                tile = RegisterTile(code, FloatMultiplier(), height, self.columns, self.lanes)
                queries, depth = self.turned_queries, self.kernel.depth
                tile.multiply(keys, queries, depth, stride=stride, unrolled=scheme.unrolled)
                tile.store(self.scores.at(row * self.columns))

    def _soften(self, head: list[Index], query: Index, first: Index, count: Index) -> None:
        """Turns the block's scores into weights."""
        code, columns = self.code, self.columns
        even = isinstance(self.queries, int) and self.queries % columns == 0
        valid = None if even else self.queries - query
        before = self.maximum.load(columns)
        running = code.variable(before)
        for key in code.range(0, count):
            scores = self.scores.at(key * columns)
            score = self.heads.scores([*head, first + key, query], scores.load(columns), valid)
            scores.store(score)
            running.set(larger(running.get(), score))
        maximum = running.get()
        factors = exp_nonpositive(before - maximum)
        total = code.variable(self.total.load(columns) * factors)
        for key in code.range(0, count):
            scores = self.scores.at(key * columns)
            weights = exp_nonpositive(scores.load(columns) - maximum)
            scores.store(weights)
            total.set(total.get() + weights)
        self.maximum.store(maximum)
        self.factors.store(factors)
        self.total.store(total.get())

    def _multiply_values(self, head: list[Index], first: Index, count: Index) -> None:
        code, scheme, kernel = self.code, self.scheme, self.kernel
        stride = self.heads.stride(kernel.value_layout, len(self.kernel.heads) + 1)
        for row in code.range(0, kernel.value_depth, scheme.tile_rows):
            left = kernel.value_depth - row
            for height in each_height(code, left, kernel.value_depth, scheme.tile_rows):
                values = [
                    self.heads.element("values", head, key=first, depth=row + i)
                    for i in range(height)
                ]
                tile = RegisterTile(code, FloatMultiplier(), height, self.columns, self.lanes)
                tile.load(self.sums.at(row * self.columns), self.factors)
                tile.multiply(values, self.scores, count, stride=stride, unrolled=scheme.unrolled)
                tile.store(self.sums.at(row * self.columns))

    def _finish(self, head: list[Index], query: Index) -> None:
        code, columns, lanes = self.code, self.columns, self.lanes
        for column in code.range(0, code.least(columns, self.queries - query), lanes):
            share = self.heads.share(self.total.at(column).load(lanes))
            for depth in code.range(0, self.value_depth, lanes):
                rows = [self.sums.at((depth + i) * columns + column) for i in range(lanes)]
                for i, vector in enumerate(transposed([row.load(lanes) * share for row in rows])):
                    self.results.at(i * self.value_depth + depth).store(vector)
            for i in code.range(0, code.least(lanes, self.queries - query - column)):
                for depth, used in vectors(code, self.kernel.value_depth, 4 * lanes):
                    sums = self.results.at(i * self.value_depth + depth).load(used)
                    self.heads.store(head, query + column + i, depth, sums)
