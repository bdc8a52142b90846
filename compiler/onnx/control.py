"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..graph import control, sizes
from ..graph.builder import Builder
from ..graph.moves import replaced, sliced, transposed
from ..graph.sizes import Shape, Size, symbols_of
from ..graph.values import Value
from .node import Node, Operator
from .tensors import Refused, Tensor

Side = Callable[[Builder], list[Tensor]]
Turn = Callable[[Builder, Size, list[Tensor]], tuple[Size, list[Tensor]]]
"""From the counter and the state to whether to go on, and the next state with a turn's outputs."""


def one_side(node: Node, side: bool) -> list[Tensor]:
    """One branch of an If in its place. A call that would take the other fails."""
    condition, bodies = _condition(node), _branches(node)
    node.require(condition if side else 1 - condition, "its other branch gives another rank")
    return node.read_body(bodies[not side], node.build, [])


def _condition(node: Node) -> Size:
    x = node.input()
    node.require(sizes.equal(x.count, 1), "its condition is not one element")
    return node.build.sizes_of(node.build.reshape(x, []))[0]


def _branches(node: Node) -> list[Any]:
    return [node.attribute(f"{side}_branch") for side in ("then", "else")]


def branched(build: Builder, condition: Size, *sides: Side) -> list[Tensor]:
    """A branch whose results keep their types in the model."""
    dtypes: list[np.dtype[Any]] = []

    def body(side: Side, inner: Builder) -> list[Value]:
        tensors = side(inner)
        dtypes[:] = [x.dtype for x in tensors]
        return [x.value for x in tensors]

    values = control.branch(build, condition, *(partial(body, side) for side in sides))
    return list(map(Tensor, values, dtypes))


def _if(node: Node) -> list[Tensor]:
    def side(graph: Any) -> Side:
        return lambda build: node.read_body(graph, build, [])

    return branched(node.build, _condition(node), *map(side, _branches(node)))


def _loop(node: Node) -> list[Tensor]:
    build, body = node.build, node.attribute("body")
    limit, enters = (x and build.sizes_of(x)[0] for x in (node.optional(0), node.optional(1)))

    def turn(inner: Builder, counter: Size, state: list[Tensor]) -> tuple[Size, list[Tensor]]:
        counted = Tensor(inner.listing([counter], [], "i64"), np.dtype(np.int64))
        true = Tensor(inner.constant(True), np.dtype(np.bool_))
        goes_on, *results = node.read_body(body, inner, [counted, true, *state])
        within = 1 if limit is None else sizes.less(counter + 1, limit)
        return sizes.all_of(within, inner.sizes_of(goes_on.value)[0]), results

    starts = sizes.all_of(
        1 if limit is None else sizes.less(0, limit), 1 if enters is None else enters
    )
    return _repeated(node, starts, [node.tensor(i) for i in range(2, len(node.tensors))], turn)


def _scan(node: Node) -> list[Tensor]:
    if node.opset < 9:
        raise Refused("before opset 9")
    build, body, count = node.build, node.attribute("body"), node.attribute("num_scan_inputs")
    tensors = [node.tensor(i) for i in range(len(node.tensors))]
    state, scanned = tensors[:-count], tensors[-count:]
    along = node.attribute("scan_input_axes", [0] * count)
    along = [node.axis(axis, x.value.rank) for axis, x in zip(along, scanned, strict=True)]
    backwards = node.attribute("scan_input_directions", [0] * count)
    lengths = (x.value.shape[axis] for x, axis in zip(scanned, along, strict=True))
    length = build.same(*lengths, message="its inputs differ in length")

    def turn(inner: Builder, counter: Size, state: list[Tensor]) -> tuple[Size, list[Tensor]]:
        def part(x: Tensor, axis: int, back: int) -> Tensor:
            one = sliced(inner, x.value, axis, length - 1 - counter if back else counter, 1)
            return Tensor(inner.reshape(one, replaced(one.shape, axis)), x.dtype)

        inputs = [*state, *map(part, scanned, along, backwards)]
        return sizes.less(counter + 1, length), node.read_body(body, inner, inputs)

    def arranged(x: Tensor, axis: int, back: int) -> Tensor:
        value, order = x.value, list(range(1, x.value.rank))
        value = sliced(build, value, 0, value.shape[0] - 1, value.shape[0], -1) if back else value
        order.insert(node.axis(axis, value.rank), 0)
        return Tensor(transposed(build, value, order), x.dtype)

    results = _repeated(node, sizes.less(0, length), state, turn)
    stacked = results[len(state) :]
    places, directions = (
        node.attribute(f"scan_output_{x}", [0] * len(stacked)) for x in ("axes", "directions")
    )
    return [*results[: len(state)], *map(arranged, stacked, places, directions)]


def _repeated(node: Node, enters: Size, state: list[Tensor], turn: Turn) -> list[Tensor]:
    """The last state, and each of the turns' outputs along a new first axis.

    A first reading of the body, which is thrown away, tells those outputs' types and shapes.
    """
    build, count = node.build, len(state)
    trial = Builder(build)
    counter = trial.new_symbol()
    examples = turn(trial, counter, state)[1][count:]
    inside = {str(counter), *(name for layer in trial.layers for name in layer.defines)}

    def before_any(shape: Shape) -> list[Size]:
        return [0, *(0 if symbols_of(size) & inside else size for size in shape)]

    def step(inner: Builder, counter: Size, carried: Sequence[Value]) -> tuple[Size, list[Value]]:
        goes_on, results = turn(
            inner, counter, list(map(Tensor, carried, (x.dtype for x in state)))
        )
        values = [x.value for x in results]
        stacks = zip(carried[count:], values[count:], strict=True)
        return goes_on, [*values[:count], *(_appended(inner, *pair) for pair in stacks)]

    empty = [build.full(before_any(x.value.shape), 0, x.value.type) for x in examples]
    results = control.loop(build, enters, [*(x.value for x in state), *empty], step)
    return list(map(Tensor, results, (x.dtype for x in (*state, *examples))))


def _appended(build: Builder, stack: Value, part: Value) -> Value:
    length, *others = stack.shape
    alike = sizes.all_of(*map(sizes.equal, others, part.shape))
    build.require(sizes.any_of(sizes.equal(length, 0), alike), "an output changes its shape")
    earlier = build.reshape(stack, [length, *part.shape])
    return build.concat([earlier, build.reshape(part, [1, *part.shape])], 0)


OPERATORS: dict[str, Operator] = {"If": _if, "Loop": _loop, "Scan": _scan}
