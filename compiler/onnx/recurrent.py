"""LSTM, GRU and RNN: one matmul for the inputs of all steps, and then the time loop."""

from collections.abc import Sequence
from functools import partial
from math import inf, isfinite
from typing import get_args

from ...models.kernels.cell import (
    ACTIVATIONS,
    ActivationName,
    Cell,
    CellActivation,
    CellKind,
    Direction,
)
from ..graph import sizes
from ..graph.moves import sliced, transposed
from ..graph.routines.recurrence import Recurrence
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, select
from .node import Node, Operator
from .tensors import Refused

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_PARAMETERS: dict[str, tuple[float, ...]] = {
    "affine": (1, 0),
    "elu": (1,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1, 1),
    "thresholdedrelu": (1,),
}
"""The default alpha and beta of the activations that take them."""


def _recurrent(kind: CellKind, node: Node) -> list[Value]:
    build, cell, x = node.build, cell_of(kind, node), node.input(0)
    if x.type != "f32":
        raise Refused(f"on {node.dtype(0).name}")
    node.require(x.rank == 3, "its input needs three axes")
    node.without_effect("output_sequence")
    is_batch_first = node.choice("layout", 0, 1)

    def swapped(value: Value) -> Value:
        return transposed(build, value, [1, 0, 2]) if is_batch_first else value

    x, directions, gates = swapped(x), len(cell.directions), cell.gates
    size = node.fixed(node.attribute("hidden_size", node.input(2).shape[-1]), "hidden size")
    node.require(size > 0, "its hidden size is not positive")
    steps, batch, _ = x.shape
    weights = shaped(node, node.input(2), "R", [directions, gates * size, size])
    operands = _projected(node, cell, x, size)
    operands["weights"] = build.reshape(weights, [directions, gates, size, size])
    if given := node.optional(4):
        lengths = operands["lengths"] = shaped(node, given, "sequence_lens", [batch])
        node.require(lengths.type == "i32", "its sequence_lens must be int32")
        build.require_all(
            [batch],
            lambda *at: (lengths.at(*at) >= 0) & (lengths.at(*at).to("i64") <= steps),
            f"a sequence's length is not between 0 and {steps}",
        )
    state = (directions, batch, size)
    for position, name in enumerate(cell.states, 5):
        if given := node.optional(position):
            operands[name] = shaped(node, swapped(given), "initial state", state)
    if kind == "lstm" and (given := node.optional(7)):
        peepholes = shaped(node, given, "P", [directions, 3 * size])
        operands["peepholes"] = build.reshape(peepholes, [directions, 3, size])
    results = (Value("f32", (steps, *state)), *(Value("f32", state) for _ in cell.states))
    layer = Recurrence(build.name, results, tuple(operands.values()), tuple(operands), cell)
    every, *last = build.add(layer)
    return [
        transposed(build, every, [2, 0, 1, 3]) if is_batch_first else every,
        *map(swapped, last),
    ]


def _projected(node: Node, cell: Cell, x: Value, size: int) -> dict[str, Value]:
    """The operands that follow from the input, its weights and the biases."""
    build, (steps, batch, features) = node.build, x.shape
    directions, width = len(cell.directions), cell.gates * size
    features = build.same(features, node.input(1).shape[-1], message="its W does not fit its input")
    weights = shaped(node, node.input(1), "W", [directions, width, features])
    rows = build.reshape(x, [steps * batch, features])
    columns = build.reshape(weights, [directions * width, features])
    sums = total = build.reduce(
        "sum",
        [steps * batch, directions * width],
        [features],
        lambda at, k: rows.at(at[0], *k) * columns.at(at[1], *k),
    )
    operands: dict[str, Value] = {}
    if given := node.optional(3):
        both = shaped(node, given, "B", [directions, 2 * width])
        outside = 2 * size if cell.resets_product else width

        def joined(direction: Scalar, i: Scalar) -> Scalar:
            own = both.at(direction, i)
            return select(i < outside, own + both.at(direction, i + width), own)

        bias = build.reshape(build.compute([directions, width], joined), [directions * width])
        total = build.compute(sums.shape, lambda *at: sums.at(*at) + bias.at(at[1]))
        if cell.resets_product:
            operands["bias"] = sliced(build, both, 1, width + outside, size)
    shape = [steps, batch, directions, cell.gates, size]
    return {"projected": build.reshape(total, shape), **operands}


def shaped(node: Node, value: Value, name: str, shape: Sequence[Size]) -> Value:
    message = f"its {name} must have the shape {'x'.join(map(str, shape))}"
    node.require(value.rank == len(shape), message)
    node.require(sizes.all_of(*map(sizes.equal, value.shape, shape)), message)
    return node.build.reshape(value, shape)


def cell_of(kind: CellKind, node: Node) -> Cell:
    backward, usual = _BACKWARD[node.choice("direction", *_BACKWARD)], ACTIVATIONS[kind]
    activations = _activations(node, node.attribute("activations", usual * len(backward)))
    if kind == "rnn":  # Its default lists two, whatever the direction.
        activations = activations[: len(backward)]
    count = len(usual)
    node.require(len(activations) == count * len(backward), "its activations are miscounted")
    clip = node.attribute("clip", inf)
    node.require(clip > 0, "its clip is not positive")
    return Cell(
        kind=kind,
        directions=tuple(
            Direction(backward=x, activations=tuple(activations[i * count :][:count]))
            for i, x in enumerate(backward)
        ),
        clip=clip if isfinite(clip) else None,
        couples_gates=kind == "lstm" and bool(node.attribute("input_forget", 0)),
        resets_product=kind == "gru" and bool(node.attribute("linear_before_reset", 0)),
    )


def _activations(node: Node, names: Sequence[str]) -> list[CellActivation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    given = {x: iter(node.attribute(f"activation_{x}", ())) for x in ("alpha", "beta")}
    found: list[CellActivation] = []
    for name in names:
        if name.lower() not in get_args(ActivationName):
            raise Refused(f"with the activation {name}")
        defaults = zip(given, _PARAMETERS.get(name.lower(), ()), strict=False)
        parameters = {x: next(given[x], default) for x, default in defaults}
        found.append(CellActivation.model_validate({"name": name.lower(), **parameters}))
    return found


OPERATORS: dict[str, Operator] = {
    "GRU": partial(_recurrent, "gru"),
    "LSTM": partial(_recurrent, "lstm"),
    "RNN": partial(_recurrent, "rnn"),
}
