"""What a kernel's code computes with: registers, pointers and variables. `Code` makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...models.elements import ElementType, is_float, width
from ...models.kernels.processor import CACHE_LINE

if TYPE_CHECKING:
    from .code import Code

POINTER = "!llvm.ptr"
_LARGEST_INLINE_OFFSET = 2**27
_ATOMIC = "alignment = 8 : i64, ordering = 2 : i64"
_FLOAT_PREDICATES = {"==": 1, ">": 2, ">=": 3, "<": 4, "<=": 5, "unordered": 14}
# Unsigned, so that a negative position is past the end as well.
_INDEX_PREDICATES = {"==": 0, "!=": 1, "<": 6, "<=": 7, ">": 8, ">=": 9}


def type_text(element: ElementType, lanes: int) -> str:
    """With no lanes, a scalar."""
    return f"vector<{lanes}x{element}>" if lanes else element


@dataclass(frozen=True)
class Register:
    """A scalar or a vector that the kernel computes: one of LLVM's virtual registers."""

    code: "Code"
    name: str
    element: ElementType
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    def __add__(self, other: "Register | float") -> "Register":
        return self if other == 0 else self._arithmetic("addf", "addi", other)

    def __sub__(self, other: "Register | float") -> "Register":
        return self if other == 0 else self._arithmetic("subf", "subi", other)

    def __mul__(self, other: "Register | float") -> "Register":
        return self if other == 1 else self._arithmetic("mulf", "muli", other)

    def __truediv__(self, other: "Register | float") -> "Register":
        return self.apply("arith.divf", other)

    def __floordiv__(self, other: "Register | int") -> "Register":
        return self if other == 1 else self.code.divide(self, other)[0]

    def __mod__(self, other: "Register | int") -> "Register":
        return self.code.divide(self, other)[1]

    def __and__(self, other: "Register") -> "Register":
        return self.apply("arith.andi", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Register":
        return self.like(other) - self

    def __rfloordiv__(self, other: int) -> "Register":
        return self.like(other) // self

    def __rmod__(self, other: int) -> "Register":
        return self.like(other) % self

    def like(self, other: "Register | float") -> "Register":
        """A number as a constant of this type, or a scalar with this many lanes."""
        if isinstance(other, Register):
            return other.broadcast(self.lanes)
        return self.code.constant(other, self.element, self.lanes)

    def broadcast(self, lanes: int) -> "Register":
        if self.lanes or not lanes:
            return self
        return self.code.op("vector.broadcast", [self], self.element, lanes)

    def apply(
        self, op: str, *others: "Register | float", to: ElementType | None = None
    ) -> "Register":
        """An elementwise op, with this as its first operand."""
        operands = [self, *(x if isinstance(x, Register) else self.like(x) for x in others)]
        return self.code.elementwise(op, operands, to or self.element)

    def compare(self, relation: str, other: "Register | float") -> "Register":
        floats = is_float(self.element)
        number = (_FLOAT_PREDICATES if floats else _INDEX_PREDICATES)[relation]
        op = "arith.cmpf" if floats else "arith.cmpi"
        return self.code.elementwise(op, [self, self.like(other)], "i1", number)

    def select(self, yes: "Register", no: "Register | float") -> "Register":
        return self.code.elementwise("arith.select", [self, yes, yes.like(no)], yes.element)

    def bitcast(self, element: ElementType) -> "Register":
        """LLVM's op, since IREE drops the sign when it widens the result of its own."""
        lanes = self.lanes * width(self.element) // width(element)
        return self.code.op("llvm.bitcast", [self], element, lanes)

    def shuffle(self, other: "Register", picks: Sequence[int]) -> "Register":
        """Lanes of this vector and the other, which are numbered on after its own."""
        mask = f"mask = array<i64: {', '.join(map(str, picks))}>"
        return self.code.op("vector.shuffle", [self, other], self.element, len(picks), mask)

    def settled(self) -> "Register":
        """The same x86 vector, of which LLVM no longer knows how it was computed.

        It would regroup a chain of integer sums over unrolled steps, and run out of registers.
        """
        text = f'llvm.inline_asm "", "=v,0" {self.name} : ({self.type}) -> {self.type}'
        return Register(self.code, self.code.define(text), self.element, self.lanes)

    def pinned(self) -> "Register":
        """The same NEON vector. LLVM computes it before this point, and its users after it."""
        if self.lanes != self.code.processor.lanes or width(self.element) != 4:
            return self
        text = f'llvm.inline_asm has_side_effects "", "=w,0" {self.name} : ({self.type})'
        return replace(self, name=self.code.define(f"{text} -> {self.type}"))

    def opaque(self) -> "Register":
        """The same number, which LLVM then uses as it is, and derives no counter from."""
        text = f'llvm.inline_asm "", "=r,0" {self.name} : (i64) -> i64'
        return Register(self.code, self.code.define(text), "i64")

    def first_lane(self) -> "Register":
        position = "static_position = array<i64: 0>"
        return self.code.op("vector.extract", [self], self.element, 0, position)

    def _arithmetic(self, floats: str, integers: str, other: "Register | float") -> "Register":
        return self.apply(f"arith.{floats if is_float(self.element) else integers}", other)


Index = Register | int


@dataclass(frozen=True)
class Pointer:
    code: "Code"
    name: str
    element: ElementType
    type = POINTER

    def at(self, offset: Index) -> "Pointer":
        """So many elements further."""
        if offset == 0:
            return self
        stride = f"i{8 * width(self.element)}"
        if isinstance(offset, int) and abs(offset) < _LARGEST_INLINE_OFFSET:
            place = f"[{offset}] : ({POINTER})"
        else:
            place = f"[{self.code.index(offset).name}] : ({POINTER}, i64)"
        text = f"llvm.getelementptr {self.name}{place} -> {POINTER}, {stride}"
        return Pointer(self.code, self.code.define_pure(text), self.element)

    def to(self, element: ElementType) -> "Pointer":
        return Pointer(self.code, self.name, element)

    def otherwise(self, valid: Register | None, other: "Pointer") -> "Pointer":
        """This one where `valid` holds or is None, and else the other."""
        if valid is None:
            return self
        text = f"llvm.select {valid.name}, {self.name}, {other.name} : i1, {POINTER}"
        return Pointer(self.code, self.code.define_pure(text), self.element)

    def load(self, lanes: int = 0) -> Register:
        if self.element == "i1":  # IREE keeps each in a byte.
            return self.to("i8").load(lanes).apply("arith.trunci", to="i1")
        return self.code.op("llvm.load", [self], self.element, lanes, "alignment = 1 : i64")

    def load_first(self, count: Index, lanes: int) -> Register:
        """A vector of which only `count` lanes are read. The others are 0."""
        code, stored = self.code, self.to("i8") if self.element == "i1" else self
        size = code.define(f"arith.index_cast {code.index(count).name} : i64 to index")
        mask = code.define(f"vector.create_mask {size} : vector<{lanes}xi1>")
        operands = [
            stored,
            Register(code, mask, "i1", lanes),
            code.constant(0, stored.element, lanes),
        ]
        value = code.op(
            "llvm.intr.masked.load", operands, stored.element, lanes, "alignment = 1 : i64"
        )
        return value if stored is self else value.apply("arith.trunci", to="i1")

    def store(self, value: Register) -> None:
        value = value.apply("arith.extui", to="i8") if value.element == "i1" else value
        self.code.effect("llvm.store", [value, self], "alignment = 1 : i64")

    def load_atomically(self) -> Register:
        return self.code.op("llvm.load", [self], self.element, 0, _ATOMIC)

    def store_atomically(self, value: Register) -> None:
        self.code.effect("llvm.store", [value, self], _ATOMIC)

    def add_atomically(self, number: int) -> Register:
        """Gives what this held before."""
        names = f"{self.name}, {self.code.index(number).name}"
        text = f"llvm.atomicrmw add {names} monotonic : {POINTER}, i64"
        return Register(self.code, self.code.define(text), "i64")

    def replace_atomically(self, old: Register, new: Register) -> Register:
        """Stores `new` if this still holds `old`, and tells whether it did."""
        names = f"{self.name}, {old.name}, {new.name}"
        pair = self.code.define(f"llvm.cmpxchg {names} monotonic monotonic : {POINTER}, i64")
        text = f"llvm.extractvalue {pair}[1] : !llvm.struct<(i64, i1)>"
        return Register(self.code, self.code.define(text), "i1")

    def prefetch(self, elements: int = 1) -> None:
        """Asks for their cache lines in the second-level cache. Any address will do."""
        for at in range(0, elements, CACHE_LINE // width(self.element)):
            properties = "rw = 0 : i32, hint = 2 : i32, cache = 1 : i32"
            self.code.effect("llvm.intr.prefetch", [self.at(at)], properties)


@dataclass(frozen=True)
class Variable:
    """A value that a loop changes. LLVM keeps it in a register."""

    place: Pointer
    lanes: int

    def get(self) -> Register:
        return self.place.load(self.lanes)

    def set(self, value: Register) -> None:
        self.place.store(value.broadcast(self.lanes))


class Cursor:
    """A pointer that a loop moves on. LLVM keeps it in a register, and derives no other from it."""

    def __init__(self, start: Pointer) -> None:
        self._code = start.code
        self._element: ElementType = start.element
        address = self._code.define(f"llvm.ptrtoint {start.name} : {POINTER} to i64")
        self._address = self._code.variable(Register(self._code, address, "i64").opaque())

    def get(self) -> Pointer:
        text = f"llvm.inttoptr {self._address.get().name} : i64 to {POINTER}"
        return Pointer(self._code, self._code.define(text), self._element)

    def advance(self, elements: Index) -> None:
        self._address.set((self._address.get() + elements * width(self._element)).opaque())
