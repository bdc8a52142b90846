"""Lets the host compute a size itself where that follows from a few elements of the inputs.

A branch on `sample_rate == 16000` then needs no dispatch to wait for.
"""

from dataclasses import replace

from ..graph.builder import flat_position, point_at
from ..graph.layers import Graph, Layer, Measure, Nest, Reshape, values_read
from ..graph.rewriting import with_bodies
from ..graph.values import Scalar, Value, rebuilt

_MOST_READS, _DEEPEST = 4, 16
_ON_THE_HOST = ("i1", "i32", "i64")
"""The host has no narrower integers."""


def measure_on_host(graph: Graph) -> Graph:
    makers = {value: layer for layer in graph.walk() for value in layer.results}

    def from_inputs(scalar: Scalar, depth: int, loops: list[Scalar]) -> Scalar:
        def leaf(part: Scalar, args: list[Scalar]) -> Scalar:
            if part.op != "read":
                return loops[part.loop] if part.op == "loop" else part
            value: Value = part.detail
            layer = makers.get(value) if depth else None
            if isinstance(layer, Reshape):
                point = point_at(flat_position(args, value.shape), layer.source.shape)
                return from_inputs(layer.source.at(*point), depth - 1, [])
            if isinstance(layer, Nest) and not layer.combiner and len(layer.reads) <= 2:
                return from_inputs(layer.body, depth - 1, args)
            return value.at(*args)

        return rebuilt(scalar, leaf)

    def moved(layer: Layer) -> Layer:
        if not isinstance(layer, Measure):
            return with_bodies(layer, within)
        scalar = from_inputs(layer.scalar, _DEEPEST, [])
        reads = [part for part in scalar.parts if part.op == "read"]
        is_plain = _suits_host(scalar)
        suits = (
            is_plain and len(reads) <= _MOST_READS and set(values_read(scalar)) <= set(graph.inputs)
        )
        return replace(layer, scalar=scalar) if suits else layer

    def within(body: Graph) -> Graph:
        return replace(body, layers=tuple(map(moved, body.layers)))

    return within(graph)


def measure_in_dispatches(graph: Graph) -> Graph:
    """A layer computes each size that takes floats or narrow integers, and the host reads it.

    The host lacks some of their operations, and does others in another precision.
    """
    layers: list[Layer] = []
    for layer in graph.layers:
        if isinstance(layer, Measure) and not _suits_host(layer.scalar):
            size = Value("i64", ())
            layers += [Nest(layer.name, (size,), layer.scalar), replace(layer, scalar=size.at())]
        else:
            layers.append(with_bodies(layer, measure_in_dispatches))
    return replace(graph, layers=tuple(layers))


def _suits_host(scalar: Scalar) -> bool:
    return all(part.type in _ON_THE_HOST for part in scalar.parts)
