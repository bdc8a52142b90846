"""Goes through the boxes in rounds, so it sorts few more than it needs, in memory of a fixed size.

for each image and class, until enough boxes are taken or none is left:
    find the best candidates that no earlier round had, and sort them
    for each vector of those:
        drop the ones that overlap a box taken before
        for each that is still there:
            take it, and drop the later ones that overlap it
"""

from collections.abc import Sequence
from math import nan

from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.suppression import SuppressionKernel
from ..code import Code
from ..costs import L2_BYTES_A_CYCLE, Work
from ..functions import larger, smaller
from ..heaps import (
    LONGEST_LIST,
    Heap,
    entry_of,
    heap_cycles,
    is_less,
    key_in,
    position_in,
    precedes,
    sort_key,
)
from ..registers import Index, Pointer, Register
from ..searching import as_bits, matches, set_bits
from ..sharing import share_of

_SMALLEST_ROUND, _LARGEST_ROUND, _GROWTH = 32, 4096, 4
_CANDIDATES_A_BOX = 2
"""The first round has so many for each box that may be taken."""
_WORST_KEY = 2**31 - 1
_TEST_CYCLES, _OVERLAP_CYCLES = 4, 7
"""For a register of scores, and for one of pairs of boxes."""


def generate(
    code: Code, kernel: SuppressionKernel, scheme: KernelScheme, processor: Processor
) -> None:
    classes, count, most = map(code.extent, (kernel.classes, kernel.boxes, kernel.most))
    lanes = scheme.tile_columns
    candidates = _Candidates(code, count, lanes)
    first_round = code.least(code.most(most * _CANDIDATES_A_BOX, _SMALLEST_ROUND), _LARGEST_ROUND)
    for unit in share_of(code, code.extent(kernel.batch) * classes):
        boxes = code.input("boxes", "f32").at(code.index(unit) // classes * count * 4)
        scores = code.input("scores", "f32").at(unit * count)
        taken = _Taken(code, boxes, code.output("result0", "i64").at(unit * most), most)
        room = code.variable(code.index(first_round))
        # NaN has the best key, so to begin after it passes over all such scores.
        last = code.variable(entry_of(_key(code.constant(nan, "f32")), LONGEST_LIST - 1)[0])
        with code.repeated() as again:
            size = candidates.find(scores, last.get(), room.get())
            for first in code.range(0, size, lanes):
                with code.when(taken.has_room()):
                    taken.take_from(candidates.heap, first, size, lanes)
            again.set(size.compare("==", room.get()) & taken.has_room())
            with code.when(again.get()):
                last.set(candidates.heap.at(size - 1)[0])
                room.set(code.index(code.least(room.get() * _GROWTH, _LARGEST_ROUND)))
        taken.fill_rest()


class _Taken:
    """The result for one image and class."""

    def __init__(self, code: Code, boxes: Pointer, result: Pointer, most: Index) -> None:
        self._code, self._boxes, self._result, self._most = code, boxes, result, most
        self._count = code.variable(code.index(0))

    def has_room(self) -> Register:
        return self._count.get().compare("<", self._most)

    def take_from(self, entries: Heap, first: Index, size: Register, lanes: int) -> None:
        """From one vector of the sorted candidates. Lanes past their end repeat the last."""
        code, count = self._code, self._count
        sides, allowed = code.scratch(4 * lanes, "f32"), code.input("overlap", "f32").load()
        for lane in code.range(0, lanes):
            box = self._box(position_in(entries.at(code.least(first + lane, size - 1))))
            for side, coordinate in enumerate(box):
                sides.at(side * lanes + lane).store(coordinate)
        vector = [sides.at(side * lanes).load(lanes) for side in range(4)]
        unused = 64 - code.least(size - first, lanes)
        left = code.variable(code.index(-1).apply("arith.shrui", unused))

        def drop_overlapping(position: Register) -> None:
            shares = _intersection_over_union(vector, self._box(position))
            left.set(left.get() & as_bits(shares.compare(">", allowed)).apply("arith.xori", -1))

        for earlier in code.range(0, count.get()):
            drop_overlapping(self._result.at(earlier).load())
        for lane in set_bits(code, left):
            with code.when(self.has_room()):
                position = position_in(entries.at(lane + first))
                self._result.at(count.get()).store(position)
                count.set(count.get() + 1)
                drop_overlapping(position)

    def fill_rest(self) -> None:
        for place in self._code.range(self._count.get(), self._most):
            self._result.at(place).store(self._code.index(-1))

    def _box(self, position: Register) -> list[Register]:
        return [self._boxes.at(position * 4 + side).load() for side in range(4)]


class _Candidates:
    """The boxes of one round."""

    def __init__(self, code: Code, boxes: Index, lanes: int) -> None:
        self._code, self._boxes, self._lanes = code, boxes, lanes
        self.heap = Heap(code, [code.scratch(_LARGEST_ROUND, "i64")])

    def find(self, scores: Pointer, last: Register, room: Register) -> Register:
        """Sorts the best entries after `last` into the heap's memory, and tells their number."""
        code, heap, floor = self._code, self.heap, self._code.input("floor", "f32").load()
        worst = code.constant(_WORST_KEY, "i32")
        limit = code.variable(floor.compare("unordered", floor).select(worst, _key(floor)))
        size = code.variable(code.index(0))

        def may_enter(at: Index, lanes: int) -> Register:
            key = _key(scores.at(at).load(lanes))
            is_new = is_less(key, key_in([last], "f32")).apply("arith.xori", 1)
            return is_less(key, limit.get()) & is_new

        for at in matches(code, 0, self._boxes, self._lanes, may_enter):
            key = _key(scores.at(at).load())
            entry = entry_of(key, at)
            with code.when(is_less(key, limit.get()) & precedes([last], entry)):
                for has_room in code.either(size.get().compare("<", room)):
                    if has_room:
                        heap.add(entry, size.get())
                        size.set(size.get() + 1)
                    else:
                        heap.replace_worst(entry, room)
                is_full = size.get().compare("==", room)
                limit.set(is_full.select(key_in(heap.at(0), "f32"), limit.get()))
        heap.sort(size.get())
        return size.get()


def _key(score: Register) -> Register:
    return sort_key(score, largest=True)


def _intersection_over_union(a: Sequence[Register], b: Sequence[Register]) -> Register:
    """NaN if a coordinate is, through its box's area."""
    height, width = (larger(smaller(a[i + 2], b[i + 2]) - larger(a[i], b[i]), 0) for i in (0, 1))
    area, other_area = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    shared = height * width
    return shared / (area + other_area - shared)


def work(kernel: SuppressionKernel, scheme: KernelScheme, processor: Processor) -> Work:
    """It follows from the data. This assumes one round that fills the result."""
    lists, boxes, _ = kernel.sizes
    taken = min(typical(kernel.most), boxes, _LARGEST_ROUND // _CANDIDATES_A_BOX)
    candidates = taken * _CANDIDATES_A_BOX
    vectors = (boxes * _TEST_CYCLES + candidates * taken / 2 * _OVERLAP_CYCLES) / processor.lanes
    return Work(
        arithmetic=lists * (vectors + heap_cycles(candidates, boxes)),
        fused=0,
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=lists,
    )
