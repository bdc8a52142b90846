"""An ONNX model under edit, with its large weights kept aside."""

import importlib
from collections.abc import Callable, Iterator
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ....runtime.buffers import Array

onnx: Any = importlib.import_module("onnx")

Node = Any
Shape = list[int | None]

# Shape arithmetic works on short vectors; anything larger is a weight.
SMALL = 64


class Graph:
    """Large weights are inputs for a while, so that shape inference does not copy them."""

    def __init__(self, model: Any, folder: Path) -> None:
        self.model, self._folder = model, folder
        self.narrow: dict[str, str] = {}
        """For an f32 value that is a Cast of 16-bit weights, the name of those."""
        self._constants: dict[str, Any] = {}
        self._types: dict[str, Any] = {}
        self._numbers = count()
        self.gather_constants()

    def gather_constants(self) -> None:
        """Takes in the initializers and the Constant nodes that the model has now."""
        graph = self.proto
        outputs = {value.name for value in graph.output}
        tensors = list(graph.initializer)
        for node in graph.node:
            is_tensor = node.op_type == "Constant" and node.attribute[0].name == "value"
            if is_tensor and node.output[0] not in outputs:
                node.attribute[0].t.name = node.output[0]
                tensors.append(node.attribute[0].t)
        names = {tensor.name for tensor in tensors}
        keep(graph.node, lambda node: names.isdisjoint(node.output))
        keep(graph.input, lambda value: value.name not in names)
        keep(graph.value_info, lambda value: value.name not in names)
        del graph.initializer[:]
        for tensor in tensors:
            self.add_tensor(tensor)

    @property
    def proto(self) -> Any:
        return self.model.graph

    @property
    def opset(self) -> int:
        return next((x.version for x in self.model.opset_import if not x.domain), 0)

    @property
    def inputs(self) -> list[Any]:
        return [value for value in self.proto.input if value.name not in self._constants]

    @property
    def tensors(self) -> list[Any]:
        return list(self._constants.values())

    def new_name(self, stem: str) -> str:
        return f"{stem}::{next(self._numbers)}"

    def add_tensor(self, tensor: Any) -> None:
        self._constants[tensor.name] = tensor
        described = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        self._types[tensor.name] = described.type.tensor_type
        if prod(tensor.dims) > SMALL:
            self.proto.input.append(described)
        else:
            self.proto.initializer.append(self._loaded(tensor))

    def add_constant(self, array: Array, name: str) -> str:
        self.add_tensor(onnx.numpy_helper.from_array(array, name))
        return name

    def constant(self, name: str) -> Array | None:
        tensor = self._constants.get(self.narrow.get(name, name))
        return None if tensor is None else onnx.numpy_helper.to_array(self._loaded(tensor))

    def is_small_constant(self, name: str) -> bool:
        return name in self._constants and prod(self._constants[name].dims) <= SMALL

    def infer_shapes(self) -> None:
        self.model = onnx.shape_inference.infer_shapes(self.model, data_prop=True)
        values = (*self.proto.input, *self.proto.value_info, *self.proto.output)
        self._types |= {value.name: value.type.tensor_type for value in values}

    def shape(self, name: str) -> Shape | None:
        """As of the last inference. None where not even the rank is known."""
        kind = self._types.get(name)
        if kind is None or not kind.HasField("shape"):
            return None
        return [size.dim_value if size.HasField("dim_value") else None for size in kind.shape.dim]

    def dtype(self, name: str) -> np.dtype[Any] | None:
        element = self._types[name].elem_type if name in self._types else 0
        return onnx.helper.tensor_dtype_to_np_dtype(element) if element else None

    def set_nodes(self, nodes: list[Node]) -> None:
        """Leaves out those on which no output depends."""
        needed, live = {value.name for value in self.proto.output}, list[Node]()
        for node in reversed(nodes):
            if not needed.isdisjoint(filter(None, node.output)):
                needed.update(name for inner in nested([node]) for name in inner.input)
                needed.update(value.name for body in bodies(node) for value in body.output)
                live.append(node)
        del self.proto.node[:]
        self.proto.node.extend(reversed(live))

    def finished(self) -> Any:
        """The model, with the weights that it still uses."""
        used = {name for node in nested(self.proto.node) for name in node.input}
        used |= {value.name for value in self.proto.output}
        used |= {v.name for n in nested(self.proto.node) for b in bodies(n) for v in b.output}
        keep(self.proto.input, lambda value: value.name not in self._constants)
        del self.proto.initializer[:]
        self.proto.initializer.extend(_as_bytes(t) for t in self.tensors if t.name in used)
        self._constants.clear()
        self._types.clear()
        onnx.load_external_data_for_model(self.model, str(self._folder))
        return self.model

    def _loaded(self, tensor: Any) -> Any:
        if tensor.data_location == tensor.EXTERNAL:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(self._folder))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return tensor


def _as_bytes(tensor: Any) -> Any:
    """IREE's importer reads 16-bit floats in no other form."""
    if tensor.int32_data and tensor.data_type in (tensor.FLOAT16, tensor.BFLOAT16):
        return onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
    return tensor


def bodies(node: Node) -> list[Any]:
    """The graphs of an If, a Loop or a Scan."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested(nodes: Any) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from nested(body.node)


def keep(field: Any, wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(field))):
        if not wanted(field[position]):
            del field[position]
