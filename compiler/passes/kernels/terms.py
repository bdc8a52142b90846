"""Terms: one element of a tensor, as a formula over the elements of other tensors."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....models.elements import ElementType
from ....models.kernels.program import REDUCTIONS
from ...graph.elements import Array
from ...graph.sizes import Size, is_fixed
from ...graph.traversal import after_arguments
from ...graph.values import Value
from .axes import Axis, Strides, dense_strides, leaves, size_of


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is one of MLIR's scalar ops, or one of these.

    | op | is | `detail` |
    |---|---|---|
    | `read` | an element of a dense tensor, at `axes` | the value, or an array |
    | `element` | its element at the offset that the arguments add up to | the same |
    | `number`, `size` | a literal; a size that only a call tells | the number or the size |
    | `position` | the sum of the positions along `axes`, each times a stride | the strides |
    | `sum`, `max`, `min` | the first argument, reduced over `axes` | |
    | `overall-max`, `overall-min` | the extreme of all elements of a tensor | the value |
    | `pad` | the first argument inside an image, and the second outside | |
    | `sums`, `row-sums`, `column-sums` | what a kernel computes at `axes` | |

    The `axes` of an `element` are those that it varies along, as its tensor stores them.
    """

    op: str
    type: ElementType
    args: tuple["Term", ...] = ()
    axes: tuple[Axis, ...] = ()
    detail: Any = None

    @cached_property
    def is_constant(self) -> bool:
        """Whether NumPy can compute it for all its axes before any call."""
        if self.op == "position":
            return is_fixed(size_of(self.axes), *self.detail)
        if self.tensor is not None or self.op in ("pad", "size", *REDUCTIONS):
            return False
        own = self.op in ("number", "read") or bool(self.args)
        return own and is_fixed(size_of(self.axes)) and all(arg.is_constant for arg in self.args)

    @property
    def array(self) -> Array | None:
        return self.detail if hasattr(self.detail, "dtype") else None

    @property
    def tensor(self) -> Value | None:
        """The run-time tensor that this very term reads."""
        return self.detail if isinstance(self.detail, Value) else None

    @property
    def strides(self) -> Strides:
        """Of a position or a read, for its axes as they are split by now."""
        if self.op == "read":
            return dense_strides(self.axes)
        pairs = zip(self.axes, self.detail, strict=True)
        return {x: n for axis, step in pairs for x, n in dense_strides([axis], step).items()}

    def is_number(self, number: float) -> bool:
        return self.op == "number" and self.detail == number

    def parts(self) -> Iterator["Term"]:
        """All terms within it, each once and after its arguments."""
        return after_arguments(self)

    def free_axes(self) -> set[Axis]:
        """The axes along which its value changes."""
        free: dict[Term, set[Axis]] = {}
        for term in self.parts():
            inner, own = set[Axis]().union(*(free[x] for x in term.args)), set(leaves(term.axes))
            free[term] = inner - own if term.op in REDUCTIONS else inner | own
        return free[self]


class Terms:
    """Makes terms. Equal ones are one object, so `is` compares formulas."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}

    def make(
        self,
        op: str,
        element: ElementType,
        *args: Term,
        axes: tuple[Axis, ...] = (),
        detail: Any = None,
    ) -> Term:
        if (simpler := self._simplified(op, element, args)) is not None:
            return simpler
        axes = tuple(leaves(axes))
        identity = (
            id(detail) if hasattr(detail, "dtype") else repr(detail) if op == "number" else detail
        )
        term = Term(op, element, args, axes, detail)
        return self._made.setdefault((op, element, args, axes, identity), term)

    def number(self, value: float, element: ElementType) -> Term:
        return self.make("number", element, detail=value)

    def size(self, size: Size) -> Term:
        return self.make("number" if isinstance(size, int) else "size", "i64", detail=size)

    def position(self, strides: Mapping[Axis, Size]) -> Term:
        moving = {
            x: n
            for axis, step in strides.items()
            if step != 0
            for x, n in dense_strides([axis], step).items()
        }
        if not moving:
            return self.number(0, "i64")
        return self.make("position", "i64", axes=tuple(moving), detail=tuple(moving.values()))

    def binary(self, op: str, a: Term, b: Term | float) -> Term:
        """`op` is `add`, `sub` or `mul`, for floats and integers alike."""
        b = b if isinstance(b, Term) else self.number(b, a.type)
        return self.make(f"arith.{op}{'i' if a.type.startswith('i') else 'f'}", a.type, a, b)

    def _simplified(self, op: str, element: str, args: tuple[Term, ...]) -> Term | None:
        if op in ("arith.addf", "arith.addi", "arith.subf", "arith.subi") and args[1].is_number(0):
            return args[0]
        if op in ("arith.addf", "arith.addi") and args[0].is_number(0):
            return args[1]
        if op in ("arith.mulf", "arith.muli") and any(arg.is_number(1) for arg in args):
            return args[args[0].is_number(1)]
        if op == "arith.muli" and any(arg.is_number(0) for arg in args):
            return self.number(0, args[0].type)
        if op == "arith.trunci" and args[0].op == "arith.extsi" and args[0].args[0].type == element:
            return args[0].args[0]
        if op == "math.exp" and _is_below_maximum(args[0]):
            return self.make("exp-nonpositive", "f32", *args)
        return None


def linear_form(term: Term) -> tuple[Strides, Size, list[tuple[Term, Size]]]:
    """An i64 as positions times strides, plus a size, plus other terms times sizes."""
    strides: Strides = {}
    constant: Size = 0
    others: list[tuple[Term, Size]] = []
    pending: list[tuple[Term, Size]] = [(term, 1)]
    while pending:
        part, factor = pending.pop()
        sizes = [x for x in part.args if x.op in ("number", "size")]
        if part.op in ("number", "size"):
            constant += factor * part.detail
        elif part.op == "position":
            strides |= {x: strides.get(x, 0) + factor * n for x, n in part.strides.items()}
        elif part.op in ("arith.addi", "arith.subi"):
            pending += [
                (part.args[0], factor),
                (part.args[1], -factor if "sub" in part.op else factor),
            ]
        elif part.op == "arith.muli" and sizes:
            pending.append((part.args[part.args[0] is sizes[0]], factor * sizes[0].detail))
        else:
            others.append((part, factor))
    return strides, constant, others


def _is_below_maximum(term: Term) -> bool:
    if term.op != "arith.subf" or term.type != "f32":
        return False
    return term.args[1].op == "max" and term.args[1].args[0] is term.args[0]
