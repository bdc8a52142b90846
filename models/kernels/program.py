"""The elementwise work that is fused into a kernel, as plain data."""

from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from operator import not_
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import Field, model_validator

from ..elements import ElementType, width
from ..values import Json, Record, is_none

MAX_LOOPS = 12
MAX_OPERANDS = 16
MAX_STEPS = 256
MAX_RUN_TIME_SIZES = 32

Count = Annotated[int, Field(ge=1, le=2**31)]
Layout = Annotated[tuple[Annotated[int, Field(ge=0, lt=16)], ...], Field(max_length=16)]
"""The loops over which a tensor is dense, the outermost in memory first."""


class RunTimeSize(Record):
    argument: int = Field(
        ge=0, lt=MAX_RUN_TIME_SIZES, description="Which of the sizes that the caller passes."
    )
    typical: Count = Field(description="The size that the kernel is tuned for.")


Extent = Count | RunTimeSize


def typical(*extents: Extent) -> int:
    """The product of some extents, each at its typical size."""
    return prod(x if isinstance(x, int) else x.typical for x in extents)


def with_run_time_sizes(data: Any, change: Callable[[RunTimeSize], RunTimeSize]) -> Any:
    """A description's JSON, with each of its run-time sizes changed."""
    if isinstance(data, list):
        return [with_run_time_sizes(x, change) for x in cast(list[Any], data)]
    if not isinstance(data, dict):
        return data
    if "argument" in data:
        return change(RunTimeSize.model_validate(data)).to_json()
    return {key: with_run_time_sizes(x, change) for key, x in cast(Json, data).items()}


Leaf = Literal[
    "read",
    "lookup",
    "gather",
    "literal",
    "scalar",
    "position",
    "size",
    "sums",
    "row-sums",
    "column-sums",
]
Reduction = Literal["sum", "max", "min"]
Function = Literal["exp-nonpositive", "spread", "overall-max", "overall-min"]
_SCALAR_OPS = {
    "arith": "addf addi andi bitcast cmpf cmpi divf divsi divui extf extsi extui fptosi fptoui"
    " maximumf maxnumf maxsi maxui minimumf minnumf minsi minui mulf muli negf ori remsi remui"
    " select shli shrsi shrui sitofp subf subi truncf trunci uitofp xori",
    "math": "absf atan ceil cos erf exp expm1 floor fma log log1p roundeven rsqrt sin sqrt tanh",
}
SCALAR_OPS = frozenset(f"{x}.{op}" for x, ops in _SCALAR_OPS.items() for op in ops.split())
REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)
_OPS = SCALAR_OPS.union(get_args(Leaf), REDUCTIONS, get_args(Function))
_READS = ("read", "lookup", "gather", "overall-max", "overall-min")


class FusedOperand(Record):
    type: ElementType
    layout: Layout
    constant: bool = False
    elements: Extent | None = Field(
        default=None, description="For an operand that is reduced whole or looked up in."
    )


class FusedStep(Record):
    """One value of a program.

    | op | value |
    |---|---|
    | `read`, `overall-max`, `overall-min` | an element, or the extreme, of operand `number` |
    | `lookup` | its element at the last loop's position, past the sum of the arguments |
    | `gather` | its element at the offset that the argument gives, for each lane apart |
    | `position`, `size` | the position along loop `number`; entry `number` of the program's sizes |
    | `spread` | its argument, which is the same along the last loop, for each point of that |
    | `literal` | the whole number `number` |
    | `scalar` | entry `number` of the floats that the caller passes |
    | `sums`, `row-sums`, `column-sums` | what the kernel itself computed |
    | `sum`, `max`, `min` | its argument, reduced along the last loop |
    | `exp-nonpositive` | the exponential of an argument that is at most 0 |
    | `arith.…`, `math.…` | that op of MLIR's; `number` is a comparison's predicate |
    """

    op: str = Field(max_length=32)
    type: ElementType
    args: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(), max_length=3)
    number: int = Field(default=0, ge=-(2**63), lt=2**63)


class ResultPart(Record):
    """Where a result lies in a concatenation. The loops from `loop` on fill a part of each row."""

    loop: int = Field(ge=0, lt=MAX_LOOPS)
    start: int = Field(ge=0, le=2**31, description="The part's first column.")
    total: Count = Field(description="The columns of all parts.")


