"""DynamicQuantizeLSTM: an LSTM with weights in bytes, whose input and state are rounded to bytes.

Each direction is a loop around an integer matmul, since every step's state gets a scale of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.builder import Builder
from ..graph.moves import sliced, transposed
from ..graph.routines.recurrence import Recurrence
from ..graph.sizes import Size
from ..graph.values import Value
from .integer_products import scaled_product
from .node import Node, Operator
from .quantizing import Encoding, dynamically_quantized
from .recurrent import cell_of, shaped
from .tensors import Refused

Matrix = tuple[Value, Encoding]


@dataclass(frozen=True, eq=False, kw_only=True)
class _RoundingRecurrence(Recurrence):
    matrix: Matrix

    def products(self, build: Builder, state: Value) -> Value:
        _, batch, size = state.shape
        sums = _product(build, build.reshape(state, [batch, size]), self.matrix, None)
        return transposed(build, build.reshape(sums, [1, batch, 4, size]), [2, 0, 1, 3])


def _product(build: Builder, rows: Value, matrix: Matrix, bias: Value | None) -> Value:
    return scaled_product(build, *dynamically_quantized(build, rows), *matrix, bias)


def _lstm(node: Node) -> list[Value]:
    if node.optional(4):
        raise Refused("with sequence_lens")
    node.require(node.input(0).rank == 3, "its input needs three axes")
    count = len(cell_of("lstm", node).directions)
    every, hidden, memory = zip(*(_direction(node, i, count) for i in range(count)), strict=True)
    return [node.build.concat(*pair) for pair in ((every, 1), (hidden, 0), (memory, 0))]


def _direction(node: Node, number: int, count: int) -> Sequence[Value]:
    build, x, cell = node.build, node.input(0), cell_of("lstm", node)
    (steps, batch, features), size = x.shape, node.attribute("hidden_size")

    def own(position: int, name: str, *shape: Size) -> Value:
        whole = shaped(node, node.input(position), name, [count, *shape])
        return build.reshape(sliced(build, whole, 0, number, 1), shape)

    def matrix(position: int, name: str, rows: Size, first: int) -> Matrix:
        columns = [4 * size] * (node.input(first).rank - 1)
        scale, zero = (own(first + i, f"{name}'s scale or zero point", *columns) for i in (0, 1))
        return own(position, name, rows, 4 * size), Encoding(scale, zero)

    bias = None
    if node.optional(3):
        both = own(3, "B", 8 * size)
        bias = build.compute([4 * size], lambda *at: both.at(*at) + both.at(at[0] + 4 * size))
    rows = build.reshape(x, [steps * batch, features])
    projected = _product(build, rows, matrix(1, "W", features, 8), bias)
    operands = {"projected": build.reshape(projected, [steps, batch, 1, 4, size])}
    state = (1, batch, size)
    for position, name in enumerate(cell.states, 5):
        if node.optional(position):
            operands[name] = build.reshape(own(position, "initial state", batch, size), state)
    if node.optional(7):
        operands["peepholes"] = build.reshape(own(7, "P", 3 * size), [1, 3, size])
    return _RoundingRecurrence(
        build.name,
        (Value("f32", (steps, *state)),),
        tuple(operands.values()),
        tuple(operands),
        cell.model_copy(update={"directions": (cell.directions[number],)}),
        matrix=matrix(2, "R", size, 10),
    ).define(build)


OPERATORS: dict[str, Operator] = {"com.microsoft.DynamicQuantizeLSTM": _lstm}
