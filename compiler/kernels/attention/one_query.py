"""Attention for one query, as a decoder has for each new token. Vectors run along the depth.

It waits for memory. So a few heads of a group share each load, the next block's keys and values are
asked for side by side at an even pace, and a long context is cut into spans, which threads share.

for each head of the keys and span of them in this workgroup's even share:
    for each block of keys, and each few heads of the group, unless the mask hides it from them:
        scores = keys x query, scaled and masked
        weights = exp(scores - running maximum)
        sums = sums * the change in the maximum + weights x values
    if this workgroup had all the head's spans: merge them, divide, and the epilogue
the last workgroup to finish does that for the heads that several shared

The spans depend on the number of keys alone, so the result's bits do not depend on the threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from ....models.kernels.attention import Attention
from ....models.scheme import divisors
from ..code import Code, ceil_div, digits, size_product
from ..functions import exp_nonpositive, fma, larger
from ..fused import across, vectors
from ..registers import Index, Pointer, Register
from ..sharing import last_to_finish
from .heads import LINE_FLOATS, LOWEST, Heads
from .scores import Scores, along_keys, hides_all

# A block's keys and values fit the first cache.
_BLOCK_FLOATS, _FEWEST_BLOCK_KEYS, _MOST_BLOCK_KEYS = 6144, 32, 128
_MOST_SPANS, _FEWEST_SPAN_KEYS = 8, 128
_LARGEST_GROUP = 128
_MOST_HEADS_AT_ONCE = 4
# They keep two multiply-add units busy, and leave registers for their operands.
_SUM_VECTORS = 12
_MOST_PREFETCHED_LINES = 16
# The shares of the time, and so of the prefetches.
_OF_KEYS, _OF_SOFTMAX, _OF_VALUES = 3 / 8, 1 / 4, 3 / 8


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
        self.together = max(divisors(self.group, _MOST_HEADS_AT_ONCE))
        self.width = 1 << (_SUM_VECTORS // self.together).bit_length() - 1
        """How many keys, or vectors of the values, each of those heads takes at once."""
        self.shared = [
            x if n == 1 else 1 for x, n in zip(self.heads.sizes, self.members, strict=True)
        ]
        fitting = _BLOCK_FLOATS // (kernel.depth + kernel.value_depth) // LINE_FLOATS * LINE_FLOATS
        self.block = min(max(fitting, _FEWEST_BLOCK_KEYS), _MOST_BLOCK_KEYS)
        even = code.most(ceil_div(self.heads.keys, _MOST_SPANS), _FEWEST_SPAN_KEYS)
        self.span = ceil_div(even, self.block) * self.block
        self.spans = code.most((self.heads.keys + self.span - 1) // self.span, 1)
        self.units = size_product(self.shared) * self.spans
        self.products = code.scratch(self.together * self.block * lanes, "f32")
        self.scores = code.scratch(self.together * self.block, "f32")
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
            self.asked = [code.variable(code.index(0)) for _ in range(2)]
            for start in code.range(0, self.group, self.together):
                heads = [self._head(number, start + i) for i in range(self.together)]
                own = [self._partial(partials, start + i) for i in range(self.together)]
                with code.when(self._sees_any(heads, first, count, own)):
                    self._multiply_keys(heads, first, count)
                    for i in code.range(0, self.together):
                        head, partial = (
                            self._head(number, start + i),
                            self._partial(partials, start + i),
                        )
                        self._soften(head, i, first, count, partial)
                    self._multiply_values(heads[0], first, count, own)

    def _sees_any(
        self, heads: list[list[Index]], first: Index, count: Index, partials: list[_Partial]
    ) -> Register | None:
        if not self.scoring.has_mask:
            return None
        code = self.code
        sees = code.variable(code.constant(0, "i1"))
        key = code.variable(code.index(0))
        with code.repeated() as again:
            at, hidden = key.get(), code.constant(1, "i1")
            for head, partial in zip(heads, partials, strict=True):
                bias = self.scoring.bias([*head, first + at], self.lanes, count - at)
                hidden &= hides_all(self._within(bias, count - at), partial.maximum.load())
            sees.set(hidden.compare("==", 0))
            key.set(at + self.lanes)
            again.set(hidden & key.get().compare("<", count))
        return sees.get()

    def _multiply_keys(self, heads: list[list[Index]], first: Index, count: Index) -> None:
        """Leaves a vector for each head and key, whose lanes add up to their product."""
        code, lanes = self.code, self.lanes
        queries = [self.heads.element("queries", head) for head in heads]
        whole = count // self.width * self.width
        for start, stop, keys in ((0, whole, self.width), (whole, count, 1)):
            for key in code.range(start, stop, keys):
                self._prefetch(heads[0], first, keys * _OF_KEYS)
                rows = [
                    self.heads.element("keys", heads[0], key=first + key + i) for i in range(keys)
                ]
                zero = code.constant(0, "f32", lanes)
                sums = [[code.variable(zero) for _ in heads] for _ in rows]
                for at, used in vectors(code, self.kernel.depth, lanes):
                    parts = [_filled(x.at(at), used, lanes) for x in queries]
                    for row, variables in zip(rows, sums, strict=True):
                        vector = _filled(row.at(at), used, lanes)
                        for part, total in zip(parts, variables, strict=True):
                            total.set(fma(vector, part, total.get()))
                for i, variables in enumerate(sums):
                    for head, total in enumerate(variables):
                        self.products.at((key + (head * self.block + i)) * lanes).store(total.get())

    def _soften(
        self, head: list[Index], place: Index, first: Index, count: Index, partial: _Partial
    ) -> None:
        """Makes the block's weights, and rescales what was summed before them."""
        code, lanes, before = self.code, self.lanes, partial.maximum.load()
        products, scores = (
            self.products.at(place * self.block * lanes),
            self.scores.at(place * self.block),
        )
        running = code.variable(before.broadcast(lanes))
        whole = count // lanes * lanes
        for start, stop, is_whole in ((0, whole, True), (whole, count, False)):
            for key in code.range(start, stop, lanes):
                self._prefetch(head, first, lanes * _OF_SOFTMAX / 2 / self.together)
                sums = _lane_sums(
                    [products.at((key + i) * lanes).load(lanes) for i in range(lanes)]
                )
                found = self.scoring.of(
                    [*head, first + key], sums, None if is_whole else count - key
                )
                scores.at(key).store(
                    found := found if is_whole else self._within(found, count - key)
                )
                running.set(larger(running.get(), found))
        maximum = across(running.get(), larger)
        with code.when(maximum.compare(">", before)):
            factor = exp_nonpositive((before - maximum).broadcast(lanes))
            for at in code.range(0, self.partial_floats - lanes, lanes):
                partial.totals.at(at).store(partial.totals.at(at).load(lanes) * factor)
        totals = code.variable(partial.totals.load(lanes))
        for key in code.range(0, count, lanes):
            self._prefetch(head, first, lanes * _OF_SOFTMAX / 2 / self.together)
            weights = exp_nonpositive(scores.at(key).load(lanes) - maximum)
            scores.at(key).store(weights)
            totals.set(totals.get() + weights)
        partial.maximum.store(maximum)
        partial.totals.store(totals.get())

    def _multiply_values(
        self, head: list[Index], first: Index, count: Index, partials: list[_Partial]
    ) -> None:
        code, depth, most = self.code, self.kernel.value_depth, self.width * self.lanes
        passes = -(-depth // most)
        for start, used in vectors(code, depth, most):
            code.free_registers()
            sums = [code.variable(x.sums.at(start).load(used)) for x in partials]
            for key in code.range(0, count):
                self._prefetch(head, first, _OF_VALUES / passes)
                values = self.heads.element("values", head, key=first + key, depth=start).load(used)
                for i, total in enumerate(sums):
                    total.set(fma(values, self.scores.at(key + i * self.block).load(), total.get()))
            for partial, total in zip(partials, sums, strict=True):
                partial.sums.at(start).store(total.get())

    def _prefetch(self, head: list[Index], first: Index, keys: float) -> None:
        """Asks for as much of the next block as these heads' work on so many keys pays for."""
        depths = {"keys": self.kernel.depth, "values": self.kernel.value_depth}
        for (name, depth), asked in zip(depths.items(), self.asked, strict=True):
            floats = ceil(keys * depth * self.together / self.group)
            is_dense = self.heads.stride(name, len(head) + 1) == depth
            for line in range(0, floats, LINE_FLOATS)[:_MOST_PREFETCHED_LINES]:
                at = asked.get() + line
                key, at = (0, at) if is_dense else (at // depth, at % depth)
                self.heads.element(name, head, key=first + self.block + key).at(at).prefetch()
            asked.set(asked.get() + floats)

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


def _filled(start: Pointer, count: int, lanes: int) -> Register:
    """A vector of so many elements, and zeros after them."""
    return start.load(lanes) if count == lanes else start.load_first(count, lanes)


def _lane_sums(rows: Sequence[Register]) -> Register:
    """Lane `i` is the sum of the lanes of vector `i`. Each round adds neighbouring runs of lanes.

    Shuffles are cheap within four lanes and of whole fours, so the first two rounds keep to those.
    """
    if len(rows) == 1:
        return rows[0]
    lanes = rows[0].lanes
    within, run = (4, 1) if len(rows) * 2 >= lanes else (lanes, 4)
    evens = [
        side + start + x
        for start in range(0, lanes, within)
        for side in (0, lanes)
        for x in range(within)
        if x // run % 2 == 0
    ]
    odds, pairs = [x + run for x in evens], zip(rows[::2], rows[1::2], strict=True)
    return _lane_sums([a.shuffle(b, evens) + a.shuffle(b, odds) for a, b in pairs])
