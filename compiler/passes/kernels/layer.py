"""A layer that a kernel can compute, and the collecting of its inputs and fused program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite

import numpy as np

from ....models.elements import ElementType, is_float
from ....models.kernels.families import Kernel
from ....models.kernels.program import (
    REDUCTIONS,
    SCALAR_OPS,
    Extent,
    FusedOperand,
    FusedProgram,
    FusedStep,
    RunTimeSize,
)
from ...iree.mlir import IrValue
from ...kernels.family import Arrays
from .axes import Axis, Unsupported, leaves, size_of
from .constants import evaluate
from .sizes import is_fixed
from .terms import Term
from .tracing import Tracer

# Floats up to this, if whole, are part of a signature. Others are data, as weights are.
_LARGEST_LITERAL = 256
_CONVERSIONS = ("arith.fptosi", "arith.fptoui")


@dataclass(frozen=True)
class Input:
    """A run-time tensor, which is transposed first if the two orders differ."""

    tensor: IrValue
    stored: list[Axis]
    wanted: list[Axis]
    element: ElementType


@dataclass
class Operands:
    """What a kernel is called with, by the names that its code uses."""

    tracer: Tracer
    inputs: dict[str, Input] = field(default_factory=dict[str, Input])
    arrays: Arrays = field(default_factory=Arrays)
    sizes: list[int] = field(default_factory=list[int])
    """Those known only at run time."""

    def extent(self, axes: Sequence[Axis]) -> Extent:
        return self._extent(size_of(axes))

    def add(self, name: str, term: Term, order: list[Axis], element: ElementType | None = None):
        """A constant or a plain read, dense over these axes."""
        if term.is_constant:
            self.arrays[name] = evaluate(term, require_fixed(order))
        elif term.op == "read" and set(stored := leaves(term.axes)) == set(order):
            self.inputs[name] = Input(term.tensor, stored, order, element or term.type)
        else:
            raise Unsupported

    def add_whole(self, name: str, term: Term) -> Extent:
        """A tensor that is passed as it is stored; gives the number of its elements."""
        self.inputs[name] = Input(term.tensor, [], [], term.type)
        return self._extent(self.tracer.sizes.count(term.tensor))

    def _extent(self, size: int) -> Extent:
        if is_fixed(size):
            return size
        self.sizes += [size] * (size not in self.sizes)
        return RunTimeSize(argument=self.sizes.index(size), typical=self.tracer.sizes.typical(size))


@dataclass(frozen=True)
class Layer:
    kernel: Kernel
    operands: Operands
    order: list[Axis]
    """The axes of its result, as the kernel lays it out."""


def require_fixed(axes: list[Axis]) -> list[Axis]:
    if not is_fixed(size_of(axes)):
        raise Unsupported
    return axes


def merged_loops(terms: Sequence[Term], rows: list[Axis]) -> list[list[Axis]]:
    """The row axes in runs that every operand has either whole, or not at all."""
    parts = (x for term in terms for x in term.parts() if x.op in ("read", "lookup", "index"))
    reads = [set(leaves(x.axes)) for x in parts]
    runs: list[list[Axis]] = []
    for axis in rows:
        if not runs or any((axis in read) != (runs[-1][-1] in read) for read in reads):
            runs.append([])
        runs[-1].append(axis)
    return runs or [[]]


class ProgramWriter:
    """Turns terms into the steps of a fused program over some loops."""

    def __init__(self, operands: Operands, loops: list[list[Axis]], name: str = "fused") -> None:
        self._operands, self._loops, self._name = operands, loops, name
        self._terms = operands.tracer.terms
        self._steps: list[FusedStep] = []
        self._read: list[FusedOperand] = []
        self._scalars: list[float] = []
        self._positions: dict[Term, int] = {}
        self._rounds = False

    def program(self, *results: Term) -> FusedProgram:
        self._rounds = any(
            x.op in _CONVERSIONS and not x.is_constant for y in results for x in y.parts()
        )
        positions = tuple(map(self.step, results))
        if self._scalars:
            self._operands.arrays[f"{self._name}_scalars"] = np.array(self._scalars, np.float32)
        return FusedProgram(
            loops=tuple(map(self._operands.extent, self._loops)),
            operands=tuple(self._read),
            steps=tuple(self._steps),
            results=positions,
        )

    def take_from_kernel(self, term: Term) -> None:
        """Makes the term the kernel's own sums."""
        self._positions[term] = self._add("sums", term)

    def step(self, term: Term) -> int:
        if term not in self._positions:
            self._positions[term] = self._new_step(term)
        return self._positions[term]

    def _new_step(self, term: Term) -> int:
        if term.type == "index":
            raise Unsupported
        if term.is_constant and (position := self._constant(term)) is not None:
            return position
        if term.op == "read":
            return self._operand(term)
        if term.tensor is not None:
            if term.op == "lookup" and leaves(term.axes) != self._loops[-1]:
                raise Unsupported
            args = tuple(map(self.step, term.args))
            elements = self._operands.add_whole(f"{self._name}{len(self._read)}", term)
            self._read.append(FusedOperand(type=term.type, layout=(), elements=elements))
            return self._add(term.op, term, args, len(self._read) - 1)
        if term.op in REDUCTIONS:
            if set(leaves(term.axes)) != set(self._loops[-1]) or term.type != "f32":
                raise Unsupported
        elif term.op == "arith.divf" and self._divisor_is_reused(term):
            one = self._terms.number(1, term.type)
            inverse = self._terms.make("arith.divf", term.type, one, term.args[1])
            return self.step(self._terms.binary("mul", term.args[0], inverse))
        elif not (term.op in SCALAR_OPS or term.op.endswith(("sums", "nonpositive"))):
            raise Unsupported
        return self._add(term.op, term, tuple(map(self.step, term.args)), term.detail or 0)

    def _divisor_is_reused(self, term: Term) -> bool:
        """A product is quicker, but may round otherwise, which would show in whole numbers."""
        lanes = set(self._loops[-1])
        dividend, divisor = (bool(arg.free_axes() & lanes) for arg in term.args)
        return dividend and not divisor and not self._rounds and term.type == "f32"

    def _constant(self, term: Term) -> int | None:
        """None if NumPy cannot compute it, which leaves that to the kernel."""
        try:
            if term.free_axes():
                return self._operand(term)
            number = evaluate(term, []).item()
        except Unsupported:
            if not term.args:
                raise
            return None
        whole = isfinite(number) and number == int(number) and abs(number) <= _LARGEST_LITERAL
        if whole or not is_float(term.type):
            return self._add("literal", term, number=int(number))
        if term.type != "f32":
            raise Unsupported
        self._scalars.append(number)
        return self._add("scalar", term, number=len(self._scalars) - 1)

    def _operand(self, term: Term) -> int:
        free = term.free_axes()
        layout = tuple(i for i, axes in enumerate(self._loops) if free & set(axes))
        order = [axis for i in layout for axis in self._loops[i]]
        self._operands.add(f"{self._name}{len(self._read)}", term, order)
        self._read.append(FusedOperand(type=term.type, layout=layout, constant=term.is_constant))
        return self._add("read", term, number=len(self._read) - 1)

    def _add(self, op: str, term: Term, args: tuple[int, ...] = (), number: int = 0) -> int:
        self._steps.append(FusedStep(op=op, type=term.type, args=args, number=number))
        return len(self._steps) - 1
