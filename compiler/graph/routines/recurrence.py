"""The time loop of an LSTM, a GRU or a plain recurrent cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ....models.kernels.cell import ActivationName, Cell, CellActivation
from .. import control, sizes
from ..builder import Builder
from ..layers import Routine
from ..sizes import Size
from ..values import Scalar, Value, apply, clamp, lift, maximum, minimum, select


@dataclass(frozen=True, eq=False)
class Recurrence(Routine):
    """Runs a cell over sequences, in one direction or two.

    | operand | shape | |
    |---|---|---|
    | `projected` | [steps, batch, directions, gates, size] | inputs times weights, plus biases |
    | `weights` | [directions, gates, size, size] | the last axis meets the hidden state |
    | `lengths` | [batch] | i32, clamped to the steps; optional |
    | `hidden`, `memory` | [directions, batch, size] | the first states; optional |
    | `peepholes` | [directions, 3, size] | optional, for an LSTM |
    | `bias` | [directions, size] | optional, within the reset of a cell that `resets_product` |

    Its results are all hidden states, [steps, directions, batch, size], which are 0 past a
    sequence's length, and then each of the cell's last states, which are 0 for an empty sequence.
    """

    roles: tuple[str, ...]
    """The name of each operand."""
    cell: Cell

    @property
    def named(self) -> dict[str, Value]:
        return dict(zip(self.roles, self.operands, strict=True))

    def define(self, build: Builder) -> Sequence[Value]:
        shape, steps = self.result.shape, self.result.shape[0]

        def advance(
            build: Builder, step: Size, carried: Sequence[Value]
        ) -> tuple[Size, Sequence[Value]]:
            by_step, *states = carried
            new = _Step(self, build, step, states).following()

            def held(old: Value, fresh: Value, *at: Scalar) -> Scalar:
                return select(self.length(at[1]) > step, fresh.at(*at), old.at(*at))

            def noted(place: Scalar, *at: Scalar) -> Scalar:
                return select(place.equals(step), new[0].at(*at), by_step.at(place, *at))

            pairs = zip(states, new, strict=True)
            kept = [build.compute(shape[1:], partial(held, *pair)) for pair in pairs]
            return sizes.less(step + 1, steps), [build.compute(shape, noted), *kept]

        first = [self.named.get(x) or build.full(shape[1:], 0, "f32") for x in self.cell.states]
        initial = [build.full(shape, 0, "f32"), *first]
        by_step, *states = control.loop(build, sizes.less(0, steps), initial, advance)

        def by_time(time: Scalar, direction: Scalar, row: Scalar, i: Scalar) -> Scalar:
            state = by_step.at(self.time(time, direction, row), direction, row, i)
            return select(time < self.length(row), state, 0)

        def last(state: Value, *at: Scalar) -> Scalar:
            return select(self.length(at[1]) > 0, state.at(*at), 0)

        lasts = [build.compute(shape[1:], partial(last, x)) for x in states]
        return [build.compute(shape, by_time), *lasts]

    def products(self, build: Builder, state: Value) -> Value:
        """A state times the weights of each gate: [gates, directions, batch, size]."""
        weights = self.named["weights"]
        return build.reduce(
            "sum",
            (self.cell.gates, *state.shape),
            state.shape[2:],
            lambda at, k: state.at(at[1], at[2], *k) * weights.at(at[1], at[0], at[3], *k),
        )

    def length(self, row: Scalar) -> Scalar:
        steps, lengths = self.result.shape[0], self.named.get("lengths")
        return clamp(lengths.at(row).to("i64"), 0, steps) if lengths else lift(steps, "i64")

    def time(self, step: Scalar, direction: Scalar, row: Scalar) -> Scalar:
        """Where in its sequence a step lies, and the reverse."""
        backward = maximum(self.length(row) - 1 - step, 0)
        first, *others = (backward if x.backward else step for x in self.cell.directions)
        return select(direction.equals(0), first, others[0]) if others else first


class _Step:
    """A position is a direction, a row of the batch, and an element of the state."""

    def __init__(self, layer: Recurrence, build: Builder, step: Size, states: list[Value]) -> None:
        self._layer, self._build, self._step, self._states = layer, build, step, states
        self._cell, self._named, self._shape = layer.cell, layer.named, states[0].shape

    def following(self) -> list[Value]:
        products = self._products(self._states[0])
        if self._cell.kind == "rnn":
            return [self._compute(lambda *at: self._gate(0, 0, products.at(0, *at), at))]
        return self._lstm(products) if self._cell.kind == "lstm" else [self._gru(products)]

    def _lstm(self, products: Value) -> list[Value]:
        before, peepholes = self._states[1], self._named.get("peepholes")

        def gate(number: int, memory: Value, at: Sequence[Scalar]) -> Scalar:
            peeped = peepholes.at(at[0], number, at[2]) * memory.at(*at) if peepholes else None
            total = products.at(number, *at)
            return self._gate(number, 0, total if peeped is None else total + peeped, at)

        def remembered(*at: Scalar) -> Scalar:
            admitted = gate(0, before, at)
            kept = 1 - admitted if self._cell.couples_gates else gate(2, before, at)
            return kept * before.at(*at) + admitted * self._gate(3, 1, products.at(3, *at), at)

        memory = self._compute(remembered)
        hidden = self._compute(
            lambda *at: gate(1, memory, at) * self._activated(2, memory.at(*at), at[0])
        )
        return [hidden, memory]

    def _gru(self, products: Value) -> Value:
        [before], bias = self._states, self._named.get("bias")

        def reset(x: Scalar, at: Sequence[Scalar]) -> Scalar:
            return x * self._gate(1, 0, products.at(1, *at), at)

        if self._cell.resets_product:
            recalled = self._compute(
                lambda *at: reset(products.at(2, *at) + (bias.at(at[0], at[2]) if bias else 0), at)
            )
        else:
            again = self._products(self._compute(lambda *at: reset(before.at(*at), at)))
            recalled = self._compute(lambda *at: again.at(2, *at))

        def updated(*at: Scalar) -> Scalar:
            kept = self._gate(0, 0, products.at(0, *at), at)
            return (1 - kept) * self._gate(2, 1, recalled.at(*at), at) + kept * before.at(*at)

        return self._compute(updated)

    def _products(self, state: Value) -> Value:
        return self._layer.products(self._build, state)

    def _gate(self, gate: int, activation: int, recurrent: Scalar, at: Sequence[Scalar]) -> Scalar:
        (direction, row, i), clip = at, self._cell.clip
        time = self._layer.time(lift(self._step, "i64"), direction, row)
        total = self._named["projected"].at(time, row, direction, gate, i) + recurrent
        bounded = total if clip is None else clamp(total, -clip, clip)
        return self._activated(activation, bounded, direction)

    def _activated(self, number: int, x: Scalar, direction: Scalar) -> Scalar:
        first, last = (self._cell.directions[i].activations[number] for i in (0, -1))
        if first == last:
            return _activated(first, x)
        return select(direction.equals(0), _activated(first, x), _activated(last, x))

    def _compute(self, element: Callable[..., Scalar]) -> Value:
        return self._build.compute(self._shape, element)


def _activated(activation: CellActivation, x: Scalar) -> Scalar:
    alpha, beta = activation.alpha, activation.beta
    formulas: dict[ActivationName, Callable[[], Scalar]] = {
        "sigmoid": lambda: apply("math.tanh", x * 0.5) * 0.5 + 0.5,
        "tanh": lambda: apply("math.tanh", x),
        "relu": lambda: maximum(x, 0),
        "affine": lambda: x * alpha + beta,
        "leakyrelu": lambda: select(x < 0, x * alpha, x),
        "thresholdedrelu": lambda: select(x > alpha, x, 0),
        "scaledtanh": lambda: apply("math.tanh", x * beta) * alpha,
        "hardsigmoid": lambda: clamp(x * alpha + beta, 0, 1),
        "elu": lambda: select(x < 0, (apply("math.exp", minimum(x, 0)) - 1) * alpha, x),
        "softsign": lambda: x / (abs(x) + 1),
        "softplus": lambda: maximum(x, 0) + apply("math.log1p", apply("math.exp", -abs(x))),
    }
    return formulas[activation.name]()
