"""Writes a concatenation of two halves as a formula, where formulas alone make it and use it.

Exporters spell rotary embedding so: two slices, a negation and a concatenation. As a formula, it
joins the arithmetic around it in one kernel.
"""

from collections.abc import Iterator
from dataclasses import replace

from ..graph.builder import Builder
from ..graph.layers import Concat, Graph, Layer, Nest, Reshape
from ..graph.rewriting import with_bodies
from ..graph.values import select
from .kernels.kinds import Flow, is_elementwise, is_formula, is_view

# Vectors run along a half, and a shorter one would leave most lanes empty.
_SHORTEST_HALF = 8


def select_halves(graph: Graph) -> Graph:
    flow = Flow(graph, lambda _: 1, None)

    def rewritten(layer: Layer) -> Iterator[Layer]:
        if not (isinstance(layer, Concat) and _suits(flow, layer)):
            yield with_bodies(layer, select_halves)
            return
        (first, second), build = layer.parts, Builder()
        build.name = layer.name
        both = build.compute(
            (*first.shape[:-1], 2, first.shape[-1]),
            lambda *at: select(
                at[-2].equals(0), *(x.at(*at[:-2], at[-1]) for x in (first, second))
            ),
        )
        yield from (*build.layers, Reshape(layer.name, layer.results, both))

    return replace(graph, layers=tuple(x for layer in graph.layers for x in rewritten(layer)))


def _suits(flow: Flow, concat: Concat) -> bool:
    """Both halves are computed for each element, so they must be cheap: moved, or negated."""
    half, users = concat.parts[0].shape[-1], flow.users(concat)
    if concat.axis != concat.result.rank - 1 or [x.shape[-1] for x in concat.parts] != [half] * 2:
        return False
    makers = [flow.makers.get(x) for x in concat.parts]
    return (
        isinstance(half, int)
        and half >= _SHORTEST_HALF
        and not flow.is_constant(concat.result)
        and users is not None
        and all(is_elementwise(x) and not is_view(x) for x in users)
        and all(x and _only_moves(x) for x in makers)
    )


def _only_moves(layer: Layer) -> bool:
    if not (isinstance(layer, Nest) and is_formula(layer)):
        return False
    body = layer.body
    return (body.args[0] if body.op == "arith.negf" else body).op == "read"
