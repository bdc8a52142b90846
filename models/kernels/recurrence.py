"""The time loop of an LSTM, a GRU or a plain recurrent cell."""

from typing import Literal

from pydantic import Field

from .cell import Cell
from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, RunTimeSize, typical

OptionalOperand = Literal["lengths", "hidden", "memory", "peepholes", "bias"]
LARGEST_STATE = 2**14
_PRODUCTS_WORTH_A_THREAD = 2**19


class RecurrenceKernel(KernelDescription):
    """Its inputs are already multiplied by their weights. It gives the hidden state after every
    step, and each last state. Those past a sequence's length, or of an empty sequence, are 0.
    """

    family: Literal["recurrence"] = "recurrence"
    cell: Cell
    steps: Extent
    batch: Extent
    size: int = Field(ge=1, le=LARGEST_STATE, description="Of a state.")
    given: tuple[OptionalOperand, ...] = Field(default=(), max_length=5)
    constant_weights: bool = True

    @property
    def name(self) -> str:
        return self.cell.kind.upper()

    @property
    def directions(self) -> int:
        return len(self.cell.directions)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(self.batch), self.cell.gates * self.size, self.size

    @property
    def repeats(self) -> int:
        return typical(self.steps) * self.directions

    @property
    def text(self) -> str:
        ways = ", both ways" * (self.directions > 1)
        steps = f"{typical(self.batch)}x{typical(self.steps)} steps"
        return f"{self.name} of {self.size}, {steps}{ways}"

    @property
    def tensors(self) -> Tensors:
        ways, gates, size, state = self.directions, self.cell.gates, self.size, self.results[1]
        optional = {
            "lengths": KernelTensor((self.batch,), "i32"),
            "hidden": state,
            "memory": state,
            "peepholes": KernelTensor((ways, 3, size), "f32"),
            "bias": KernelTensor((ways, size), "f32"),
        }
        return {
            "projected": KernelTensor((self.steps, self.batch, ways, gates, size), "f32"),
            "weights": KernelTensor((ways, gates, size, size), "f32", self.constant_weights),
            **{name: optional[name] for name in self.given},
        }

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        state = (self.directions, self.batch, self.size)
        last = (KernelTensor(state, "f32") for _ in self.cell.states)
        return KernelTensor((self.steps, *state), "f32"), *last

    @property
    def weight_bytes(self) -> float:
        return self.tensors["weights"].bytes * self.constant_weights

    @property
    def activation_bytes(self) -> int:
        return self.memory_bytes - int(self.weight_bytes)

    @property
    def may_grow(self) -> bool:
        """A cell that a stream calls for each step must not wake other threads."""
        return isinstance(self.batch, RunTimeSize) and self.operations > _PRODUCTS_WORTH_A_THREAD
