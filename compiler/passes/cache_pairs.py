"""Finds the outputs of a decoder that are inputs of its next call.

The graph shows a pair where an output is an input with new tokens after it. It cannot show the keys
of cross-attention, which one side of a merged decoder computes and the other reads. Those go by the
names that exporters give them, such as `past_key_values.0.key` and `present.0.key`.
"""

import re
from collections import Counter
from collections.abc import Iterator

from ...runtime.description import Cache, Caches, Interface
from ..graph.layers import Branch, Concat, Graph, Layer, Measure, Reshape
from ..graph.routines.append import Append
from ..graph.sizes import Size, as_atom, is_fixed
from ..graph.values import Value

_PAST, _PRESENT = re.compile(r"past(_key_values)?"), re.compile(r"present(_key_values)?")


class Makers:
    """The layer that gives each value, in a graph or in its bodies."""

    def __init__(self, graph: Graph) -> None:
        self.of: dict[Value, Layer] = {x: layer for layer in graph.walk() for x in layer.results}

    def unshaped(self, value: Value) -> Value:
        while isinstance(layer := self.of.get(value), Reshape):
            value = layer.source
        return value

    def uses(self, graph: Graph) -> Counter[Value]:
        """How often its layers and outputs take each value, in any shape."""
        read = (x for layer in graph.layers if not isinstance(layer, Reshape) for x in layer.inputs)
        return Counter(map(self.unshaped, (*read, *graph.outputs)))

    def origins(self, value: Value) -> Iterator[Value]:
        """What it is a reshape of, on each side of any branches."""
        value = self.unshaped(value)
        if isinstance(layer := self.of.get(value), Branch):
            for body in layer.bodies:
                yield from self.origins(body.outputs[layer.results.index(value)])
        else:
            yield value


def find_caches(graph: Graph, interface: Interface) -> Caches | None:
    makers = Makers(graph)
    grown = dict(_grown(graph, makers))
    pairs = {past: present for past, (present, _) in grown.items()}
    for past, present in _named_alike(interface):
        if past not in pairs and present not in pairs.values():
            pairs[past] = present
    if not pairs:
        return None
    shapes = _checked_shapes(graph)
    places = {
        size: (position, axis)
        for position, shape in reversed(list(enumerate(shapes)))
        if position not in pairs
        for axis, size in enumerate(shape)
    }
    first = next((i for i, shape in enumerate(shapes) if i not in pairs and len(shape) > 1), None)

    def cache(past: int, present: int) -> Cache:
        def before_any_token(axis: int, size: Size) -> int | tuple[int, int]:
            if isinstance(size, int) or axis == tokens:
                return size if isinstance(size, int) else 0
            return places.get(size, (first, 0) if axis == 0 and first is not None else 0)

        tokens = grown[past][1] if past in grown else None
        empty = tuple(before_any_token(*x) for x in enumerate(shapes[past]))
        origins = makers.origins(graph.outputs[present])
        return Cache(
            past, present, empty, tokens, may_be_left_out=any(x.count == 0 for x in origins)
        )

    return Caches(
        tuple(cache(*x) for x in sorted(pairs.items())), _switch(graph, makers, set(pairs))
    )


def _grown(graph: Graph, makers: Makers) -> Iterator[tuple[int, tuple[int, int]]]:
    """An input's position, with that of the output that lengthens it, and the axis."""
    for position, output in enumerate(graph.outputs):
        for layer in map(makers.of.get, makers.origins(output)):
            if not isinstance(layer, Concat | Append):
                continue
            axis, part = layer.axis if isinstance(layer, Concat) else 2, layer.inputs[0]
            past = makers.unshaped(part)
            alike = past.rank == part.rank == output.rank > 2
            if past in graph.inputs and alike and not is_fixed(past.shape[axis]):
                yield graph.inputs.index(past), (position, axis)


def _named_alike(interface: Interface) -> Iterator[tuple[int, int]]:
    outputs = {_PRESENT.sub("\0", x.name, 1): i for i, x in enumerate(interface.outputs)}
    for position, past in enumerate(interface.inputs):
        if "\0" in (name := _PAST.sub("\0", past.name, 1)) and name in outputs:
            present = interface.outputs[outputs[name]]
            if (past.element, len(past.shape or ())) == (present.element, len(present.shape or ())):
                yield position, outputs[name]


def _checked_shapes(graph: Graph) -> list[tuple[Size, ...]]:
    """The inputs' shapes as the graph's conditions leave them, which may fix a named size."""
    refined = {
        x.source: x.result.shape
        for x in reversed(graph.layers)
        if isinstance(x, Reshape) and x.name == x.source.name and x.result.rank == x.source.rank
    }
    return [refined.get(x, x.shape) for x in graph.inputs]


def _switch(graph: Graph, makers: Makers, pasts: set[int]) -> int | None:
    """The input that is one boolean, and true for the side of a branch that reads the caches."""
    flags = {
        x.defines[0]: makers.unshaped(x.inputs[0])
        for x in graph.layers
        if isinstance(x, Measure) and x.scalar.op == "arith.extui" and x.scalar.args[0].op == "read"
    }

    def reads_a_past(body: Graph) -> bool:
        return any(makers.unshaped(x) is graph.inputs[i] for x in body.captured for i in pasts)

    for layer in graph.layers:
        if isinstance(layer, Branch) and (atom := as_atom(layer.condition)):
            flag = flags.get(atom.name)
            is_flag = flag and flag in graph.inputs and (flag.type, flag.count) == ("i1", 1)
            if is_flag and reads_a_past(layer.then) and not reads_a_past(layer.otherwise):
                return graph.inputs.index(flag)
    return None
