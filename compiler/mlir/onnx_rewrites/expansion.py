"""What a rule writes with, as it replaces one node by standard operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....runtime.buffers import Array
from .graph import SMALL, Graph, Node, Shape, onnx

Operand = str | float | Sequence[int] | Array | None
"""A value's name, or a constant: a float is an f32, and integers are i64."""

FLOAT: int = onnx.TensorProto.FLOAT
INT32: int = onnx.TensorProto.INT32
INT64: int = onnx.TensorProto.INT64
END = 2**63 - 1


class Unsupported(Exception):
    """The rule does not cover this use of its operator. The message says which use."""


class TypeUnknown(Unsupported):
    """It may be known once the nodes before this one are expanded."""


class Expansion:
    """The new nodes take the old one's name, so that a layer keeps the name that users know."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node
        self.nodes: list[Node] = []
        self.attributes: dict[str, Any] = {
            x.name: x.s.decode() if x.type == x.STRING else onnx.helper.get_attribute_value(x)
            for x in node.attribute
        }

    def inputs(self, count: int) -> list[str]:
        """The first so many, with an empty name for each that is left out."""
        names = [*self.node.input, *[""] * count]
        if any(names[count:]):
            raise Unsupported(f"with more than its first {count} inputs")
        return names[:count]

    def refuse(self, *attributes: str) -> None:
        for name in attributes:
            if self.attributes.get(name):
                raise Unsupported(f"with {name}")

    def chosen(self, *names: str) -> dict[str, Any]:
        return {name: self.attributes[name] for name in names if name in self.attributes}

    def shape(self, name: str) -> Shape:
        if (shape := self.graph.shape(name)) is None:
            raise TypeUnknown(f"where the shape of {name} is unknown")
        return shape

    def static_size(self, name: str, axis: int) -> int:
        if (size := self.shape(name)[axis]) is None:
            raise TypeUnknown(f"where size {axis} of {name} is not fixed")
        return size

    def dtype(self, name: str) -> np.dtype[Any]:
        if (dtype := self.graph.dtype(name)) is None:
            raise TypeUnknown(f"where the type of {name} is unknown")
        return dtype

    def constant(self, name: str) -> Array:
        if (array := self.graph.constant(name)) is None:
            raise Unsupported(f"where {name} is no constant")
        return array

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.ops(1, kind, *operands, **attributes)[0]

    def ops(self, results: int, kind: str, *operands: Operand, **attributes: Any) -> list[str]:
        inputs = [self.value(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [self.graph.new_name(self.node.name) for _ in range(results)]
        node = onnx.helper.make_node(kind, inputs, outputs, self.node.name, **attributes)
        self.nodes.append(node)
        return outputs

    def value(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        is_half = array.dtype.name in ("float16", "bfloat16")
        if is_half and array.size <= SMALL:
            array, is_half = array.astype(np.float32), False
        name = self.graph.add_constant(array, self.graph.new_name(self.node.name))
        return self.op("Cast", name, to=FLOAT) if is_half else name

    def plus(self, x: str, addend: str) -> str:
        """For an addend that may be left out."""
        return self.op("Add", x, addend) if addend else x

    def sliced(self, x: str, start: int, end: int, axis: int = -1, step: int = 1) -> str:
        return self.op("Slice", x, [start], [end], [axis], [step])

    def size(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), axis)

    def indices(self, x: str, axis: int) -> str:
        """0, 1, … along one of its sizes."""
        return self.op("Range", 0, self.size(x, axis), 1)

    def mean(self, x: str, axes: Sequence[int], keepdims: int = 1) -> str:
        if self.graph.opset >= 18:
            return self.op("ReduceMean", x, axes, keepdims=keepdims)
        return self.op("ReduceMean", x, axes=axes, keepdims=keepdims)


Rule = Callable[[Expansion], Sequence[str] | None]
"""Gives the values that replace the node's outputs, or None to leave the node to IREE."""
