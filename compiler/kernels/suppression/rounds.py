"""Goes through the boxes in rounds, so it sorts few more than it needs, in memory of a fixed size.

for each image and class, until enough boxes are taken or none is left:
    find the best candidates that no earlier round had, and sort them
    drop those that overlap a box taken in an earlier round
    for each that is still there:
        take it, and drop the later ones that overlap it
"""

from collections.abc import Sequence
from math import nan

from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.suppression import SuppressionKernel
from ..code import Code, Index, Pointer, Register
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
from ..searching import matches
from ..sharing import share_of

_FIRST_ROUND, _GROWTH, _LARGEST_ROUND = 128, 4, 2048
_LIST_STRIDE = _LARGEST_ROUND + 32
"""Lists a power of two apart would compete for the same lines of the cache."""
_WORST_KEY = 2**31 - 1
_TEST_CYCLES, _OVERLAP_CYCLES = 4, 7
"""For a register of scores, and for one of pairs of boxes."""


def generate(
    code: Code, kernel: SuppressionKernel, scheme: KernelScheme, processor: Processor
) -> None:
    classes, count, most = map(code.extent, (kernel.classes, kernel.boxes, kernel.most))
    candidates = _Candidates(code, count, scheme.tile_columns, processor.lanes)
    for unit in share_of(code, code.extent(kernel.batch) * classes):
        boxes = code.input("boxes", "f32").at(code.index(unit) // classes * count * 4)
        scores = code.input("scores", "f32").at(unit * count)
        result, taken = code.output("result0", "i64").at(unit * most), code.variable(code.index(0))
        room = code.variable(code.index(_FIRST_ROUND))
        # NaN has the best key, so to begin after it passes over all such scores.
        last = code.variable(entry_of(_key(code.constant(nan, "f32")), LONGEST_LIST - 1)[0])
        with code.repeated() as again:
            size = candidates.find(scores, last.get(), room.get())
            candidates.fetch(boxes, size)
            for earlier in code.range(0, taken.get()):
                candidates.drop_overlapping(boxes.at(result.at(earlier).load() * 4), 0, size)
            for place in code.range(0, size):
                with code.when(candidates.is_left(place) & taken.get().compare("<", most)):
                    position = position_in(candidates.heap.at(place))
                    result.at(taken.get()).store(position)
                    taken.set(taken.get() + 1)
                    candidates.drop_overlapping(boxes.at(position * 4), place + 1, size)
            again.set(size.compare("==", room.get()) & taken.get().compare("<", most))
            with code.when(again.get()):
                last.set(candidates.heap.at(size - 1)[0])
                room.set(code.index(code.least(room.get() * _GROWTH, _LARGEST_ROUND)))
        for place in code.range(taken.get(), most):
            result.at(place).store(code.index(-1))


class _Candidates:
    """The boxes of one round, the best first, with a list for each coordinate."""

    def __init__(self, code: Code, boxes: Index, score_lanes: int, lanes: int) -> None:
        self._code, self._boxes, self._score_lanes, self._lanes = code, boxes, score_lanes, lanes
        self.heap = Heap(code, [code.scratch(_LIST_STRIDE, "i64")])
        self._corners = [code.scratch(_LIST_STRIDE, "f32") for _ in range(4)]
        self._dropped = code.scratch(_LIST_STRIDE, "i32")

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

        for at in matches(code, 0, self._boxes, self._score_lanes, may_enter):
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

    def fetch(self, boxes: Pointer, size: Register) -> None:
        """Empty boxes follow them, for the last vector to read."""
        code = self._code
        for place in code.range(0, size):
            box = boxes.at(position_in(self.heap.at(place)) * 4)
            for side, corners in enumerate(self._corners):
                corners.at(place).store(box.at(side).load())
            self._dropped.at(place).store(code.constant(0, "i32"))
        for corners in self._corners:
            corners.at(size).store(code.constant(0, "f32", self._lanes))

    def is_left(self, place: Index) -> Register:
        return self._dropped.at(place).load().compare("==", 0)

    def drop_overlapping(self, box: Pointer, start: Index, size: Register) -> None:
        """It begins with the whole vector that holds `start`, whose earlier lanes are done with."""
        code, lanes = self._code, self._lanes
        own = [box.at(side).load().broadcast(lanes) for side in range(4)]
        allowed = code.input("overlap", "f32").load()
        for at in code.range(start // lanes * lanes, size, lanes):
            others = [corners.at(at).load(lanes) for corners in self._corners]
            overlaps = _intersection_over_union(others, own).compare(">", allowed)
            dropped = self._dropped.at(at).load(lanes)
            self._dropped.at(at).store(overlaps.select(dropped.like(-1), dropped))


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
    taken = min(typical(kernel.most), boxes, _LARGEST_ROUND)
    vectors = (boxes * _TEST_CYCLES + taken**2 / 2 * _OVERLAP_CYCLES) / processor.lanes
    return Work(
        arithmetic=lists * (vectors + heap_cycles(max(taken, _FIRST_ROUND), boxes)),
        fused=0,
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=lists,
    )
