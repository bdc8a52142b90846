"""Checks that a graph is well formed, which catches a faulty pass before the compiler runs."""

from ...models.errors import TiletuneError
from .elements import Type, signless
from .layers import Branch, Concat, Graph, Layer, Nest, Pad, Reshape, While
from .rewriting import sizes_in
from .sizes import is_fixed, symbols_of
from .values import Value


def verify(graph: Graph) -> Graph:
    _verify(graph, set(), set())
    return graph


def _verify(graph: Graph, values: set[Value], symbols: set[str]) -> None:
    """`values` and `symbols` are what has been given by the graph's start. It adds its own."""
    values.update(graph.inputs)
    symbols |= symbols_of(*sizes_in(graph.inputs))
    for layer in graph.layers:
        for body in layer.bodies:
            _verify(
                body,
                set(values),
                symbols | ({layer.counter} if isinstance(layer, While) else set()),
            )
        symbols.update(layer.defines)
        used = symbols_of(*sizes_in(layer.results if layer.bodies else layer))
        faults = {
            "uses a value before it is computed": any(
                x.data is None and x not in values for x in layer.inputs
            ),
            f"uses the unknown sizes {sorted(used - symbols)}": not used <= symbols,
            "gives a value that exists already": bool(values.intersection(layer.results)),
            "has operands that do not fit its results": not _fits(layer),
        }
        for fault, is_so in faults.items():
            if is_so:
                raise TiletuneError(f"a fault of tiletune's own: the layer {layer.name} {fault}")
        values.update(layer.results)
    if any(x.data is None and x not in values for x in graph.outputs):
        raise TiletuneError("a fault of tiletune's own: no layer gives one of a graph's outputs")


def _fits(layer: Layer) -> bool:
    match layer:
        case Nest():
            loops = (x.detail for x in layer.body.parts if x.op == "loop")
            return _alike(layer.body.type, layer) and max(loops, default=-1) < len(layer.loops)
        case Reshape():
            counts = layer.source.count, layer.result.count
            return _alike(layer.source.type, layer) and (
                not is_fixed(*counts) or len(set(counts)) == 1
            )
        case Pad() | Concat():
            parts = layer.inputs if isinstance(layer, Concat) else [layer.source]
            return all(x.rank == layer.result.rank and _alike(x.type, layer) for x in parts)
        case Branch() | While():
            ranks = [x.rank for x in layer.results]
            return all([x.rank for x in body.outputs] == ranks for body in layer.bodies)
        case _:
            return True


def _alike(kind: Type, layer: Layer) -> bool:
    return signless(kind) == signless(layer.result.type)
