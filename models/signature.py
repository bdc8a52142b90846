"""A dispatch's `LinalgOpInfo` as plain data: no names, no weights, no constant's value."""

import re
from collections import Counter
from functools import cache, cached_property
from math import prod
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, computed_field, model_validator

from .elements import ElementType, width
from .kernels.families import Kernel
from .values import Record, digest, is_none

MAX_LOOPS = 12
MAX_OPS = 32
MAX_OPERANDS = 32
MAX_STEPS = 512

_TERM = r"(d[0-9]{1,2}( \* [0-9]{1,6})?|[0-9]{1,9})"
Index = Annotated[str, Field(pattern=rf"^{_TERM}( \+ {_TERM}){{0,5}}$", examples=["d1 * 2 + d4"])]
Size = Annotated[int, Field(ge=1, le=2**32)]
Shape = Annotated[tuple[Size, ...], Field(max_length=MAX_LOOPS)]
Position = Annotated[int, Field(ge=0, le=MAX_OPERANDS + MAX_STEPS)]
Positions = Annotated[tuple[Position, ...], Field(max_length=MAX_LOOPS)]
# A number counts through the op's operands and then its steps; a type stands for a constant.
Argument = Position | ElementType
OpKind = Literal[
    "generic", "fill", "matmul", "batch_matmul", "mmt4d", "batch_mmt4d", "pack", "unpack"
]


@cache
def strides_of(index: str) -> dict[int, int]:
    """How far each loop moves an index: `d1 * 2 + d4` gives `{1: 2, 4: 1}`."""
    return {int(loop): int(step or 1) for loop, step in re.findall(r"d(\d+)(?: \* (\d+))?", index)}


class Loop(Record):
    size: Size
    kind: Literal["parallel", "reduction"] = "parallel"


class Operand(Record):
    shape: Shape
    type: ElementType
    map: Annotated[tuple[Index, ...], Field(max_length=MAX_LOOPS)] = Field(
        description="The indexing map's results, one for each dimension."
    )
    origin: Literal["input", "constant", "empty"] | Position = Field(
        default="input",
        description="Where the data comes from; a number is the op that produces it.",
    )
    output: bool = False

    @cached_property
    def loops(self) -> frozenset[int]:
        return frozenset(loop for index in self.map for loop in strides_of(index))

    @cached_property
    def strides(self) -> dict[int, int]:
        """Elements between neighbours along each loop, in row-major memory."""
        strides: Counter[int] = Counter()
        for dimension, index in enumerate(self.map):
            for loop, step in strides_of(index).items():
                strides[loop] += step * prod(self.shape[dimension + 1 :])
        return dict(strides)

    @property
    def bytes(self) -> int:
        return prod(self.shape) * width(self.type)

    @property
    def in_memory(self) -> bool:
        """Whether the dispatch loads it, as opposed to computing it."""
        return self.origin in ("input", "constant")

    def loop_of(self, dimension: int) -> int | None:
        """The loop that alone indexes a dimension."""
        name = self.map[dimension].removeprefix("d")
        return int(name) if name != self.map[dimension] and name.isdigit() else None


class Step(Record):
    """One scalar operation of an op's body."""

    op: str = Field(pattern=r"^[a-z_]{1,24}\.[a-z0-9_.]{1,32}$", examples=["arith.mulf"])
    type: ElementType
    args: tuple[Argument, ...] = Field(default=(), max_length=MAX_LOOPS)
    detail: tuple[Annotated[int, Field(ge=0, le=2**32)], ...] | None = Field(
        default=None,
        max_length=MAX_LOOPS,
        description="A gather's table shape, an index's loop, or a comparison's predicate.",
    )


class Packing(Record):
    dimensions: Positions
    tiles: Shape
    permutation: Positions


class Op(Record):
    """One loop nest."""

    kind: OpKind = "generic"
    loops: tuple[Loop, ...] = Field(max_length=MAX_LOOPS)
    operands: tuple[Operand, ...] = Field(min_length=1, max_length=MAX_OPERANDS)
    body: tuple[Step, ...] = Field(default=(), max_length=MAX_STEPS)
    yields: tuple[Argument, ...] = Field(default=(), max_length=MAX_OPERANDS)
    packing: Packing | None = None

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(loop.size for loop in self.loops)

    @cached_property
    def parallel(self) -> tuple[int, ...]:
        return tuple(i for i, loop in enumerate(self.loops) if loop.kind == "parallel")

    @cached_property
    def reductions(self) -> tuple[int, ...]:
        return tuple(i for i, loop in enumerate(self.loops) if loop.kind == "reduction")

    @cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if not operand.output)

    @cached_property
    def result(self) -> Operand:
        return next(operand for operand in self.operands if operand.output)

    @property
    def iterations(self) -> int:
        return prod(self.sizes)

    @cached_property
    def windows(self) -> tuple[int, ...]:
        """Reduction loops that slide over an input, as a filter's do."""
        return tuple(filter(self.slides, self.reductions))

    def slides(self, loop: int) -> bool:
        """Whether a loop is added to another in an input's index."""
        indices = (strides_of(index) for operand in self.inputs for index in operand.map)
        return any(loop in index and len(index) > 1 for index in indices)

    @cached_property
    def is_contraction(self) -> bool:
        """A sum of products of two operands: any matmul or convolution."""
        multiplies = any(step.op in ("arith.mulf", "arith.muli") for step in self.body)
        return multiplies and bool(self.reductions) and sum(bool(x.loops) for x in self.inputs) == 2

    def type_of(self, argument: Argument) -> ElementType:
        if isinstance(argument, str):
            return argument
        return (*self.operands, *self.body)[argument].type

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        outputs = [operand.output for operand in self.operands]
        if not outputs[-1] or outputs != sorted(outputs):
            raise ValueError("operands list the inputs first and then at least one output")
        if (self.packing is None) == (self.kind in ("pack", "unpack")):
            raise ValueError("pack and unpack ops have a packing, and no others")
        for operand in self.operands:
            if len(operand.map) != len(operand.shape):
                raise ValueError("an operand's map has one result for each dimension of its shape")
            if any(loop >= len(self.loops) for loop in operand.loops):
                raise ValueError(f"the map {list(operand.map)} names a loop that does not exist")
        for defined, args in enumerate([*(step.args for step in self.body), self.yields]):
            if any(isinstance(a, int) and a >= len(self.operands) + defined for a in args):
                raise ValueError("the body uses a value before it is computed")
        return self


