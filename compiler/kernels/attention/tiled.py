"""Attention in one pass, with a running maximum, so that the scores never reach memory.

Vectors run along the queries, so the softmax needs no sums across lanes.

for each head and block of queries in this workgroup's share:
    transpose the queries
    for each block of keys:
        if the block of queries has several tiles: copy the keys and the values
        for each tile of queries, less the keys at the block's ends that its mask hides:
            scores = keys x queries, scaled and masked
            weights = exp(scores - running maximum)
            sums = sums * the change in the maximum + values^T x weights
    transpose the sums, divide, and the epilogue
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ....models.kernels.attention import Attention
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme, KernelTileSizes
from ..code import Code, ceil_div, digits
from ..functions import exp_nonpositive, larger, transposed
from ..fused import vectors
from ..lane_tiles import tile_for
from ..multipliers import FloatMultiplier
from ..register_tile import each_height
from ..registers import Index, Pointer, Register
from ..sharing import share_of
from ..tiling import block_rows
from . import one_query
from .heads import LOWEST, Heads, KeyBlock
from .scores import hides_all

# As many sums as keep two multiply-add units busy.
_NARROW_TILE_ROWS = 8
_KEYS_AHEAD = 16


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
        is_wide = scheme.tile_columns > lanes
        for few in code.either(queries.compare("<=", lanes) if is_wide else None):
            _Attention(code, kernel, _narrow(scheme, lanes) if few else scheme, processor).write()


def _narrow(scheme: KernelScheme, lanes: int) -> KernelScheme:
    block = -(-scheme.block_rows // _NARROW_TILE_ROWS) * _NARROW_TILE_ROWS
    tiles = KernelTileSizes(cache=(block, 0, 0), vector=(_NARROW_TILE_ROWS, lanes, 2))
    return scheme.model_copy(update={"tile_sizes": tiles})


@dataclass(frozen=True)
class _Tile:
    """One register tile's queries, and what they carry from one block of keys to the next."""

    head: list[Index]
    query: Index
    turned_queries: Pointer
    sums: Pointer
    maximum: Pointer
    total: Pointer


