"""Sizes: whole numbers, or polynomials in the sizes that only a call tells.

An expression is kept in a normal form, so `==` compares formulas, and `(height - 1) // 2 + 1`
equals `(height + 1) // 2`. A condition is a size that is 1 where it holds and 0 elsewhere. One that
the bounds of its symbols decide is a plain 0 or 1.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from math import gcd, inf
from typing import Any, Literal

LARGEST = 2**31 - 1
"""No axis of an input is longer."""
_PROOF_DEPTH = 4
_REMEMBERED = 2**16

Operator = Literal["symbol", "//", "min", "max", "broadcast", "if", ">=0", "==0"]


def _digest(*parts: Any) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=12).digest()


@dataclass(frozen=True, order=True)
class Atom:
    """A factor of a polynomial: a symbol, or a formula that is no polynomial itself."""

    key: bytes
    op: Operator = field(compare=False)
    args: tuple["Size", ...] = field(compare=False)
    name: str = field(compare=False)
    low: float = field(compare=False)
    high: float = field(compare=False)

    @property
    def size(self) -> "Expression":
        return Expression((((self,), 1),))


Monomial = tuple[Atom, ...]


@dataclass(frozen=True, eq=False)
class Expression:
    terms: tuple[tuple[Monomial, int], ...]
    """Products of atoms with their coefficients, the highest degree first."""

    @cached_property
    def key(self) -> bytes:
        return _digest([([atom.key for atom in atoms], n) for atoms, n in self.terms])

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        """All within it, at any depth."""
        own = {atom for atoms, _ in self.terms for atom in atoms}
        return frozenset(own.union(*(atoms_of(arg) for atom in own for arg in atom.args)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError("only a call tells this size; compare it with == 0 or == 1")

    def __add__(self, other: "Size") -> "Size":
        return _plus(self, other) if _is_size(other) else NotImplemented

    def __mul__(self, other: "Size") -> "Size":
        return _times(self, other) if _is_size(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other if _is_size(other) else NotImplemented

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return _floor_quotient(self, other)

    def __rfloordiv__(self, other: int) -> "Size":
        return _floor_quotient(other, self)

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: int) -> "Size":
        return other - other // self * self

    def __str__(self) -> str:
        return _text(self, _PRINTED_DEPTH)

    __repr__ = __str__


Size = int | Expression
Shape = tuple[Size, ...]


def symbol(name: str, low: float = 0, high: float = LARGEST) -> Expression:
    """Symbols of one name stand for one number, whatever is known of their bounds."""
    return Atom(_digest(name, low, high), "symbol", (), name, low, high).size


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Expression) else (((), int(size)),) * bool(size)


def atoms_of(size: Size) -> frozenset[Atom]:
    return size.atoms if isinstance(size, Expression) else frozenset()


def as_atom(size: Size) -> Atom | None:
    match terms_of(size):
        case [((atom,), 1)]:
            return atom
        case _:
            return None


def symbols_of(*sizes: Size) -> set[str]:
    return {atom.name for size in sizes for atom in atoms_of(size) if atom.op == "symbol"}


def is_fixed(*sizes: Size) -> bool:
    return not any(isinstance(size, Expression) for size in sizes)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total *= size
    return total


def total_of(sizes: Iterable[Size]) -> Size:
    return _polynomial(term for size in sizes for term in terms_of(size))


def ceil_quotient(size: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return (size + divisor - 1) // divisor


@lru_cache(_REMEMBERED)
def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """None unless the divisor is a factor of the polynomial."""
    if divisor == 0:
        return None
    (leading, coefficient), quotient = terms_of(divisor)[0], 0
    while size != 0:
        atoms, n = terms_of(size)[0]
        rest = list(atoms)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        if n % coefficient:
            return None
        step = _polynomial([(tuple(rest), n // coefficient)])
        quotient, size = quotient + step, size - step * divisor
    return quotient


def smallest(*sizes: Size) -> Size:
    return _extreme("min", sizes)


def largest(*sizes: Size) -> Size:
    return _extreme("max", sizes)


def broadcast(*sizes: Size) -> Size:
    """The one among them that is not 1. The caller requires that there is at most one."""
    parts = [x for x in _flattened("broadcast", sizes) if x != 1]
    if sure := [x for x in parts if lowest(x) > 1 or highest(x) < 1]:
        return min(sure, key=complexity)
    if len(parts) <= 1:
        return parts[0] if parts else 1
    return _formula("broadcast", parts, min(map(lowest, parts)), max(map(highest, parts)))


def choose(condition: Size, yes: Size, no: Size) -> Size:
    if isinstance(condition, int) or yes == no:
        return no if condition == 0 else yes
    if isinstance(difference := yes - no, int) and abs(difference) == 1:
        return no + difference * condition
    low, high = min(lowest(yes), lowest(no)), max(highest(yes), highest(no))
    return _formula("if", (condition, yes, no), low, high)


def at_most(a: Size, b: Size) -> Size:
    slack = b - a
    if lowest(slack) >= 0 or highest(slack) < 0:
        return int(lowest(slack) >= 0)
    return _formula(">=0", (slack,), 0, 1)


def less(a: Size, b: Size) -> Size:
    return at_most(a + 1, b)


@lru_cache(_REMEMBERED)
def equal(a: Size, b: Size) -> Size:
    difference = a - b
    low, high = lowest(difference), highest(difference)
    if low > 0 or high < 0 or low == high:
        return int(low == high == 0)
    terms = terms_of(difference)
    common = gcd(*(n for atoms, n in terms if atoms)) * (1 if terms[0][1] > 0 else -1)
    if (reduced := exact_quotient(difference, common)) is None:
        return 0
    is_single = sum(bool(atoms) for atoms, _ in terms) == 1
    if is_single and (lowest(reduced), highest(reduced)) in ((0, 1), (-1, 0)):  # A condition.
        return 1 - reduced if lowest(reduced) == 0 else 1 + reduced
    return _formula("==0", (reduced,), 0, 1)


def all_of(*conditions: Size) -> Size:
    return smallest(1, *conditions)


def any_of(*conditions: Size) -> Size:
    return largest(0, *conditions)


@lru_cache(_REMEMBERED)
def lowest(size: Size, depth: int = _PROOF_DEPTH) -> float:
    """A lower bound. Where terms may cancel, as in `n - n // 2`, it looks inside their atoms."""
    bound = sum(min(n * end for end in _ends(atoms)) for atoms, n in terms_of(size))
    varying = [term for term in terms_of(size) if term[0]]
    if len(varying) > 1 and len(varying[0][0]) > 1 and any(n < 0 for _, n in varying):
        bound = max(bound, _from_lowest_point(size))
    formulas = [(x[0], n) for x, n in varying if len(x) == 1 and x[0].op in _OPENED]
    if depth == 0 or len(varying) < 2 or not formulas:
        return bound
    atom, n = max(formulas, key=lambda pair: complexity(pair[0].size))
    rest = size - n * atom.size
    if atom.op == "//":
        if not isinstance(divisor := atom.args[1], int):
            return bound
        scaled = lowest(n * atom.args[0] + divisor * rest, depth - 1) - max(n, 0) * (divisor - 1)
        return bound if scaled == -inf else max(bound, -(-scaled // divisor))
    cases = [lowest(n * arg + rest, depth - 1) for arg in atom.args[atom.op == "if" :]]
    exceeds_each = atom.op == ("max" if n > 0 else "min")
    return max(bound, max(cases) if exceeds_each else min(cases))


def _from_lowest_point(size: Size) -> float:
    """A product such as `2 * n * n - n` may only grow from where its atoms are lowest."""
    atoms = {atom for factors, _ in terms_of(size) for atom in factors}
    if any(atom.low == -inf for atom in atoms):
        return -inf
    shifted = total_of(
        n * product(x.size + int(x.low) for x in factors) for factors, n in terms_of(size)
    )
    grows = all(n > 0 for factors, n in terms_of(shifted) if factors)
    return sum(n for factors, n in terms_of(shifted) if not factors) if grows else -inf


def highest(size: Size) -> float:
    return -lowest(-size)


def complexity(size: Size) -> tuple[int, int]:
    """Orders equal sizes by how plain their formulas are."""
    return len(atoms_of(size)), len(terms_of(size))


class Substitution:
    """Replaces atoms, or symbols by name, and simplifies what that decides."""

    def __init__(self, given: Mapping[Atom, Size] | Mapping[str, Size]) -> None:
        self._given: Mapping[Any, Size] = given
        self._done: dict[Size | Atom, Size] = {}

    def __call__(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        if size not in self._done:
            self._done[size] = total_of(n * product(map(self._atom, x)) for x, n in size.terms)
        return self._done[size]

    def _atom(self, atom: Atom) -> Size:
        if atom not in self._done:
            size = self._given.get(atom, self._given.get(atom.name, atom.size))
            if size == atom.size and (args := tuple(map(self, atom.args))) != atom.args:
                size = self(_REBUILT[atom.op](*args))
            self._done[atom] = size
        return self._done[atom]


def _is_size(other: object) -> bool:
    return isinstance(other, int | Expression)


@lru_cache(_REMEMBERED)
def _plus(a: Expression, b: Size) -> Size:
    return _polynomial([*a.terms, *terms_of(b)])


@lru_cache(_REMEMBERED)
def _times(a: Expression, b: Size) -> Size:
    pairs = ((x, y) for x in a.terms for y in terms_of(b))
    return _polynomial((tuple(sorted(x + y)), m * n) for (x, m), (y, n) in pairs)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for atoms, n in terms:
        sums[atoms] = sums.get(atoms, 0) + n
    kept = sorted((x for x in sums.items() if x[1]), key=lambda x: (-len(x[0]), x[0]))
    return Expression(tuple(kept)) if kept and kept[0][0] else sums.get((), 0)


def _formula(op: Operator, args: Iterable[Size], low: float, high: float) -> Size:
    if low == high:
        return int(low)
    args = tuple(args)
    return Atom(_digest(op, list(map(_key, args))), op, args, "", low, high).size


def _key(size: Size) -> bytes:
    return size.key if isinstance(size, Expression) else str(size).encode()


def _ends(atoms: Monomial) -> tuple[float, float]:
    low = high = 1
    for atom in atoms:
        ends = [x * y if x and y else 0 for x in (low, high) for y in (atom.low, atom.high)]
        low, high = min(ends), max(ends)
    return low, high


def _flattened(op: Operator, sizes: Iterable[Size]) -> list[Size]:
    nested = (x.args if (x := as_atom(size)) and x.op == op else (size,) for size in sizes)
    return sorted({part for parts in nested for part in parts}, key=_key)


def _extreme(op: Literal["min", "max"], sizes: Iterable[Size]) -> Size:
    sign, kept = 1 if op == "max" else -1, list[Size]()
    for size in _flattened(op, sizes):
        if not any(lowest(sign * (other - size)) >= 0 for other in kept):
            kept = [other for other in kept if lowest(sign * (size - other)) < 0] + [size]
    pick = max if op == "max" else min
    if len(kept) == 1:
        return kept[0]
    return _formula(op, kept, pick(map(lowest, kept)), pick(map(highest, kept)))


def _floor_quotient(size: Size, divisor: Size) -> Size:
    """A divisor that turns out to be 0 counts as 1, so that no call can trap."""
    if isinstance(divisor, Expression):
        if (exact := exact_quotient(size, divisor)) is not None:
            return exact
        most = max(highest(size), -lowest(size))
        natural = lowest(size) >= 0 and lowest(divisor) >= 0
        return _formula("//", (size, divisor), 0 if natural else -most, most)
    if divisor <= 0:
        return _floor_quotient(-size, -divisor) if divisor else size
    whole = _polynomial((x, n // divisor) for x, n in terms_of(size) if not x or n % divisor == 0)
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    common = gcd(divisor, *(n for atoms, n in rest.terms if atoms))
    rest, divisor = _polynomial((x, n // common) for x, n in rest.terms), divisor // common
    constant = next((n for atoms, n in terms_of(rest) if not atoms), 0)
    inner = as_atom(rest - constant)
    if inner and inner.op == "//" and isinstance(first := inner.args[1], int):
        return whole + (inner.args[0] + constant * first) // (first * divisor)
    low, high = (x if abs(x) == inf else x // divisor for x in (lowest(rest), highest(rest)))
    return whole + _formula("//", (rest, divisor), low, high)


_OPENED = ("//", "min", "max", "broadcast", "if")
_REBUILT: dict[Operator, Callable[..., Size]] = {
    "//": _floor_quotient,
    "min": smallest,
    "max": largest,
    "broadcast": broadcast,
    "if": choose,
    ">=0": partial(at_most, 0),
    "==0": partial(equal, b=0),
}
_PRINTED_DEPTH = 4


def _text(size: Size, depth: int) -> str:
    def factor(atom: Atom) -> str:
        if not atom.args or not depth:
            return atom.name or "…"
        args = [_text(arg, depth - 1) for arg in atom.args]
        if atom.op == "//":
            return f"({' // '.join(f'({x})' if ' ' in x else x for x in args)})"
        if atom.op in (">=0", "==0"):
            return f"({args[0]} {atom.op[:2]} 0)"
        return f"{atom.op}({', '.join(args)})"

    text = ""
    for atoms, n in sorted(terms_of(size), key=lambda x: (not x[0], x[1] < 0)):
        factors = [str(abs(n))] * (abs(n) != 1 or not atoms) + sorted(map(factor, atoms))
        text += f" {'-' if n < 0 else '+'} {' * '.join(factors)}"
    return text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