class Signature(Op):
    """The root op, whose loops a scheme tiles, and the ops fused before and after it."""

    before: tuple[Op, ...] = Field(default=(), max_length=MAX_OPS)
    after: tuple[Op, ...] = Field(default=(), max_length=MAX_OPS)
    kernel: Kernel | None = Field(
        default=None,
        exclude_if=is_none,
        description="What a generated kernel computes. The other fields then follow from it.",
    )

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return (*self.before, self, *self.after)

    @property
    def iterations(self) -> int:
        return prod(self.sizes) * (self.kernel.repeats if self.kernel else 1)

    @cached_property
    def key(self) -> str:
        if self.kernel:
            return digest(
                self.kernel.family, self.kernel.model_dump(mode="json", exclude_defaults=True)
            )
        return digest(self.model_dump(mode="json", exclude_defaults=True, exclude=set(_DERIVED)))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.key == other.key

    @computed_field
    @cached_property
    def op_counts(self) -> dict[str, dict[str, int]]:
        """How often each scalar op occurs with each result type, fused ops included."""
        counts: dict[str, Counter[str]] = {}
        fused = [x for x in self.kernel.fused_steps if "." in x.op] if self.kernel else []
        for step in (*fused, *(step for op in self.ops for step in op.body)):
            counts.setdefault(step.op, Counter())[step.type] += 1
        return {name: dict(types) for name, types in sorted(counts.items())}

    @computed_field
    @property
    def is_reduction(self) -> bool:
        return bool(self.reductions)

    @computed_field
    @property
    def is_transpose(self) -> bool:
        written = [index for index in self.result.map if strides_of(index)]
        return not self.reductions and any(
            sorted(operand.map) == sorted(written) and list(operand.map) != written
            for operand in self.inputs
        )

    @cached_property
    def family(self) -> str:
        """What a person would call it."""
        if self.kernel:
            return self.kernel.name
        if self.packing:
            return self.kind
        if self.windows:
            return "convolution" if self.is_contraction else "pooling"
        if self.reductions:
            return "matmul" if self.is_contraction else "reduction"
        return "transpose" if self.is_transpose else "elementwise"

    @property
    def summary(self) -> str:
        types = dict.fromkeys(operand.type for operand in self.operands)
        if self.kernel:
            return f"{self.family} {'x'.join(map(str, self.sizes))} {self.kernel.types_text}"
        return f"{self.family} {'x'.join(map(str, self.sizes))} {'x'.join(types)}"

    @property
    def ops_text(self) -> str:
        counts = self.op_counts.items()
        return ", ".join(
            f"{n} {op.partition('.')[2]}.{kind}" for op, by in counts for kind, n in by.items()
        )

    @cached_property
    def memory_bytes(self) -> int:
        """The least that the dispatch must load and store."""
        if self.kernel:
            return self.kernel.memory_bytes
        loaded = dict.fromkeys(x for op in self.ops for x in op.operands if x.in_memory)
        return sum(operand.bytes for operand in loaded) + self.ops[-1].result.bytes

    @model_validator(mode="before")
    @classmethod
    def _drop_derived(cls, data: Any) -> Any:
        """So that a signature reads back as it was printed."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in cast(dict[str, Any], data).items() if k not in _DERIVED}

    @model_validator(mode="after")
    def _check_kernel(self) -> Self:
        if self.kernel:
            sizes = self.kernel.run_time_sizes
            if self.sizes != self.kernel.sizes or len(sizes) > len({x.argument for x in sizes}):
                raise ValueError("a kernel's sizes contradict each other, or its signature's loops")
        return self

    @model_validator(mode="after")
    def _check_origins(self) -> Self:
        for position, op in enumerate(self.ops):
            if any(isinstance(x.origin, int) and x.origin >= position for x in op.operands):
                raise ValueError("an operand's origin must be an earlier op")
        return self


_DERIVED = ("op_counts", "is_reduction", "is_transpose")


def kernel_signature(kernel: Kernel) -> Signature:
    """Its loops are the rows, columns and depth that the kernel's schemes tile."""
    rows, columns, depth = kernel.sizes
    result = kernel.results[0].element
    return Signature(
        loops=(Loop(size=rows), Loop(size=columns), Loop(size=depth, kind="reduction")),
        operands=(
            Operand(shape=(), type=kernel.element, map=()),
            Operand(shape=(), type=result, map=(), origin="empty", output=True),
        ),
        kernel=kernel,
    )