class _Attention:
    def __init__(self, code: Code, kernel: Attention, scheme: KernelScheme, processor: Processor):
        self.code, self.kernel, self.scheme, self.processor = code, kernel, scheme, processor
        self.columns = columns = scheme.tile_columns
        self.lanes, self.heads = processor.lanes_for(columns), Heads(code, kernel, processor.lanes)
        self.block_keys = block_rows(kernel.sizes[0], scheme)
        self.block_queries = scheme.block_columns or columns
        copied = self.block_queries > columns
        self.keys, self.values = (
            KeyBlock(code, kernel, self.heads, name, self.block_keys * copied)
            for name in ("keys", "values")
        )
        self.depth, self.value_depth = (
            -(-x // self.lanes) * self.lanes for x in (kernel.depth, kernel.value_depth)
        )
        self.turned_queries, self.sums, self.maximums, self.totals = (
            code.scratch(rows * self.block_queries, "f32")
            for rows in (self.depth, self.value_depth, 1, 1)
        )
        self.scores = code.scratch(self.block_keys * columns, "f32")
        self.factors = code.scratch(columns, "f32")
        self.results = code.scratch(self.value_depth * self.lanes, "f32")

    def write(self) -> None:
        code, heads = self.code, self.heads
        blocks = ceil_div(heads.queries, self.block_queries)
        for unit in share_of(code, code.extent(*self.kernel.heads) * blocks):
            *head, block = digits(unit, [*heads.sizes, blocks])
            for tile in self._tiles(head, block):
                self._start(tile)
            for first in code.range(0, heads.keys, self.block_keys):
                count = code.least(self.block_keys, heads.keys - first)
                self._take_keys(head, block, first, count)
            for tile in self._tiles(head, block):
                self._finish(tile)

    def _take_keys(self, head: list[Index], block: Index, first: Index, count: Index) -> None:
        """The first tile that sees any of them makes the copies."""
        code, uncopied = self.code, self.code.variable(self.code.constant(1, "i1"))
        self.keys.move_to(head, first)
        self.values.move_to(head, first)
        for tile in self._tiles(head, block):
            start, visible = self._visible(tile, first, count)
            with code.when(code.index(visible).compare(">", 0)):
                with code.when(uncopied.get()):
                    self.keys.copy(count)
                    self.values.copy(count)
                    uncopied.set(code.constant(0, "i1"))
                self._multiply_keys(tile, first, start, visible)
                self._soften(tile, first + start, visible)
                self._multiply_values(tile, start, visible)

    def _visible(self, tile: _Tile, first: Index, count: Index) -> tuple[Index, Index]:
        """The first of a block's keys that the tile sees, and how many lie from it to the last."""
        code, scores = self.code, self.heads.scores
        if not scores.has_mask:
            return 0, count

        def bias(key: Index) -> Register:
            return scores.bias(
                [*tile.head, first + key, tile.query], self.columns, self._valid(tile)
            )

        highest = larger(tile.maximum.load(self.columns), bias(0))
        start, end = code.variable(code.index(0)), code.variable(code.index(count))
        with code.repeated() as again:
            scores.prefetch(
                [*tile.head, first + start.get() + _KEYS_AHEAD, tile.query], self.columns
            )
            for hidden in code.either(hides_all(bias(start.get()), highest)):
                start.set(start.get() + int(hidden))
                again.set(start.get().compare("<", count if hidden else 0))
        with code.when(start.get().compare("<", count)), code.repeated() as again:
            end.set(end.get() - 1)
            again.set(hides_all(bias(end.get()), highest))
        return start.get(), code.least(end.get() + 1, count) - start.get()

    def _valid(self, tile: _Tile) -> Index | None:
        queries = self.heads.queries
        even = isinstance(queries, int) and queries % self.columns == 0
        return None if even else queries - tile.query

    def _tiles(self, head: list[Index], block: Index) -> Iterator[_Tile]:
        first, count = block * self.block_queries, self.block_queries
        if count > self.columns:
            count = self.code.least(count, self.heads.queries - first)
        for at in self.code.range(0, count, self.columns):
            turned, sums = (
                self.turned_queries.at(at * self.depth),
                self.sums.at(at * self.value_depth),
            )
            yield _Tile(head, first + at, turned, sums, self.maximums.at(at), self.totals.at(at))

    def _start(self, tile: _Tile) -> None:
        """Lanes past the last query repeat it."""
        code, columns, lanes, last = self.code, self.columns, self.lanes, self.heads.queries - 1
        for column in code.range(0, columns, lanes):
            numbers = [code.least(tile.query + column + i, last) for i in range(lanes)]
            rows = [self.heads.element("queries", tile.head, query=number) for number in numbers]
            for depth, used in vectors(code, self.kernel.depth, lanes):
                picks = [min(lane, used - 1) for lane in range(lanes)]
                square = [(x := row.at(depth).load(used)).shuffle(x, picks) for row in rows]
                for i, vector in enumerate(transposed(square)):
                    tile.turned_queries.at((depth + i) * columns + column).store(vector)
        zeros = code.constant(0, "f32", columns)
        for row in code.range(0, self.value_depth):
            tile.sums.at(row * columns).store(zeros)
        tile.total.store(zeros)
        tile.maximum.store(zeros.like(LOWEST))

    def _multiply_keys(self, tile: _Tile, first: Index, start: Index, count: Index) -> None:
        code, scheme = self.code, self.scheme
        all_keys = count if self.heads.scores.has_mask else self.heads.keys
        for row in code.range(0, count, scheme.tile_rows):
            for height in each_height(code, count - row, all_keys, scheme.tile_rows):
                numbers = [row + i for i in range(height)]
                if not isinstance(all_keys, int):
                    numbers = [code.least(number, count - 1) for number in numbers]
                for number in numbers:
                    position = [*tile.head, first + start + number, tile.query]
                    self.heads.scores.prefetch(position, self.columns)
                products = tile_for(code, self.processor, FloatMultiplier(), height, self.columns)
                products.multiply(
                    [self.keys.element(key=start + number) for number in numbers],
                    tile.turned_queries,
                    self.kernel.depth,
                    stride=self.keys.depth_stride,
                    unrolled=scheme.unrolled,
                )
                products.store(self.scores.at(row * self.columns))

    def _soften(self, tile: _Tile, first: Index, count: Index) -> None:
        """Turns the block's scores into weights."""
        code, columns, valid = self.code, self.columns, self._valid(tile)
        before = tile.maximum.load(columns)
        running = code.variable(before)
        for key in code.range(0, count):
            scores, position = self.scores.at(key * columns), [*tile.head, first + key, tile.query]
            score = self.heads.scores.of(position, scores.load(columns), valid)
            scores.store(score)
            running.set(larger(running.get(), score))
        maximum = running.get()
        factors = exp_nonpositive(before - maximum)
        total = code.variable(tile.total.load(columns) * factors)
        for key in code.range(0, count):
            scores = self.scores.at(key * columns)
            weights = exp_nonpositive(scores.load(columns) - maximum)
            scores.store(weights)
            total.set(total.get() + weights)
        tile.maximum.store(maximum)
        self.factors.store(factors)
        tile.total.store(total.get())

    def _multiply_values(self, tile: _Tile, start: Index, count: Index) -> None:
        code, scheme, depth = self.code, self.scheme, self.kernel.value_depth
        for row in code.range(0, depth, scheme.tile_rows):
            for height in each_height(code, depth - row, depth, scheme.tile_rows):
                sums = tile_for(code, self.processor, FloatMultiplier(), height, self.columns)
                sums.load(tile.sums.at(row * self.columns), self.factors)
                are_neighbours = self.values.depth_stride == 1
                (sums.multiply_neighbours if are_neighbours else sums.multiply)(
                    [self.values.element(start, row + i) for i in range(height)],
                    self.scores,
                    count,
                    stride=self.values.key_stride,
                    unrolled=scheme.unrolled,
                )
                sums.store(tile.sums.at(row * self.columns))

    def _finish(self, tile: _Tile) -> None:
        code, columns, lanes = self.code, self.columns, self.lanes
        left = self.heads.queries - tile.query
        for column in code.range(0, code.least(columns, left), lanes):
            share = self.heads.share(tile.total.at(column).load(lanes))
            for depth in code.range(0, self.value_depth, lanes):
                rows = [tile.sums.at((depth + i) * columns + column) for i in range(lanes)]
                for i, vector in enumerate(transposed([row.load(lanes) * share for row in rows])):
                    self.results.at(i * self.value_depth + depth).store(vector)
            for i in code.range(0, code.least(lanes, left - column)):
                results = self.results.at(i * self.value_depth)
                self.heads.store(tile.head, tile.query + column + i, results)