class FusedProgram(Record):
    """Steps that are evaluated at each point of some loops. Vectors run along the last loop."""

    loops: tuple[Extent, ...] = Field(min_length=1, max_length=MAX_LOOPS)
    operands: tuple[FusedOperand, ...] = Field(default=(), max_length=MAX_OPERANDS)
    steps: tuple[FusedStep, ...] = Field(min_length=1, max_length=MAX_STEPS)
    results: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1, max_length=2)
    sizes: tuple[RunTimeSize, ...] = Field(
        default=(), max_length=MAX_OPERANDS, exclude_if=not_, description="Those that steps use."
    )
    part: ResultPart | None = Field(default=None, exclude_if=is_none)

    @cached_property
    def varies(self) -> tuple[frozenset[int], ...]:
        """For each step, the loops along which its value changes."""
        every, found = frozenset(range(len(self.loops))), list[frozenset[int]]()
        for step in self.steps:
            loops = frozenset[int]().union(*(found[arg] for arg in step.args))
            if step.op == "read":
                loops = frozenset(self.operands[step.number].layout)
            elif step.op in ("lookup", "spread"):
                loops |= {len(self.loops) - 1}
            elif step.op == "position":
                loops = frozenset({step.number})
            elif step.op.endswith("sums"):
                loops = every
            elif step.op in REDUCTIONS:
                loops = every - {len(self.loops) - 1}
            found.append(loops)
        return tuple(found)

    def is_vector(self, step: int) -> bool:
        return len(self.loops) - 1 in self.varies[step]

    def has(self, op: str) -> bool:
        return any(step.op == op for step in self.steps)

    def needed_for(self, steps: Iterable[int]) -> set[int]:
        """These steps, and those that they use short of a reduction's argument."""
        needed = set(steps)
        for position in reversed(range(len(self.steps))):
            if position in needed and self.steps[position].op not in REDUCTIONS:
                needed.update(self.steps[position].args)
        return needed

    def operand_extents(self, operand: FusedOperand) -> tuple[Extent, ...]:
        whole = (operand.elements,) if operand.elements else ()
        return whole or tuple(self.loops[loop] for loop in operand.layout)

    def result_extents(self, result: int) -> tuple[Extent, ...]:
        """A result that does not vary along the last loop has one value a row."""
        return self.loops if self.is_vector(result) else self.loops[:-1]

    @property
    def scalars(self) -> int:
        return max((s.number + 1 for s in self.steps if s.op == "scalar"), default=0)

    @cached_property
    def memory_bytes(self) -> int:
        read = (typical(*self.operand_extents(x)) * width(x.type) for x in self.operands)
        written = (
            typical(*self.result_extents(x)) * width(self.steps[x].type) for x in self.results
        )
        return sum(read) + sum(written)

    def _reads_within(self, step: FusedStep) -> bool:
        if step.op not in _READS:
            return True
        operand = self.operands[step.number]
        if step.op == "read":
            lanes_last = len(self.loops) - 1 not in operand.layout[:-1]
            return operand.type == step.type and operand.elements is None and lanes_last
        least = typical(self.loops[-1]) if step.op == "lookup" else 1
        return operand.type == step.type and typical(operand.elements or 0) >= least

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for position, step in enumerate(self.steps):
            if step.op not in _OPS:
                raise ValueError(f"a kernel cannot compute {step.op}")
            if step.type == "i4":
                raise ValueError("a kernel cannot address elements of half a byte")
            if any(arg >= position for arg in step.args):
                raise ValueError("a step uses a value before it is computed")
            counts = {"scalar": MAX_STEPS, "position": len(self.loops), "size": len(self.sizes)}
            count = len(self.operands) if step.op in _READS else counts.get(step.op)
            if count is not None and not 0 <= step.number < count:
                raise ValueError("a step reads an operand that does not exist")
        if not all(map(self._reads_within, self.steps)):
            raise ValueError("a step reads more than its operand holds")
        if any(loop >= len(self.loops) for x in self.operands for loop in x.layout):
            raise ValueError("an operand's layout names a loop that does not exist")
        if any(result >= len(self.steps) for result in self.results):
            raise ValueError("a result names a step that does not exist")
        if self.part and not self._fits(self.part):
            raise ValueError("the result is no part of such a concatenation")
        return self

    def _fits(self, part: ResultPart) -> bool:
        inner, [result, *others] = self.loops[part.loop :], self.results
        is_fixed = bool(inner) and all(isinstance(x, int) for x in inner)
        is_within = is_fixed and part.start + typical(*inner) <= part.total
        return is_within and not others and self.is_vector(result)
