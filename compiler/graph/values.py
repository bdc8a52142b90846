"""Values, which are the graph's tensors, and scalars, which are formulas for one element.

    x.at(i, j) * 2 + bias.at(j)

Scalars fold as they are built: numbers give numbers, and integer arithmetic on sizes gives sizes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from . import sizes
from .elements import (
    DTYPES,
    FLOAT_PREDICATES,
    INTEGER_PREDICATES,
    Array,
    Type,
    bits,
    compute,
    is_floating,
    is_unsigned,
    limits,
)
from .size_folding import folded_size
from .sizes import Expression, Shape, Size
from .traversal import after_arguments

_UNSIGNED_ORDERING = 4
_UNCHANGED_BY_ZERO = ("addi", "subi", "subf", "ori", "xori", "shli", "shrsi", "shrui")


@dataclass(eq=False)
class Value:
    """A dense tensor: a graph's input, a constant, or a layer's result."""

    type: Type
    shape: Shape
    data: Array | None = None
    """The elements of a constant."""
    name: str | None = None
    """What the user's model calls it."""
    order: tuple[int, ...] | None = None
    """For a kernel's result, the transpose that gives the elements of `name` in their order."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def count(self) -> Size:
        return sizes.product(self.shape)

    def at(self, *positions: "Operand") -> "Scalar":
        """One element. The positions must lie within the shape at every point of the loops."""
        assert len(positions) == self.rank, "an element has a position for each axis"
        at = [lift(0 if n == 1 else x, "i64") for x, n in zip(positions, self.shape, strict=True)]
        if self.count == 0:
            return lift(0, self.type)
        if self.data is not None and not any(self.data.strides):
            return lift(self.data.flat[0].item(), self.type)
        if self.data is not None and all(x.op == "number" for x in at):
            pairs = zip(at, self.data.shape, strict=True)
            place = tuple(min(max(x.detail, 0), n - 1) for x, n in pairs)
            return lift(self.data[place].item(), self.type)
        return Scalar("read", self.type, tuple(at), self)


@dataclass(frozen=True, eq=False)
class Scalar:
    """`op` is one of MLIR's `arith` and `math` operations, or one of these.

    | op | is | `detail` |
    |---|---|---|
    | `number` | a literal | its value |
    | `size` | a size that only a call tells | its expression |
    | `loop` | the position along one of the layer's loops | the loop's number |
    | `read` | an element of a value, at the arguments | the value |

    A comparison's `detail` is MLIR's number for its predicate.
    """

    op: str
    type: Type
    args: tuple["Scalar", ...] = ()
    detail: Any = None

    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operator to us.

    @cached_property
    def parts(self) -> tuple["Scalar", ...]:
        """All scalars within it, each once and after its arguments."""
        return tuple(after_arguments(self))

    @property
    def size(self) -> Size | None:
        """The whole number that it is at every point, if that follows from sizes alone."""
        return self.detail if self.op in ("number", "size") and not is_floating(self.type) else None

    @property
    def loop(self) -> int:
        """Which of the layer's loops it is the position along."""
        assert self.op == "loop"
        return self.detail

    def is_number(self, number: float) -> bool:
        return self.op == "number" and self.detail == number

    def __bool__(self) -> bool:
        raise TypeError("a scalar has no truth value; use select()")

    def __add__(self, other: "Operand") -> "Scalar":
        return _binary("addf", "addi", "addi", self, other)

    def __sub__(self, other: "Operand") -> "Scalar":
        return _binary("subf", "subi", "subi", self, other)

    def __mul__(self, other: "Operand") -> "Scalar":
        return _binary("mulf", "muli", "muli", self, other)

    def __truediv__(self, other: "Operand") -> "Scalar":
        """Integers round toward zero. An integer divisor of 0 counts as 1, so nothing traps."""
        divisor = lift(other, self.type)
        if is_floating(self.type):
            return apply("arith.divf", self, divisor)
        if divisor.size is not None and sizes.lowest(divisor.size) >= 0:
            if self.size is not None and sizes.lowest(self.size) >= 0:
                return self // divisor
            return _binary("", "divsi", "divui", self, sizes.largest(divisor.size, 1))
        if is_unsigned(self.type):
            return apply("arith.divui", self, maximum(divisor, 1))
        negates = divisor.equals(-1)  # Dividing the lowest integer by it traps too.
        safe = select(negates | divisor.equals(0), lift(1, self.type), divisor)
        return select(negates, -self, apply("arith.divsi", self, safe))

    def __floordiv__(self, other: "Operand") -> "Scalar":
        """Of integers, rounding down. `/` is cheaper where both are known not to be negative."""
        divisor = lift(other, self.type)
        if self.size is not None and divisor.size is not None:
            return lift(self.size // (1 if divisor.size == 0 else divisor.size), self.type)
        quotient = self / divisor
        if is_unsigned(self.type):
            return quotient
        rest = self - quotient * divisor
        return quotient - (~rest.equals(0) & ((rest < 0) ^ (divisor < 0))).to(self.type)

    def __mod__(self, other: "Operand") -> "Scalar":
        """Of integers, with the divisor's sign."""
        return self - self // other * other

    def __neg__(self) -> "Scalar":
        return apply("arith.negf", self) if is_floating(self.type) else 0 - self

    def __abs__(self) -> "Scalar":
        if is_floating(self.type):
            return apply("math.absf", self)
        return self if is_unsigned(self.type) else maximum(self, -self)

    def __and__(self, other: "Operand") -> "Scalar":
        return _binary("", "andi", "andi", self, other)

    def __or__(self, other: "Operand") -> "Scalar":
        return _binary("", "ori", "ori", self, other)

    def __xor__(self, other: "Operand") -> "Scalar":
        return _binary("", "xori", "xori", self, other)

    def __invert__(self) -> "Scalar":
        return self ^ (limits(self.type)[1] if is_unsigned(self.type) else -1)

    def __lshift__(self, other: "Operand") -> "Scalar":
        """By less than the type's bits."""
        return _binary("", "shli", "shli", self, other)

    def __rshift__(self, other: "Operand") -> "Scalar":
        return _binary("", "shrsi", "shrui", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: "Operand") -> "Scalar":
        return lift(other, self.type) - self

    def __rtruediv__(self, other: "Operand") -> "Scalar":
        return lift(other, self.type) / self

    def __lt__(self, other: "Operand") -> "Scalar":
        return self._compared("<", other)

    def __le__(self, other: "Operand") -> "Scalar":
        return self._compared("<=", other)

    def __gt__(self, other: "Operand") -> "Scalar":
        return self._compared(">", other)

    def __ge__(self, other: "Operand") -> "Scalar":
        return self._compared(">=", other)

    def equals(self, other: "Operand") -> "Scalar":
        return self._compared("==", other)

    def is_nan(self) -> "Scalar":
        return self._compared("unordered", self)

    def to(self, kind: Type) -> "Scalar":
        """Converts as C does. A float must lie within the range of an integer type."""
        wider = bits(kind) > bits(self.type)
        if kind == self.type:
            return self
        if kind == "i1":
            return self._compared("!=", 0)
        if self.op == "size" and not is_floating(kind) and bits(kind) >= 32:
            return lift(self.detail, kind)
        if is_floating(self.type) and is_floating(kind):
            if bits(kind) == bits(self.type):
                return self.to("f32").to(kind)
            return apply("arith.extf" if wider else "arith.truncf", self, to=kind)
        if is_floating(self.type):
            return apply(f"arith.fpto{'u' if is_unsigned(kind) else 's'}i", self, to=kind)
        sign = "u" if is_unsigned(self.type) else "s"
        if is_floating(kind):
            return apply(f"arith.{sign}itofp", self, to=kind)
        if bits(kind) == bits(self.type):
            return self.bitcast(kind)
        return apply(f"arith.ext{sign}i" if wider else "arith.trunci", self, to=kind)

    def bitcast(self, kind: Type) -> "Scalar":
        if is_floating(kind) or is_floating(self.type) or self.op == "number":
            return self if kind == self.type else apply("arith.bitcast", self, to=kind)
        return replace(self, type=kind)

    def _compared(self, relation: str, other: "Operand") -> "Scalar":
        if is_floating(self.type):
            op, predicate = "arith.cmpf", FLOAT_PREDICATES[relation]
        else:
            unsigned = is_unsigned(self.type) and relation not in ("==", "!=")
            op = "arith.cmpi"
            predicate = INTEGER_PREDICATES[relation] + _UNSIGNED_ORDERING * unsigned
        return apply(op, self, lift(other, self.type), to="i1", predicate=predicate)


Operand = Scalar | Expression | float


def lift(x: Operand, kind: Type) -> Scalar:
    """A number or a size as a scalar of this type. A scalar must have the type already."""
    if isinstance(x, Scalar):
        assert x.type == kind, f"a scalar of {x.type} stands where one of {kind} is due"
        return x
    if isinstance(x, Expression):
        exact = not is_floating(kind) and (kind == "i1" or bits(kind) >= 32)
        return Scalar("size", kind, detail=x) if exact else lift(x, "i64").to(kind)
    if is_floating(kind):
        with np.errstate(over="ignore"):
            return Scalar("number", kind, detail=float(np.asarray(x).astype(DTYPES[kind])))
    low = int(limits(kind)[0])
    return Scalar("number", kind, detail=(int(x) - low) % 2 ** bits(kind) + low)


def apply(op: str, *args: Scalar, to: Type | None = None, predicate: int | None = None) -> Scalar:
    """Any operation, such as `apply("math.exp", x)`. It has its first argument's type, or `to`."""
    kind = to or args[0].type
    if all(arg.op == "number" for arg in args):
        arrays = [np.array(arg.detail, DTYPES[arg.type]) for arg in args]
        try:
            return lift(compute(op, kind, arrays, predicate).item(), kind)
        except KeyError:
            return Scalar(op, kind, args, predicate)
    known = [arg.size for arg in args if arg.size is not None]
    if (
        len(known) == len(args)
        and (size := folded_size(op, args[0].type, predicate, known)) is not None
    ):
        return lift(size, kind)
    simpler = _without_identity(op, args)
    return Scalar(op, kind, args, predicate) if simpler is None else simpler.bitcast(kind)


def select(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    """Both sides are computed. Where neither is a scalar, they are i64."""
    kinds: list[Type] = [x.type for x in (yes, no) if isinstance(x, Scalar)]
    kind = kinds[0] if kinds else "i64"
    return apply("arith.select", condition, lift(yes, kind), lift(no, kind), to=kind)


def maximum(a: Scalar, b: Operand) -> Scalar:
    """NaN if either is."""
    return _binary("maximumf", "maxsi", "maxui", a, b)


def minimum(a: Scalar, b: Operand) -> Scalar:
    return _binary("minimumf", "minsi", "minui", a, b)


def clamp(x: Scalar, low: Operand, high: Operand) -> Scalar:
    return minimum(maximum(x, low), high)


def bounded(x: Scalar, low: Operand, high: Operand) -> Scalar:
    """Like `clamp`, but NaN becomes `low`."""
    return apply("arith.minnumf", apply("arith.maxnumf", x, lift(low, x.type)), lift(high, x.type))


def rebuilt(scalar: Scalar, leaf: Callable[[Scalar, list[Scalar]], Scalar]) -> Scalar:
    """The scalar with other leaves, folded anew. `leaf` gets each with its new arguments."""
    new: dict[Scalar, Scalar] = {}
    for part in scalar.parts:
        args = [new[arg] for arg in part.args]
        if "." not in part.op:
            new[part] = (
                leaf(part, args).bitcast(part.type) if part.op == "read" else leaf(part, args)
            )
        elif all(x is y for x, y in zip(args, part.args, strict=True)):
            new[part] = part
        else:
            new[part] = apply(part.op, *args, to=part.type, predicate=part.detail)
    return new[scalar]


def _binary(floats: str, signed: str, unsigned: str, a: Scalar, b: Operand) -> Scalar:
    name = floats if is_floating(a.type) else unsigned if is_unsigned(a.type) else signed
    assert name, f"this operation takes no {a.type}"
    return apply(f"arith.{name}", a, lift(b, a.type))


def _without_identity(op: str, args: tuple[Scalar, ...]) -> Scalar | None:
    name, first, last = op.removeprefix("arith."), args[0], args[-1]
    if name == "select" and (first.op == "number" or args[1] is last):
        return last if first.is_number(0) else args[1]
    if name in _UNCHANGED_BY_ZERO and last.is_number(0):
        return first
    if name in ("muli", "mulf", "divf", "divsi", "divui") and last.is_number(1):
        return first
    if (name == "addi" and first.is_number(0)) or (name in ("muli", "mulf") and first.is_number(1)):
        return last
    if name in ("muli", "andi") and any(arg.is_number(0) for arg in args):
        return lift(0, first.type)
    if name == "andi" and first.type == "i1" and any(arg.is_number(1) for arg in args):
        return last if first.is_number(1) else first
    return None
