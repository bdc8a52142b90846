"""Marks the matmuls whose weights rule out `winograd-inner`, as their values alone can tell."""

from dataclasses import replace

from ...models.kernels.matmul import Matmul
from ..graph.layers import Graph, KernelCall, Layer
from ..graph.rewriting import with_bodies
from ..kernels.matmul.balancing import is_structured
from ..kernels.matmul.rules import suits_winograd_inner


def mark_structured_weights(graph: Graph) -> Graph:
    return replace(graph, layers=tuple(map(_marked, graph.layers)))


def _marked(layer: Layer) -> Layer:
    if not isinstance(layer, KernelCall):
        return with_bodies(layer, mark_structured_weights)
    kernel = layer.kernel
    if not (isinstance(kernel, Matmul) and suits_winograd_inner(kernel)):
        return layer
    if not is_structured(layer.arrays["weights"].reshape(kernel.fixed_depth, -1)):
        return layer
    return replace(layer, kernel=kernel.model_copy(update={"structured_weights": True}))
