"""Turns sizes that are dynamic in name but constant in fact into constants."""

import importlib
from math import prod
from typing import Any

import numpy as np

from .graph import SMALL, Graph, Node, onnx

_reference: Any = importlib.import_module("onnx.reference")

_UNFOLDABLE = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence")


def fold_shape_arithmetic(graph: Graph) -> bool:
    """Whether anything changed."""
    outputs, left = {value.name for value in graph.proto.output}, list[Node]()
    for node in graph.proto.node:
        if outputs.isdisjoint(node.output) and (values := _evaluate(graph, node)):
            for name, value in zip(node.output, values, strict=True):
                graph.add_constant(np.asarray(value), name)
        else:
            left.append(node)
    if len(left) == len(graph.proto.node):
        return False
    graph.set_nodes(left)
    return True


def _evaluate(graph: Graph, node: Node) -> list[Any] | None:
    # A small quantized constant stays so, since the operators around it are known by that.
    if node.domain or node.op_type.startswith((*_UNFOLDABLE, "DequantizeLinear")):
        return None
    shapes = [_static(graph, name) for name in node.output]
    if not all(shape is not None and prod(shape) <= SMALL for shape in shapes):
        return None
    inputs = {name: graph.constant(name) for name in node.input if graph.is_small_constant(name)}
    if node.op_type in ("Shape", "Size") and (shape := _static(graph, node.input[0])) is not None:
        inputs[node.input[0]] = np.broadcast_to(0, shape)
    if not all(name in inputs for name in node.input if name):
        return None
    # Given a bare node, the evaluator would take the latest opset in place of the model's.
    sides = ([onnx.ValueInfoProto(name=name) for name in side] for side in (inputs, node.output))
    alone = onnx.helper.make_graph([node], "folded", *sides)
    try:
        return _reference.ReferenceEvaluator(alone, opsets={"": graph.opset}).run(None, inputs)
    except (NotImplementedError, RuntimeError, TypeError):
        return None


def _static(graph: Graph, name: str) -> list[int] | None:
    shape = graph.shape(name)
    return None if shape is None or None in shape else [size or 0 for size in shape]
