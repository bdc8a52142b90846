"""Makes a model in f16 or bf16 compute in f32. Its weights and its interface keep their types.

A CPU has no fast 16-bit arithmetic to gain from, and sums in 16 bits lose accuracy.
"""

from math import prod
from typing import Any

import numpy as np

from .expansion import FLOAT, Expansion, Rule
from .graph import SMALL, Graph, Node, bodies, nested, onnx

_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision")


def widen(graph: Graph) -> None:
    proto = graph.proto
    if any(node.op_type == "BitCast" for node in nested(proto.node)):
        return
    inputs = [value for value in graph.inputs if _is_half(value)]
    sources = {value.name for value in inputs}
    sources |= {tensor.name for tensor in graph.tensors if tensor.data_type in _HALVES}
    outputs = [value for value in proto.output if _is_half(value) and value.name not in sources]
    wide = {name: graph.new_name(name) for name in (*sorted(sources), *(v.name for v in outputs))}
    first = [_cast(value.name, wide[value.name], FLOAT) for value in inputs]
    for tensor in graph.tensors:
        if tensor.name in sources and prod(tensor.dims) > SMALL:
            graph.narrow[wide[tensor.name]] = tensor.name
            first.append(_cast(tensor.name, wide[tensor.name], FLOAT))
        elif tensor.name in sources:
            graph.add_constant(
                np.asarray(graph.constant(tensor.name), np.float32), wide[tensor.name]
            )
    for node in nested(proto.node):
        _widen_node(node, wide)
    _widen_types(proto.value_info, wide)
    last = [_cast(wide[v.name], v.name, v.type.tensor_type.elem_type) for v in outputs]
    graph.set_nodes([*first, *proto.node, *last])


def _widen_node(node: Node, wide: dict[str, str]) -> None:
    for names in (node.input, node.output):
        names[:] = [wide.get(name, name) for name in names]
    for attribute in node.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _HALVES:
            attribute.i = FLOAT
        elif attribute.HasField("t"):
            _widen_tensor(attribute.t)
    for body in bodies(node):
        _widen_types([*body.input, *body.output, *body.value_info], wide)
        for tensor in body.initializer:
            _widen_tensor(tensor)


def _widen_types(values: Any, wide: dict[str, str]) -> None:
    for value in values:
        value.name = wide.get(value.name, value.name)
        if _is_half(value):
            value.type.tensor_type.elem_type = FLOAT


def _widen_tensor(tensor: Any) -> None:
    if tensor.data_type in _HALVES:
        values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def _is_half(value: Any) -> bool:
    return value.type.tensor_type.elem_type in _HALVES


def _cast(source: str, result: str, to: int) -> Node:
    return onnx.helper.make_node("Cast", [source], [result], min(source, result, key=len), to=to)


def _gather(e: Expansion) -> list[str] | None:
    """Only the rows that are looked up are widened, and not a whole table."""
    table, indices = e.inputs(2)
    if table not in e.graph.narrow:
        return None
    rows = e.op("Gather", e.graph.narrow[table], indices, **e.chosen("axis"))
    return [e.op("Cast", rows, to=FLOAT)]


RULES: dict[str, Rule] = {"Gather": _gather}
