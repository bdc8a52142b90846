"""What a cell computes from its products, for one vector of one sequence's state."""

from collections.abc import Callable
from dataclasses import dataclass

from ....models.kernels.cell import ActivationName, Cell, CellActivation
from ..functions import exp_nonpositive, fma, larger, sigmoid, smaller, tanh
from ..registers import Pointer, Register


@dataclass(frozen=True)
class Gates:
    """The pointers are those of the vector's first element."""

    cell: Cell
    activations: tuple[CellActivation, ...]
    size: int
    lanes: int
    projected: Pointer
    products: list[Pointer]
    """One for each gate."""
    hidden: Pointer
    memory: Pointer
    """An LSTM's. A GRU keeps its hidden state here once that is reset."""
    peepholes: Pointer | None
    bias: Pointer | None

    def reset(self) -> None:
        """For a GRU whose candidate's weights meet the state after its reset."""
        self.memory.store(self._gate(1) * self.hidden.load(self.lanes))

    def advance(self) -> Register:
        """Updates the states, and gives the hidden one."""
        hidden = {"lstm": self._lstm, "gru": self._gru, "rnn": lambda: self._gate(0)}[
            self.cell.kind
        ]()
        self.hidden.store(hidden)
        return hidden

    def _lstm(self) -> Register:
        before = self.memory.load(self.lanes)
        admitted = self._peeping_gate(0, before)
        kept = 1 - admitted if self.cell.couples_gates else self._peeping_gate(2, before)
        memory = fma(kept, before, admitted * self._gate(3, activation=1))
        self.memory.store(memory)
        return self._peeping_gate(1, memory) * _activated(self.activations[2], memory)

    def _gru(self) -> Register:
        recalled = self.products[2].load(self.lanes)
        if self.cell.resets_product:
            recalled = self._gate(1) * (recalled + (self.bias.load(self.lanes) if self.bias else 0))
        kept, candidate = self._gate(0), self._gate(2, recalled, activation=1)
        return fma(kept, self.hidden.load(self.lanes), (1 - kept) * candidate)

    def _peeping_gate(self, gate: int, memory: Register) -> Register:
        if self.peepholes is None:
            return self._gate(gate)
        weights = self.peepholes.at(gate * self.size).load(self.lanes)
        return self._gate(gate, fma(weights, memory, self.products[gate].load(self.lanes)))

    def _gate(self, gate: int, recurrent: Register | None = None, activation: int = 0) -> Register:
        total = self.projected.at(gate * self.size).load(self.lanes)
        total += recurrent or self.products[gate].load(self.lanes)
        if (clip := self.cell.clip) is not None:
            total = smaller(larger(total, -clip), clip)
        return _activated(self.activations[activation], total)


def _activated(activation: CellActivation, x: Register) -> Register:
    alpha, beta = activation.alpha, activation.beta
    formulas: dict[ActivationName, Callable[[], Register]] = {
        "sigmoid": lambda: sigmoid(x),
        "tanh": lambda: tanh(x),
        "relu": lambda: larger(x, 0),
        "affine": lambda: fma(x, alpha, beta),
        "leakyrelu": lambda: x.compare("<", 0).select(x * alpha, x),
        "thresholdedrelu": lambda: x.compare(">", alpha).select(x, 0),
        "scaledtanh": lambda: tanh(x * beta) * alpha,
        "hardsigmoid": lambda: smaller(larger(fma(x, alpha, beta), 0), 1),
        "elu": lambda: x.compare("<", 0).select((exp_nonpositive(smaller(x, 0)) - 1) * alpha, x),
        "softsign": lambda: x / (x.apply("math.absf") + 1),
        "softplus": lambda: (
            larger(x, 0) + exp_nonpositive(0 - x.apply("math.absf")).apply("math.log1p")
        ),
    }
    return formulas[activation.name]()
