"""Kernels that take turns on a band of rows, so that what they hand on stays in the cache."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .channelwise import Channelwise
from .description import RESULT_PROGRAM, KernelDescription, KernelTensor, Tensors
from .matmul import Matmul
from .program import Extent, FusedProgram
from .rows import Rows

MAX_STAGES = 3
Stage = Annotated[Matmul | Channelwise | Rows, Field(discriminator="family")]


class Chain(KernelDescription):
    """Each stage's result is the next one's image, and is called a middle.

    The stages share their run-time sizes. Their buffers' names begin with their `prefix`.
    """

    family: Literal["chain"] = "chain"
    stages: tuple[Stage, ...] = Field(min_length=2, max_length=MAX_STAGES)

    def prefix(self, stage: int) -> str:
        return "" if stage == len(self.stages) - 1 else f"stage{stage}_"

    @property
    def lead(self) -> int:
        """The stage with the most work, whose loops a scheme tiles."""
        return max(range(len(self.stages)), key=lambda i: self.stages[i].operations)

    @property
    def sliding(self) -> Channelwise | None:
        """The stage that needs whole lines of an image, if any."""
        return next((x for x in self.stages if isinstance(x, Channelwise)), None)

    @property
    def middles(self) -> list[KernelTensor]:
        return [x.results[0] for x in self.stages[:-1]]

    @property
    def name(self) -> str:
        return "chain"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.stages[self.lead].sizes

    @property
    def loop_names(self) -> tuple[str, str, str]:
        return self.stages[self.lead].loop_names

    @property
    def tensors(self) -> Tensors:
        return {
            self.prefix(i) + name: tensor
            for i, stage in enumerate(self.stages)
            for name, tensor in stage.tensors.items()
            if i == 0 or name != "image"
        }

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {self.prefix(i) + RESULT_PROGRAM: program_of(x) for i, x in enumerate(self.stages)}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return self.stages[-1].results

    @property
    def element(self) -> Literal["f32"]:
        return "f32"

    @property
    def text(self) -> str:
        return ", then ".join(x.text for x in self.stages)

    @property
    def operations(self) -> int:
        return sum(x.operations for x in self.stages)

    @property
    def weight_bytes(self) -> float:
        return sum(x.weight_bytes for x in self.stages)

    @property
    def activation_bytes(self) -> int:
        return sum(x.activation_bytes for x in self.stages) - 2 * sum(x.bytes for x in self.middles)

    @property
    def memory_bytes(self) -> int:
        return sum(x.memory_bytes for x in self.stages) - 2 * sum(x.bytes for x in self.middles)

    def _extents(self) -> list[Extent]:
        return [size for stage in self.stages for size in stage.run_time_sizes]

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_one_window = sum(isinstance(x, Channelwise) for x in self.stages) <= 1
        if not (has_one_window and all(hands_on(*pair) for pair in pairwise(self.stages))):
            raise ValueError("these kernels cannot take turns on bands of rows")
        return self


def program_of(stage: Stage) -> FusedProgram:
    return stage.programs[RESULT_PROGRAM]


def hands_on(first: Stage, second: Stage) -> bool:
    """Whether a band of the second's rows needs only a band of the first's result.

    Quantized layers stay apart, so that the check by layer sees each one's rounding.
    """
    program = program_of(first)
    if isinstance(second, Rows) or (isinstance(second, Matmul) and second.windows):
        return False
    if program.part or list(map(program.is_vector, program.results)) != [True]:
        return False
    middle, image = first.results[0], second.tensors["image"]
    is_same = (middle.count, middle.element) == (image.count, "f32")
    has_same_rows = isinstance(image.extents[-1], int) and middle.extents[-1] == image.extents[-1]
    return is_same and has_same_rows and _takes_bands(first) and _takes_bands(second)


def _takes_bands(stage: Stage) -> bool:
    """An extreme of a whole operand would be found anew for each band."""
    if any(step.op.startswith("overall-") for step in stage.fused_steps):
        return False
    if isinstance(stage, Matmul):
        is_plain = stage.constant_weights and stage.weights in ("f32", "f16", "bf16")
        return is_plain and stage.repeats == stage.taps
    return isinstance(stage, Rows) or (stage.input == "f32" and not stage.planar)
