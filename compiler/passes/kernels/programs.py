"""Turns terms into the steps of a kernel's fused program."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from ....models.elements import ElementType, is_float
from ....models.kernels.program import (
    REDUCTIONS,
    SCALAR_OPS,
    FusedOperand,
    FusedProgram,
    FusedStep,
    RunTimeSize,
)
from .axes import Axis, Strides, Unsupported, dense_strides, leaves, size_of, stride_of
from .constants import evaluate
from .operands import Operands
from .terms import Term, Terms

# Floats up to this, if whole, are part of a signature. Others are data, as weights are.
_LARGEST_LITERAL = 256
_CONVERSIONS = ("arith.fptosi", "arith.fptoui", "math.floor", "math.ceil", "math.roundeven")


def merged_loops(terms: Sequence[Term], axes: list[Axis]) -> list[list[Axis]]:
    """The axes in runs along which every operand and position moves evenly."""
    parts = [x for term in terms for x in term.parts() if x.op in ("read", "position")]
    moves = [(x.strides, x.array is not None) for x in parts]
    runs: list[list[Axis]] = []
    for axis in axes:
        pair = [*runs[-1][-1:], axis] if runs else []
        even = (
            len({x in strides for x in pair}) == 1
            if is_array
            else stride_of(pair, strides) is not None
            for strides, is_array in moves
        )
        if not runs or not all(even):
            runs.append([])
        runs[-1].append(axis)
    return runs or [[]]


class ProgramWriter:
    def __init__(
        self, operands: Operands, terms: Terms, loops: list[list[Axis]], name: str = "fused"
    ) -> None:
        self._operands, self._terms, self._loops, self._name = operands, terms, loops, name
        self._steps: list[FusedStep] = []
        self._read: list[FusedOperand] = []
        self._scalars: list[float] = []
        self._sizes: list[RunTimeSize] = []
        self._numbers: dict[Term, int] = {}
        self._whole: dict[int, int] = {}
        self._rounds = False

    def program(self, *results: Term, spread: bool = True) -> FusedProgram:
        """With `spread`, a result has a value for each point of the last loop."""
        self._rounds = any(
            x.op in _CONVERSIONS and not x.is_constant for y in results for x in y.parts()
        )
        numbers = [self.step(result) for result in results]
        program = self._program(numbers)
        if spread and not program.is_vector(numbers[0]):
            program = self._program([self._add("spread", results[0].type, numbers[0])])
        if self._scalars:
            self._operands.arrays[f"{self._name}_scalars"] = np.array(self._scalars, np.float32)
        return program

    def take_from_kernel(self, term: Term) -> None:
        """Makes the term the kernel's own sums."""
        self._numbers[term] = self._add("sums", term.type)

    def step(self, term: Term) -> int:
        if term not in self._numbers:
            self._numbers[term] = self._new_step(term)
        return self._numbers[term]

    def _program(self, results: list[int]) -> FusedProgram:
        return FusedProgram(
            loops=tuple(map(self._operands.extent, self._loops)),
            operands=tuple(self._read),
            steps=tuple(self._steps),
            results=tuple(results),
            sizes=tuple(self._sizes),
        )

    def _new_step(self, term: Term) -> int:
        if term.op == "position":
            return self._position(term.strides)
        if term.op == "size":
            self._sizes.append(self._operands.run_time_size(term.detail))
            return self._add("size", "i64", number=len(self._sizes) - 1)
        if term.is_constant and (number := self._constant(term)) is not None:
            return number
        if term.op == "read":
            return self._operand(term)
        if term.op == "element":
            return self._element(term)
        if term.op.startswith("overall"):
            return self._add(term.op, term.type, number=self._whole_operand(term))
        if term.op in REDUCTIONS:
            if set(leaves(term.axes)) != set(self._loops[-1]) or term.type in ("f16", "bf16"):
                raise Unsupported
        elif term.op == "arith.divf" and self._divisor_is_reused(term):
            one = self._terms.number(1, term.type)
            inverse = self._terms.make("arith.divf", term.type, one, term.args[1])
            return self.step(self._terms.binary("mul", term.args[0], inverse))
        elif not (term.op in SCALAR_OPS or term.op.endswith(("sums", "nonpositive"))):
            raise Unsupported(f"no kernel computes {term.op}")
        return self._add(term.op, term.type, *map(self.step, term.args), number=term.detail or 0)

    def _position(self, strides: Strides) -> int:
        total: int | None = None
        for loop, run in enumerate(self._loops):
            even = stride_of(run, strides) is not None
            for part in [run] if even else [[axis] for axis in run]:
                if (stride := stride_of(part, strides)) == 0 or stride is None:
                    continue
                at = self._add("position", "i64", number=loop)
                if not even:
                    inner = self._terms.size(dense_strides(run)[part[0]])
                    at = self._add("arith.divui", "i64", at, self.step(inner))
                    at = self._add(
                        "arith.remui", "i64", at, self.step(self._terms.size(size_of(part)))
                    )
                if stride != 1:
                    at = self._add("arith.muli", "i64", at, self.step(self._terms.size(stride)))
                total = at if total is None else self._add("arith.addi", "i64", total, at)
        if not strides.keys() <= {axis for run in self._loops for axis in run}:
            raise Unsupported
        return self._add("literal", "i64") if total is None else total

    def _element(self, term: Term) -> int:
        """One vector load where the last loop runs along the tensor, and else a load a lane."""
        terms, lanes = self._terms, self._loops[-1]
        linear, *others = term.args
        strides = linear.strides if linear.op == "position" else {}
        runs_along = stride_of(lanes, strides) == 1
        runs_along = runs_along and not any(x.free_axes() & set(lanes) for x in others)
        if runs_along:
            linear = terms.position({x: n for x, n in strides.items() if x not in lanes})
        for other in others:
            linear = terms.binary("add", linear, other)
        op, offset = "lookup" if runs_along else "gather", self.step(linear)
        return self._add(op, term.type, offset, number=self._whole_operand(term))

    def _whole_operand(self, term: Term) -> int:
        if id(term.detail) not in self._whole:
            self._whole[id(term.detail)] = len(self._read)
            elements = self._operands.add_whole(f"{self._name}{len(self._read)}", term)
            constant = term.tensor is None
            self._read.append(
                FusedOperand(type=term.type, layout=(), constant=constant, elements=elements)
            )
        return self._whole[id(term.detail)]

    def _divisor_is_reused(self, term: Term) -> bool:
        """A product is quicker, but may round otherwise, which would show in whole numbers.

        A kernel's own sums differ from the model's by as much already.
        The inverse of a tiny divisor overflows, so only sums, roots and constants are inverted.
        """
        lanes, divisor = set(self._loops[-1]), term.args[1]
        is_reused = bool(term.args[0].free_axes() & lanes) and not divisor.free_axes() & lanes
        of_weights = divisor.op == "sum" and divisor.args[0].op == "exp-nonpositive"
        is_number = divisor.op == "number" and 2**-100 < abs(divisor.detail) < 2**100
        is_tame = of_weights or is_number or divisor.op == "math.sqrt"
        may_round = not self._rounds or any(x.op == "sums" for x in term.args[0].parts())
        return is_reused and is_tame and may_round and term.type == "f32"

    def _constant(self, term: Term) -> int | None:
        """None leaves it to the kernel: NumPy cannot compute it, or it follows from positions."""
        try:
            if axes := term.free_axes():
                spans_loops = sum(bool(axes & set(run)) for run in self._loops) > 1
                is_computed = not any(x.op in ("read", "element") for x in term.parts())
                return None if spans_loops and is_computed else self._operand(term)
            number = evaluate(term, []).item()
        except Unsupported:
            if not term.args:
                raise
            return None
        whole = isfinite(number) and number == int(number) and abs(number) <= _LARGEST_LITERAL
        if (whole and repr(number) != "-0.0") or not is_float(term.type):
            return self._add("literal", term.type, number=int(number))
        if term.type != "f32":
            return self._operand(term)
        self._scalars.append(number)
        return self._add("scalar", "f32", number=len(self._scalars) - 1)

    def _operand(self, term: Term) -> int:
        """A tensor is read where it lies if it holds whole loops, with the last one innermost."""
        free, last = term.free_axes(), len(self._loops) - 1
        layout = [i for i, axes in enumerate(self._loops) if free & set(axes)]
        if term.tensor is not None:
            stored = leaves(term.axes)
            as_stored = sorted(
                layout, key=lambda i: stored.index(next(x for x in self._loops[i] if x in free))
            )
            if (
                last not in as_stored[:-1]
                and [x for i in as_stored for x in self._loops[i]] == stored
            ):
                layout = as_stored
            elif free != {axis for i in layout for axis in self._loops[i]}:
                offset = self._terms.position(term.strides)
                return self._element(
                    self._terms.make("element", term.type, offset, detail=term.tensor)
                )
        order = [axis for i in layout for axis in self._loops[i]]
        self._operands.add(f"{self._name}{len(self._read)}", term, order)
        self._read.append(
            FusedOperand(type=term.type, layout=tuple(layout), constant=term.is_constant)
        )
        return self._add("read", term.type, number=len(self._read) - 1)

    def _add(self, op: str, element: ElementType, *args: int, number: int = 0) -> int:
        self._steps.append(FusedStep(op=op, type=element, args=args, number=number))
        return len(self._steps) - 1
