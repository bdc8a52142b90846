"""What a recurrent cell computes at each step, as plain data."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..values import Record

CellKind = Literal["lstm", "gru", "rnn"]
ActivationName = Literal[
    "sigmoid",
    "tanh",
    "relu",
    "affine",
    "leakyrelu",
    "thresholdedrelu",
    "scaledtanh",
    "hardsigmoid",
    "elu",
    "softsign",
    "softplus",
]
_Finite = Annotated[float, Field(gt=-3.5e38, lt=3.5e38)]
GATES: dict[CellKind, int] = {"lstm": 4, "gru": 3, "rnn": 1}
ACTIVATIONS: dict[CellKind, tuple[ActivationName, ...]] = {
    "lstm": ("sigmoid", "tanh", "tanh"),
    "gru": ("sigmoid", "tanh"),
    "rnn": ("tanh",),
}
"""The usual ones: for the gates, for the candidate, and for an LSTM's output."""


class CellActivation(Record):
    name: ActivationName
    alpha: _Finite = 0
    beta: _Finite = 0


class Direction(Record):
    backward: bool
    activations: tuple[CellActivation, ...] = Field(max_length=3)


class Cell(Record):
    """Its gates are in ONNX's order: input, output, forget, candidate; update, reset, candidate."""

    kind: CellKind
    directions: tuple[Direction, ...] = Field(min_length=1, max_length=2)
    clip: _Finite | None = Field(default=None, description="Bounds what a gate's activation gets.")
    couples_gates: bool = Field(default=False, description="An LSTM forgets as much as it lets in.")
    resets_product: bool = Field(
        default=False, description="A GRU resets the state's product with the weights, not itself."
    )

    @property
    def gates(self) -> int:
        return GATES[self.kind]

    @property
    def states(self) -> tuple[str, ...]:
        """The names of what it carries from step to step."""
        return ("hidden", "memory") if self.kind == "lstm" else ("hidden",)

    @model_validator(mode="after")
    def _check_activations(self) -> Self:
        if any(len(x.activations) != len(ACTIVATIONS[self.kind]) for x in self.directions):
            raise ValueError("the cell has the wrong number of activations")
        return self
