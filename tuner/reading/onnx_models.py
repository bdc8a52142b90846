"""Imports an ONNX model, with its symbolic sizes fixed and what follows from them folded."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ...models.errors import BadInput
from ...runtime.description import Interface, TensorSpec, element_of
from ..ir.mlir import Operation, ir
from .entry import require_known_sizes

onnx: Any = importlib.import_module("onnx")
_reference: Any = importlib.import_module("onnx.reference")
_converter: Any = importlib.import_module("onnx.version_converter")
_importer: Any = importlib.import_module("iree.compiler.extras.onnx_importer")
_protobuf: Any = importlib.import_module("google.protobuf.message")

# IREE's lowering of several ops starts at this version.
_LEAST_OPSET = 17
# Shape arithmetic works on short vectors; anything larger is left to IREE.
_LARGEST_FOLDED = 64
_UNFOLDABLE = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence")


def import_onnx(
    path: Path, dims: Mapping[str, int], external_weights: bool
) -> tuple[Operation, Interface]:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except _protobuf.DecodeError:
        raise BadInput("not an ONNX model, or a truncated one") from None
    if not model.graph.node or not model.opset_import:
        raise BadInput("not an ONNX model, or one without nodes")
    if not external_weights and any(map(_is_external, _messages(model))):
        raise BadInput("an uploaded model must hold its own weights, and names a file for them")
    try:
        model = _prepare(model, dims, path.parent)
        info = _importer.ModelInfo(model)
        module = info.create_module(context=ir.Context()).operation
        _importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except (
        RuntimeError,
        ValueError,
        OSError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        _importer.OnnxImportError,
    ) as error:
        raise BadInput(f"cannot be imported: {str(error).splitlines()[0][:300]}") from None
    return module, Interface(
        *(tuple(map(_spec, x)) for x in (model.graph.input, model.graph.output))
    )


def _spec(value: Any) -> TensorSpec:
    kind = value.type.tensor_type
    if not kind.elem_type:
        return TensorSpec(value.name)
    sizes = (
        s.dim_value if s.HasField("dim_value") else s.dim_param or None for s in kind.shape.dim
    )
    element = element_of(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return TensorSpec(value.name, element, tuple(sizes) if kind.HasField("shape") else None)


def _prepare(model: Any, dims: Mapping[str, int], folder: Path) -> Any:
    _fix_sizes(model.graph, dims)
    weights = _set_weights_aside(model.graph, folder)
    version = next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), 0)
    if 0 < version < _LEAST_OPSET:
        model = _converter.convert_version(model, _LEAST_OPSET)
    while True:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        if not _fold_shape_arithmetic(model):
            break
    _put_weights_back(model.graph, weights)
    onnx.load_external_data_for_model(model, str(folder))
    return model


def _fix_sizes(graph: Any, dims: Mapping[str, int]) -> None:
    def sizes(values: Any) -> list[Any]:
        return [size for value in values for size in value.type.tensor_type.shape.dim]

    require_known_sizes(
        dims, list(dict.fromkeys(s.dim_param for s in sizes(graph.input) if s.dim_param))
    )
    wanted = {name.lower(): size for name, size in dims.items()}
    for size in sizes([*graph.input, *graph.output, *graph.value_info]):
        if size.dim_param.lower() in wanted:
            size.dim_value = wanted[size.dim_param.lower()]


def _set_weights_aside(graph: Any, folder: Path) -> list[Any]:
    """Large weights become inputs for a while, so that shape inference does not copy them."""
    names = {tensor.name for tensor in graph.initializer}
    _keep(graph.input, lambda value: value.name not in names)
    weights = [tensor for tensor in graph.initializer if prod(tensor.dims) > _LARGEST_FOLDED]
    _keep(graph.initializer, lambda tensor: prod(tensor.dims) <= _LARGEST_FOLDED)
    for tensor in filter(_is_external, graph.initializer):
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")
    graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights
    )
    return weights


def _put_weights_back(graph: Any, weights: list[Any]) -> None:
    graph.initializer.extend(weights)
    names = {tensor.name for tensor in graph.initializer}
    _keep(graph.input, lambda value: value.name not in names)


def _fold_shape_arithmetic(model: Any) -> bool:
    """Turns sizes that are dynamic in name but constant in fact into constants."""
    graph = model.graph
    types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs = {value.name for value in graph.output}
    opsets = {x.domain: x.version for x in model.opset_import}
    folded: set[str] = set()
    for node in graph.node:
        if outputs.isdisjoint(node.output) and (values := _evaluate(node, known, types, opsets)):
            for name, value in zip(node.output, values, strict=True):
                known[name] = np.asarray(value)
                graph.initializer.append(onnx.numpy_helper.from_array(known[name], name))
            folded.update(node.output)
    _keep(graph.node, lambda node: folded.isdisjoint(node.output))
    _keep(graph.value_info, lambda value: value.name not in folded)
    return bool(folded)


def _evaluate(
    node: Any, known: dict[str, Any], types: dict[str, Any], opsets: Any
) -> list[Any] | None:
    inputs = {name: known[name] for name in node.input if name in known}
    if (
        node.op_type in ("Shape", "Size")
        and (shape := _static(types.get(node.input[0]))) is not None
    ):
        inputs[node.input[0]] = np.broadcast_to(0, shape)
    shapes = [_static(types.get(name)) for name in node.output]
    small = all(shape is not None and prod(shape) <= _LARGEST_FOLDED for shape in shapes)
    ready = all(name in inputs for name in node.input if name)
    if not small or not ready or node.domain or node.op_type.startswith(_UNFOLDABLE):
        return None
    try:
        return _reference.ReferenceEvaluator(node, opsets=opsets).run(None, inputs)
    except (NotImplementedError, RuntimeError, TypeError):
        return None


def _static(kind: Any) -> list[int] | None:
    if kind is None or not kind.HasField("shape"):
        return None
    sizes = kind.shape.dim
    return [s.dim_value for s in sizes] if all(s.HasField("dim_value") for s in sizes) else None


def _keep(field: Any, wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(field))):
        if not wanted(field[position]):
            del field[position]


def _is_external(message: Any) -> bool:
    return isinstance(message, onnx.TensorProto) and message.data_location == message.EXTERNAL


def _messages(message: Any) -> Iterator[Any]:
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, _protobuf.Message) else value:
                yield from _messages(child)
