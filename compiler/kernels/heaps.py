"""A binary heap that keeps the best elements of a list, and then sorts them.

An entry is an element's key and its position, so no two are equal and the sort is stable. The lower
entry is the better, and the worst lies at the root. A key of up to 32 bits shares one word with its
position, which makes a comparison a single instruction.
"""

from collections.abc import Sequence
from math import inf, log, log2

from ...models.elements import ElementType, is_float, width
from .code import Code
from .registers import Index, Pointer, Register
from .searching import MISPREDICTION, as_long_as

Entry = Sequence[Register]
LONGEST_LIST = 2**32
_KEYS: dict[int, ElementType] = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}
_SIGNED_LESS = 2
_LEVEL_CYCLES = 8
"""To load two children and pick one, which the next level waits for."""


def sort_key(x: Register, largest: bool, unsigned: bool = False) -> Register:
    """A signed integer that is lower for a better element. NaN is the largest, and -0 is 0.

    Comparing the floats would not do, since IREE runs a kernel with denormal numbers as zeros.
    """
    kind, highest = _KEYS[width(x.element)], 2 ** (8 * width(x.element) - 1) - 1
    if is_float(x.element):
        bits, infinity = x.bitcast(kind), x.like(inf).bitcast(kind)
        magnitude = bits & bits.like(highest)
        signed = is_less(bits, bits.like(0)).select(0 - magnitude, magnitude)
        x = is_less(infinity, magnitude).select(bits.like(highest), signed)
    elif unsigned:
        x = x.apply("arith.xori", -highest - 1)
    return x.apply("arith.xori", -1) if largest else x


def is_less(a: Register, b: Register) -> Register:
    """With a sign."""
    return a.code.elementwise("arith.cmpi", [a, b], "i1", _SIGNED_LESS)


def entry_of(key: Register, position: Index) -> Entry:
    if key.element == "i64":
        return key, key.code.index(position)
    return (key.apply("arith.extsi", to="i64").apply("arith.shli", 32) + position,)


def key_in(entry: Entry, element: ElementType) -> Register:
    """For elements of this type."""
    if len(entry) > 1:
        return entry[0]
    return entry[0].apply("arith.shrsi", 32).apply("arith.trunci", to=_KEYS[width(element)])


def position_in(entry: Entry) -> Register:
    return entry[1] if len(entry) > 1 else entry[0] & entry[0].like(LONGEST_LIST - 1)


def precedes(a: Entry, b: Entry) -> Register:
    is_before = is_less(a[-1], b[-1])
    return a[0].compare("==", b[0]).select(is_before, is_less(a[0], b[0])) if a[1:] else is_before


class Heap:
    def __init__(self, code: Code, words: Sequence[Pointer]) -> None:
        """`words` has a list of i64 for each word of an entry. The caller counts the entries."""
        self._code, self._words = code, words

    def at(self, place: Index) -> Entry:
        return [word.at(place).load() for word in self._words]

    def add(self, entry: Entry, size: Index) -> None:
        """To a heap of so many."""
        code = self._code
        hole = code.variable(code.index(size))
        with code.when(hole.get().compare(">", 0)), code.repeated() as again:
            parent = (hole.get() - 1) // 2
            above = self.at(parent)
            rises = precedes(above, entry)
            again.set(rises & parent.compare(">", 0))
            with code.when(rises):
                self._put(hole.get(), above)
                hole.set(parent)
        self._put(hole.get(), entry)

    def replace_worst(self, entry: Entry, size: Index) -> None:
        code = self._code
        hole, end = code.variable(code.index(0)), code.variable(code.index(size))
        for _ in as_long_as(code, lambda: (hole.get() * 2 + 1).compare("<", end.get())):
            left = hole.get() * 2 + 1
            right = code.least(left + 1, size - 1)
            children = self.at(left), self.at(right)
            takes_right = precedes(*children)
            worse = [takes_right.select(b, a) for a, b in zip(*children, strict=True)]
            for sinks in code.either(precedes(entry, worse)):
                if sinks:
                    self._put(hole.get(), worse)
                    hole.set(left + takes_right.apply("arith.extui", to="i64"))
                else:
                    end.set(code.index(0))
        self._put(hole.get(), entry)

    def sort(self, size: Index) -> None:
        """Leaves the entries as a list, the best first."""
        for done in self._code.range(1, size):
            last = size - done
            worst = self.at(0)
            self.replace_worst(self.at(last), last)
            self._put(last, worst)

    def _put(self, place: Index, entry: Entry) -> None:
        for word, value in zip(self._words, entry, strict=True):
            word.at(place).store(value)


def heap_cycles(kept: int, length: int) -> float:
    """To keep and sort the best of a list in random order, where element i enters at kept / i."""
    kept = min(kept, length)
    return kept * (1 + log(length / kept)) * (log2(kept) * _LEVEL_CYCLES + 2 * MISPREDICTION)
