"""Writes a choice that holds for a whole vector as arithmetic on bits, for a GPU.

IREE gives such a choice one condition for all lanes, which SPIR-V 1.3 does not have.
"""

from dataclasses import replace

from ..graph.elements import Type, bits
from ..graph.layers import Graph, Layer, Nest
from ..graph.rewriting import with_bodies
from ..graph.values import Scalar, lift

_INTEGERS: dict[int, Type] = {8: "i8", 16: "i16", 32: "i32", 64: "i64"}


def select_by_masks(graph: Graph) -> Graph:
    return replace(graph, layers=tuple(map(_masked_layer, graph.layers)))


def _masked_layer(layer: Layer) -> Layer:
    if not isinstance(layer, Nest):
        return with_bodies(layer, select_by_masks)
    new: dict[Scalar, Scalar] = {}
    for part in layer.body.parts:
        args = tuple(new[arg] for arg in part.args)
        if part.op == "arith.select" and part.type != "i1" and _loops(part.args[0]) < _loops(part):
            new[part] = _masked(args[0], args[1], args[2], part.type)
        else:
            is_same = all(x is y for x, y in zip(args, part.args, strict=True))
            new[part] = part if is_same else replace(part, args=args)
    return replace(layer, body=new[layer.body])


def _masked(condition: Scalar, yes: Scalar, no: Scalar, kind: Type) -> Scalar:
    whole = _INTEGERS[bits(kind)]
    mask, yes, no = lift(0, whole) - condition.to(whole), yes.bitcast(whole), no.bitcast(whole)
    return (no ^ ((yes ^ no) & mask)).bitcast(kind)


def _loops(scalar: Scalar) -> set[int]:
    return {part.loop for part in scalar.parts if part.op == "loop"}
