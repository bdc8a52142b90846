"""Attention for one query, as a decoder has for each new token. Vectors run along the depth.

It waits for memory. So the heads of a group take each block of keys in turn while that is in the
first cache, and a long context is cut into spans, which threads share.

for each head of the keys and span of them in this workgroup's even share:
    for each block of keys, and each head of the group from which the mask does not hide it:
        scores = keys x query, scaled and masked
        weights = exp(scores - running maximum)
        sums = sums * the change in the maximum + weights x values
    if this workgroup had all the head's spans: merge them, divide, and the epilogue
the last workgroup to finish does that for the heads that several shared

The spans depend on the number of keys alone, so the result's bits do not depend on the threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, prod

from ....models.kernels.attention import Attention
from ..code import Code, Index, Pointer, Register, ceil_div, digits, size_product
from ..functions import exp_nonpositive, fma, larger
from ..fused import across, vectors
from ..sharing import last_to_finish
from .heads import LINE_FLOATS, LOWEST, Heads
from .scores import Scores, along_keys, hides_all

# A block's keys and values fit the first cache.
_BLOCK_FLOATS, _FEWEST_BLOCK_KEYS, _MOST_BLOCK_KEYS = 6144, 32, 128
_MOST_SPANS, _FEWEST_SPAN_KEYS = 8, 128
_LARGEST_GROUP = 128
# As many sums as keep two multiply-add units busy.
_SUM_VECTORS = 8
_MOST_UNROLLED_VECTORS = 32


def suits(kernel: Attention) -> bool:
    """Whether the keys and the values have their depth innermost, and the mask its keys."""
    depth = len(kernel.heads) + 2
    by_key = kernel.key_layout[-1:] + kernel.value_layout[-1:] == (depth, depth + 1)
    return by_key and along_keys(kernel.scores) is not None


@dataclass(frozen=True)
class _Partial:
    """What one head of the queries has of one span."""

    maximum: Pointer
    totals: Pointer
    """A vector, whose lanes add up to the total of the weights."""
    sums: Pointer


class OneQuery:
    def __init__(self, code: Code, kernel: Attention, lanes: int) -> None:
        self.code, self.kernel, self.lanes = code, kernel, lanes
        self.heads, program = Heads(code, kernel, lanes), along_keys(kernel.scores)
        assert program
        self.scoring = Scores(code, program, len(kernel.heads))
        self.members = _group_sizes(kernel)
        self.group = prod(self.members)
        self.shared = [
            x if n == 1 else 1 for x, n in zip(self.heads.sizes, self.members, strict=True)
        ]
        fitting = _BLOCK_FLOATS // (kernel.depth + kernel.value_depth) // LINE_FLOATS * LINE_FLOATS
        self.block = min(max(fitting, _FEWEST_BLOCK_KEYS), _MOST_BLOCK_KEYS)
        even = code.most(ceil_div(self.heads.keys, _MOST_SPANS), _FEWEST_SPAN_KEYS)
        self.span = ceil_div(even, self.block) * self.block
        self.spans = code.most((self.heads.keys + self.span - 1) // self.span, 1)
        self.units = size_product(self.shared) * self.spans
        self.products = code.scratch(self.block * lanes, "f32")
        self.scores = code.scratch(self.block, "f32")
        self.results = code.scratch(kernel.value_depth, "f32")
        self.partial_floats = (2 + -(-kernel.value_depth // lanes)) * lanes
        self.partials = code.scratch(2 * _MOST_SPANS * self.group * self.partial_floats, "f32")
        """[this workgroup's first head of the keys or a later one, span, head of the group]"""

    def write(self) -> None:
        code, spans = self.code, self.spans
        first = self._first_unit(code.workgroup)
        for unit in code.range(first, self._first_unit(code.workgroup + 1)):
            number, span = unit // spans, unit % spans
            self._take_span(number, span)
            is_last = code.index(span + 1).compare("==", spans)
            with code.when(is_last & code.index(number * spans).compare(">=", first)):
                self._finish(number)
        if code.workgroups == 1 or spans == 1:
            return
        with code.when(code.index(spans).compare(">", 1)), last_to_finish(code):
            for workgroup in code.range(1, code.running_workgroups):
                before, border = (self._first_unit(workgroup - x) for x in (1, 0))
                start = code.index(border // spans * spans)
                with code.when(start.compare(">=", before) & start.compare("<", border)):
                    self._finish(border // spans)

    def _first_unit(self, workgroup: Index) -> Index:
        return workgroup * self.units // self.code.running_workgroups

    def _partials(self, number: Index, span: Index) -> Pointer:
        """The group's, in the scratch of the workgroup whose share holds that span."""
        code, unit = self.code, number * self.spans + span
        owner = ((unit + 1) * code.running_workgroups - 1) // code.most(self.units, 1)
        later = code.least(number - self._first_unit(owner) // self.spans, 1)
        place = (later * _MOST_SPANS + span) * (self.group * self.partial_floats)
        return code.scratch_of(owner, self.partials).at(place)

    def _partial(self, partials: Pointer, member: Index) -> _Partial:
        start = partials.at(member * self.partial_floats)
        return _Partial(start, start.at(self.lanes), start.at(2 * self.lanes))

    def _head(self, number: Index, member: Index) -> list[Index]:
        places = zip(digits(number, self.shared), digits(member, self.members), strict=True)
        return [a + b for a, b in places]

    def _take_span(self, number: Index, span: Index) -> None:
        code, partials = self.code, self._partials(number, span)
        for at in code.range(0, self.group * self.partial_floats, self.lanes):
            partials.at(at).store(code.constant(0, "f32", self.lanes))
        for member in code.range(0, self.group):
            self._partial(partials, member).maximum.store(code.constant(LOWEST, "f32"))
        end = code.least((span + 1) * self.span, self.heads.keys)
        for first in code.range(span * self.span, end, self.block):
            count = code.least(self.block, end - first)
            for member in code.range(0, self.group):
                head, partial = self._head(number, member), self._partial(partials, member)
                with code.when(self._sees_any(head, first, count, partial)):
                    self._multiply_keys(head, member, first, count)
                    factor = self._soften(head, first, count, partial)
                    self._multiply_values(head, member, first, count, partial.sums, factor)

    def _sees_any(
        self, head: list[Index], first: Index, count: Index, partial: _Partial
    ) -> Register | None:
        if not self.scoring.has_mask:
            return None
        code = self.code
        sees = code.variable(code.constant(0, "i1"))
        key = code.variable(code.index(0))
        with code.repeated() as again:
            at = key.get()
            bias = self.scoring.bias([*head, first + at], self.lanes, count - at)
            hidden = hides_all(self._within(bias, count - at), partial.maximum.load())
            sees.set(hidden.compare("==", 0))
            key.set(at + self.lanes)
            again.set(hidden & key.get().compare("<", count))
        return sees.get()

    def _multiply_keys(self, head: list[Index], member: Index, first: Index, count: Index) -> None:
        """Leaves a vector for each key, whose lanes add up to its product with the query."""
        code, lanes, depth = self.code, self.lanes, self.kernel.depth
        query, most = self.heads.element("queries", head), _MOST_UNROLLED_VECTORS * lanes
        for start, length in vectors(code, depth, most):
            parts = _vectors_at(query.at(start), length, lanes)
            for key in code.range(0, count):
                row = self._row("keys", head, member, first + key, depth).at(start)
                (a, b), *others = zip(parts, _vectors_at(row, length, lanes), strict=True)
                total, place = (
                    reduce(lambda x, y: fma(*y, x), others, a * b),
                    self.products.at(key * lanes),
                )
                if start != 0:
                    total = (
                        code.index(start).compare("==", 0).select(total, total + place.load(lanes))
                    )
                place.store(total)

    def _soften(self, head: list[Index], first: Index, count: Index, partial: _Partial) -> Register:
        """Makes the block's weights, and returns the factor for what was summed before them."""
        code, lanes, before = self.code, self.lanes, partial.maximum.load()
        running = code.variable(before.broadcast(lanes))
        for key in code.range(0, count, lanes):
            products = _lane_sums(_vectors_at(self.products.at(key * lanes), lanes * lanes, lanes))
            scores = self.scoring.of([*head, first + key], products, count - key)
            self.scores.at(key).store(scores := self._within(scores, count - key))
            running.set(larger(running.get(), scores))
        maximum = across(running.get(), larger)
        factor = exp_nonpositive((before - maximum).broadcast(lanes))
        totals = code.variable(partial.totals.load(lanes) * factor)
        for key in code.range(0, count, lanes):
            weights = exp_nonpositive(self.scores.at(key).load(lanes) - maximum)
            self.scores.at(key).store(weights)
            totals.set(totals.get() + weights)
        partial.maximum.store(maximum)
        partial.totals.store(totals.get())
        return factor.first_lane()

    def _multiply_values(
        self,
        head: list[Index],
        member: Index,
        first: Index,
        count: Index,
        stored: Pointer,
        factor: Register,
    ) -> None:
        code, depth = self.code, self.kernel.value_depth
        for start, used in vectors(code, depth, _SUM_VECTORS * self.lanes):
            sums = code.variable(stored.at(start).load(used) * factor)
            for key in code.range(0, count):
                values = self._row("values", head, member, first + key, used, start).load(used)
                sums.set(fma(values, self.scores.at(key).load(), sums.get()))
            stored.at(start).store(sums.get())

    def _row(
        self, name: str, head: list[Index], member: Index, key: Index, length: int, start: Index = 0
    ) -> Pointer:
        """Each head of the group also asks for its part of this row of the next block."""
        part = -(-min(length, _MOST_UNROLLED_VECTORS * self.lanes) // self.group)
        ahead = self.heads.element(name, head, key=key + self.block, depth=start)
        ahead.at(member * part).prefetch(part)
        return self.heads.element(name, head, key=key, depth=start)

    def _within(self, scores: Register, valid: Index) -> Register:
        """Minus infinity past the last key."""
        code, lanes = self.code, self.lanes
        numbers = code.define_pure(
            f"arith.constant dense<{list(range(lanes))}> : vector<{lanes}xi32>"
        )
        count = code.index(valid).apply("arith.trunci", to="i32")
        return Register(code, numbers, "i32", lanes).compare("<", count).select(scores, -inf)

    def _finish(self, number: Index) -> None:
        """Merges the spans in their order."""
        code, lanes, depth = self.code, self.lanes, self.kernel.value_depth
        for member in code.range(0, self.group):
            maximum = code.variable(code.constant(LOWEST, "f32"))
            totals = code.variable(code.constant(0, "f32", lanes))
            for at, used in vectors(code, depth, lanes):
                self.results.at(at).store(code.constant(0, "f32", used))
            for span in code.range(0, self.spans):
                partial = self._partial(self._partials(number, span), member)
                both = [maximum.get(), partial.maximum.load()]
                maximum.set(larger(*both))
                old, new = (
                    exp_nonpositive((x - maximum.get()).broadcast(1)).first_lane() for x in both
                )
                totals.set(fma(totals.get(), old, partial.totals.load(lanes) * new))
                for at, used in vectors(code, depth, lanes):
                    place = self.results.at(at)
                    place.store(fma(place.load(used), old, partial.sums.at(at).load(used) * new))
            share = self.heads.share(across(totals.get(), Register.__add__))
            for at, used in vectors(code, depth, lanes):
                self.results.at(at).store(self.results.at(at).load(used) * share)
            self.heads.store(self._head(number, member), 0, self.results)


def _group_sizes(kernel: Attention) -> list[int]:
    """For each loop of the heads, its size if they all have the same keys and values, or else 1."""
    own = {*kernel.key_layout, *kernel.value_layout}
    sizes = [x if isinstance(x, int) and i not in own else 1 for i, x in enumerate(kernel.heads)]
    return sizes if prod(sizes) <= _LARGEST_GROUP else [1] * len(sizes)


def _vectors_at(start: Pointer, length: int, lanes: int) -> list[Register]:
    """The last one is filled with zeros."""
    return [
        start.at(at).load(lanes)
        if at + lanes <= length
        else start.at(at).load_first(length - at, lanes)
        for at in range(0, length, lanes)
    ]


def _lane_sums(rows: Sequence[Register]) -> Register:
    """Lane `i` is the sum of the lanes of vector `i`. Each round adds neighbouring lanes."""
    if len(rows) == 1:
        return rows[0]
    evens, odds = (range(x, 2 * rows[0].lanes, 2) for x in (0, 1))
    pairs = zip(rows[::2], rows[1::2], strict=True)
    return _lane_sums([a.shuffle(b, evens) + a.shuffle(b, odds) for a, b in pairs])
