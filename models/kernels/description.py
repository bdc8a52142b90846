"""What every family says of a kernel. With a scheme, that is all that its generator needs."""

from abc import abstractmethod
from dataclasses import dataclass
from math import prod
from typing import Literal

from ..elements import ElementType, width
from ..values import Record
from .program import Extent, FusedProgram, FusedStep, RunTimeSize, typical

InputType = Literal["f32", "i8", "u8"]
WeightType = Literal["f32", "f16", "bf16", "i8", "u8", "u4"]


def stored_type(kind: InputType | WeightType) -> ElementType:
    """MLIR's integers have no sign."""
    return "i8" if kind in ("i8", "u8", "u4") else kind


@dataclass(frozen=True)
class KernelTensor:
    """A dense buffer that a kernel reads or writes."""

    extents: tuple[Extent, ...]
    element: ElementType
    constant: bool = False

    @property
    def count(self) -> int:
        """Its elements at the typical sizes."""
        return typical(*self.extents)

    @property
    def bytes(self) -> int:
        return self.count * width(self.element)


Tensors = dict[str, KernelTensor]
RESULT_PROGRAM = "fused"
"""The name of the program that gives a kernel's results, if one does."""


class KernelDescription(Record):
    """A family adds a `family` literal and its own fields, from which a signature's key is made.

    It must define the abstract properties. The others have defaults that suit a small family.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """What a person would call it."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int, int]:
        """The typical rows, columns and depth that a scheme tiles."""

    @property
    def loop_names(self) -> tuple[str, str, str]:
        """What `sizes` counts."""
        return "rows", "columns", "depth"

    @property
    @abstractmethod
    def tensors(self) -> Tensors:
        """What it reads besides its programs' operands, by the names that `Code.input` takes."""

    @property
    def programs(self) -> dict[str, FusedProgram]:
        """By the name with which their operands' names begin."""
        return {}

    @property
    @abstractmethod
    def results(self) -> tuple[KernelTensor, ...]:
        """What it writes. `Code.output` knows them as `result0`, `result1` and so on."""

    @property
    def repeats(self) -> int:
        """How often the loops of `sizes` run."""
        return 1

    @property
    def element(self) -> ElementType:
        """The type of its main input."""
        return next(iter(self.tensors.values()), self.results[0]).element

    @property
    def text(self) -> str:
        """For reports, in the words and sizes of the model."""
        return f"{self.name} {sizes_text(*self.sizes[:2])}"

    @property
    def types_text(self) -> str:
        return self.element

    @property
    def operations(self) -> int:
        """A multiply-add is one, as is any other scalar step."""
        return prod(self.sizes) * self.repeats

    @property
    def multiplied_type(self) -> ElementType:
        """The type at whose rate the machine does those operations."""
        return "f32"

    @property
    def weight_bytes(self) -> float:
        """Of the constants that are too large to stay in the near caches between calls."""
        return 0

    @property
    def activation_bytes(self) -> int:
        """What it loads and stores besides those."""
        return self.memory_bytes

    @property
    def has_narrow_weights(self) -> bool:
        """Whether they are stored in fewer bits than they are multiplied in."""
        return False

    @property
    def rounds_inputs(self) -> bool:
        """Whether it rounds floats to bytes of its own accord."""
        return False

    @property
    def inputs(self) -> Tensors:
        """Its own tensors and its programs' operands."""
        found = dict(self.tensors)
        for prefix, program in self.programs.items():
            found |= {f"{prefix}{i}": x for i, x in enumerate(_operands_of(program))}
        return found

    @property
    def fused_steps(self) -> tuple[FusedStep, ...]:
        """Those of the program that gives its results."""
        program = self.programs.get(RESULT_PROGRAM)
        return program.steps if program else ()

    @property
    def run_time_sizes(self) -> list[RunTimeSize]:
        return list(dict.fromkeys(x for x in self._extents() if isinstance(x, RunTimeSize)))

    @property
    def may_grow(self) -> bool:
        """Whether a call may have far more units of work than the typical one."""
        program = self.programs.get(RESULT_PROGRAM)
        extents = program.loops if program else self._extents()
        return any(isinstance(x, RunTimeSize) for x in extents)

    @property
    def result_bytes(self) -> int:
        """Its results, and what the program that gives them reads."""
        program = self.programs.get(RESULT_PROGRAM)
        return program.memory_bytes if program else sum(x.bytes for x in self.results)

    @property
    def memory_bytes(self) -> int:
        """The least that it must load and store."""
        return sum(x.bytes for x in self.tensors.values()) + self.result_bytes

    def _extents(self) -> list[Extent]:
        """A family adds any that are no side of a tensor."""
        sides = [size for x in (*self.inputs.values(), *self.results) for size in x.extents]
        return sides + [
            size for program in self.programs.values() for size in (*program.loops, *program.sizes)
        ]


def results_of(program: FusedProgram) -> tuple[KernelTensor, ...]:
    """For a part of a concatenation, the whole."""
    if part := program.part:
        element = program.steps[program.results[0]].type
        return (KernelTensor((*program.loops[: part.loop], part.total), element),)
    return tuple(
        KernelTensor(program.result_extents(x), program.steps[x].type) for x in program.results
    )


def _operands_of(program: FusedProgram) -> list[KernelTensor]:
    return [KernelTensor(program.operand_extents(x), x.type, x.constant) for x in program.operands]


def sizes_text(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def check_epilogue(epilogue: FusedProgram, rows: tuple[Extent, ...], columns: Extent) -> None:
    """Signatures come from the network too, and the code trusts its sizes."""
    fits = typical(*epilogue.loops[:-1]) == typical(*rows) and epilogue.loops[-1] == columns
    if not fits or len(epilogue.results) != 1 or not epilogue.is_vector(epilogue.results[0]):
        raise ValueError("the epilogue must give one result for each of the kernel's sums")


def check_fill(epilogue: FusedProgram, fill: int | None, element: ElementType) -> None:
    fitting = [
        i for i, x in enumerate(epilogue.steps) if x.type == element and not epilogue.varies[i]
    ]
    if fill not in (None, *fitting):
        raise ValueError("the padding must be one number of the image's type")
