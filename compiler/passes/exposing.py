"""Adds to a graph's outputs every tensor that it stores and that the model has a name for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..graph.elements import DTYPES, Array
from ..graph.layers import Branch, Graph, Layer, Reshape
from ..graph.sizes import symbol
from ..graph.values import Value

_NOT_COMPUTED = 2
"""Each added output has a new first axis: of 1, or of this size if its branch was not taken."""


@dataclass(frozen=True)
class Exposed:
    name: str
    layer: str
    order: tuple[int, ...] | None

    def in_order(self, output: Array) -> Array | None:
        """The tensor's elements in the model's order, though not in its shape."""
        return (
            None
            if len(output) == _NOT_COMPUTED
            else output[0, ...].transpose(self.order or range(output.ndim - 1))
        )


def expose(graph: Graph) -> tuple[Graph, list[Exposed]]:
    """The new graph, and what its outputs after the model's own are."""
    return _exposing(graph, count())


def _exposing(graph: Graph, numbers: Iterator[int]) -> tuple[Graph, list[Exposed]]:
    """What a loop computes in its turns is left out."""
    layers, outputs, exposed = list[Layer](), list(graph.outputs), list[Exposed]()
    for layer in graph.layers:
        named = [] if isinstance(layer, Reshape) else [x for x in layer.results if x.name]
        if isinstance(layer, Branch):
            own = len(layer.results)
            layer, inside = _exposing_branch(layer, numbers)
            outputs += layer.results[own:]
            exposed += inside
        layers.append(layer)
        for value in (x for x in named if x.count != 0 and x.type != "i4"):
            outputs.append(Value(value.type, (1, *value.shape)))
            layers.append(Reshape(layer.name, (outputs[-1],), value))
            exposed.append(Exposed(value.name or "", layer.name, value.order))
    return Graph(graph.inputs, tuple(layers), tuple(outputs)), exposed


def _exposing_branch(branch: Branch, numbers: Iterator[int]) -> tuple[Branch, list[Exposed]]:
    own = len(branch.results)
    (then, first), (otherwise, second) = (_exposing(x, numbers) for x in branch.bodies)
    of_then, of_otherwise = then.outputs[own:], otherwise.outputs[own:]
    names = [[f"exposed size {next(numbers)}" for _ in x.shape] for x in (*of_then, *of_otherwise)]
    pairs = zip((*of_then, *of_otherwise), names, strict=True)
    return replace(
        branch,
        results=(*branch.results, *(Value(x.type, tuple(map(symbol, axes))) for x, axes in pairs)),
        defines=(*branch.defines, *(name for axes in names for name in axes)),
        then=replace(then, outputs=(*then.outputs, *map(_absent, of_otherwise))),
        otherwise=replace(
            otherwise, outputs=(*otherwise.outputs[:own], *map(_absent, of_then), *of_otherwise)
        ),
    ), first + second


def _absent(like: Value) -> Value:
    shape = (_NOT_COMPUTED, *[1] * (like.rank - 1))
    return Value(like.type, shape, np.zeros(shape, DTYPES[like.type]))
