"""Terms: one element of a tensor, as a formula over the elements of other tensors."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ....models.elements import ELEMENT_TYPES, ElementType
from ....models.kernels.program import REDUCTIONS
from ...iree.mlir import IrValue
from .axes import Axis, Unsupported, leaves


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is one of MLIR's scalar ops, or one of these.

    | op | is | `detail` |
    |---|---|---|
    | `read` | an element of a dense tensor, at `axes` | the IR's value, or an array |
    | `number` | a literal | its value |
    | `sum`, `max`, `min` | the first argument, reduced over `axes` | |
    | `overall-max`, `overall-min` | the extreme of all elements of a tensor | the IR's value |
    | `pad` | the first argument inside an image, and the second outside | |
    | `index`, `gather` | the position along `axes`; the element at the arguments | the array |
    | `lookup` | the element at `axes`, past the sum of the arguments | the IR's value |
    | `sums`, `row-sums`, `column-sums` | what a kernel computes at `axes` | |
    """

    op: str
    type: ElementType
    args: tuple["Term", ...] = ()
    axes: tuple[Axis, ...] = ()
    detail: Any = None

    @cached_property
    def is_constant(self) -> bool:
        if self.op == "read":
            return self.array is not None
        own = self.op in ("number", "index") or bool(self.args)
        return (
            own and self.op not in ("pad", "lookup") and all(arg.is_constant for arg in self.args)
        )

    @property
    def array(self) -> NDArray[Any] | None:
        return self.detail if hasattr(self.detail, "dtype") else None

    @property
    def tensor(self) -> IrValue | None:
        """The run-time tensor that this very term reads."""
        reads = self.op in ("read", "lookup") or self.op.startswith("overall")
        return self.detail if reads and self.array is None else None

    def is_number(self, number: float) -> bool:
        return self.op == "number" and self.detail == number

    def parts(self) -> Iterator["Term"]:
        """All terms within it, each once and after its arguments."""
        seen: set[Term] = set()

        def visit(term: Term) -> Iterator[Term]:
            if term not in seen:
                seen.add(term)
                for arg in term.args:
                    yield from visit(arg)
                yield term

        return visit(self)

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
        self, op: str, element: str, *args: Term, axes: tuple[Axis, ...] = (), detail: Any = None
    ) -> Term:
        if element not in ELEMENT_TYPES:
            raise Unsupported
        if (simpler := self._simplified(op, element, args)) is not None:
            return simpler
        axes = tuple(leaves(axes))
        identity = (
            id(detail) if hasattr(detail, "dtype") else repr(detail) if op == "number" else detail
        )
        term = Term(op, element, args, axes, detail)
        return self._made.setdefault((op, element, args, axes, identity), term)

    def number(self, value: float, element: str) -> Term:
        return self.make("number", element, detail=value)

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
            return self.number(0, element)
        if op == "arith.trunci" and args[0].op == "arith.extsi" and args[0].args[0].type == element:
            return args[0].args[0]
        if op in ("math.fpowi", "math.powf") and args[1].op == "number":
            square = self.binary("mul", args[0], args[0])
            powers = {1: args[0], 2: square, 3: self.binary("mul", square, args[0])}
            return powers.get(args[1].detail)
        if op == "math.exp" and _is_below_maximum(args[0]):
            return self.make("exp-nonpositive", element, *args)
        return None


def _is_below_maximum(term: Term) -> bool:
    if term.op != "arith.subf" or term.type != "f32":
        return False
    return term.args[1].op == "max" and term.args[1].args[0] is term.args[0]
