"""Replaces each routine by the call of its kernel, or by its definition where there is none."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from ..graph.builder import definition
from ..graph.layers import Graph, KernelCall, Layer, Reshape, Routine
from ..graph.rewriting import with_bodies
from ..graph.routines.append import Append
from ..graph.sizes import Size
from .kernels.kinds import Flow
from .kernels.operands import Operands
from .kernels.routines import routine_kernel


def replace_routines(
    graph: Graph, typical: Callable[[Size], int], by_kernels: bool, selects: bool
) -> Graph:
    """IREE has no good code for these, so even a build of its own dispatches takes the kernels.

    If a later stage `selects` kernels, it gets the appends, and fuses formulas into them.
    """
    numbers = count()

    def plain(layer: Layer, flow: Flow) -> Iterator[Layer]:
        operands = Operands(flow)
        if not isinstance(layer, Routine) or (selects and isinstance(layer, Append)):
            yield with_bodies(layer, lambda body: within(body, flow))
        elif by_kernels and (found := routine_kernel(layer, operands.extent_of, flow.array)):
            kernel, values, arrays = found
            yield KernelCall(
                layer.name,
                layer.results,
                kernel,
                tuple(values.items()),
                tuple(operands.sizes),
                arrays,
            )
        else:
            defined = within(definition(layer, f"defined{next(numbers)}."), flow)
            yield from defined.layers
            for result, value in zip(layer.results, defined.outputs, strict=True):
                yield Reshape(layer.name, (result,), value)

    def within(body: Graph, around: Flow | None) -> Graph:
        flow = Flow(body, typical, around)
        return replace(body, layers=tuple(x for layer in body.layers for x in plain(layer, flow)))

    return within(graph, None)
