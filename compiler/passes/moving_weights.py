"""Rearranges stored bytes before they are dequantized, so that a kernel still finds its weights.

A transposed convolution reverses its filters, and a model may slice one matrix into several.
"""

from dataclasses import replace

from ..graph.builder import Builder
from ..graph.layers import Graph, Layer, Nest
from ..graph.rewriting import with_bodies
from ..graph.sizes import is_fixed
from ..graph.values import Scalar, Value, rebuilt
from .kernels.kinds import is_elementwise, is_formula


def move_stored_weights(graph: Graph) -> Graph:
    layers, dequantizers = list[Layer](), dict[Value, Nest]()
    for layer in graph.layers:
        if isinstance(layer, Nest) and _dequantizes_weights(layer):
            dequantizers[layer.result] = layer
        if isinstance(layer, Nest) and _is_fixed_move(layer) and layer.inputs[0] in dequantizers:
            layers += _swapped(layer, dequantizers[layer.inputs[0]])
        else:
            layers.append(with_bodies(layer, move_stored_weights))
    return replace(graph, layers=tuple(layers))


def _dequantizes_weights(nest: Nest) -> bool:
    stored = (x for x in nest.inputs if x.data is not None)
    has_bytes = any(x.type in ("i8", "u8") and x.shape == nest.result.shape for x in stored)
    return has_bytes and nest.result.type == "f32" and is_elementwise(nest)


def _is_fixed_move(nest: Nest) -> bool:
    """Whether it copies at computed positions that no call changes."""
    if not is_formula(nest) or is_elementwise(nest) or nest.reads != (nest.body,):
        return False
    return is_fixed(*nest.result.shape) and all(x.op != "size" for x in nest.body.parts)


def _swapped(move: Nest, dequantizer: Nest) -> list[Layer]:
    """Scales that the move leaves in place keep their few elements."""
    build = Builder(name=move.name)
    loops = [Scalar("loop", "i64", (), i) for i in range(move.result.rank)]

    def moved(leaf: Scalar, positions: list[Scalar]) -> Scalar:
        if leaf.op != "read":
            return move.body.args[leaf.loop] if leaf.op == "loop" else leaf
        read = leaf.detail.at(*positions)
        if read.op != "read" or move.plain_loops(read) is not None:
            return read
        return build.compute(move.result.shape, lambda *_: read).at(*loops)

    body = rebuilt(dequantizer.body, moved)
    return [*build.layers, replace(move, body=body)]
