"""Imports an ONNX model into MLIR."""

import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...models.errors import BadInput
from ...runtime.description import Interface, TensorSpec, element_of
from ..iree.mlir import Operation, ir
from ..iree.rounding import allow_rounding
from .failures import Obstacle, unsupported_message
from .onnx_rewrites.graph import keep, nested, onnx
from .onnx_rewrites.low_bit import asks_for_rounding
from .onnx_rewrites.preparing import prepared

_importer: Any = importlib.import_module("iree.compiler.extras.onnx_importer")
_protobuf: Any = importlib.import_module("google.protobuf.message")


def import_onnx(
    path: Path, dims: Mapping[str, int], external_weights: bool
) -> tuple[Operation, Interface]:
    model = _load(path)
    if not external_weights and any(_external_tensors(model)):
        raise BadInput("an uploaded model must hold its own weights, and names a file for them")
    rounds = asks_for_rounding(nested(model.graph.node))
    try:
        model, refusals = prepared(model, dims, path.parent)
        _require_standard_operators(model, refusals)
        # The importer lists the domains as attributes, and an upload may not hold a vendor's.
        domains = {"", *(node.domain for node in nested(model.graph.node))}
        keep(model.opset_import, lambda entry: entry.domain in domains)
        model.graph.name = model.graph.name or "main"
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
        # An assertion of ONNX's begins with its own source file and condition.
        cause = str(error).partition("\n")[0].rpartition("` failed: ")[2]
        raise BadInput(f"cannot be imported: {cause[:300]}") from None
    if rounds:
        allow_rounding(module)
    sides = (model.graph.input, model.graph.output)
    inputs, outputs = (tuple(map(_spec, values)) for values in sides)
    return module, Interface(inputs, outputs)


def weight_files(path: Path) -> list[Path]:
    """The files beside a model that hold its weights."""
    entries = (entry for t in _external_tensors(_load(path)) for entry in t.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})


def size_names(path: Path) -> dict[str, tuple[int | str | None, ...]]:
    """Each input's shape as the file gives it, before any `--dim`."""
    return {value.name: _spec(value).shape or () for value in _load(path).graph.input}


def _load(path: Path) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except _protobuf.DecodeError:
        raise BadInput("not an ONNX model, or a truncated one") from None
    if not model.graph.node or not model.opset_import:
        raise BadInput("not an ONNX model, or one without nodes")
    return model


def _require_standard_operators(model: Any, refusals: Mapping[str, str]) -> None:
    """Types end at an operator that ONNX does not define, so the import cannot go on."""
    obstacles = [
        Obstacle(f"{node.domain}.{node.op_type}".lstrip("."), node.name, refusals.get(node.name))
        for node in nested(model.graph.node)
        if not onnx.defs.has(node.op_type, node.domain)
    ]
    # One that only waits for the type of another's output is no obstacle of its own.
    own = [x for x in obstacles if not (x.use or "").endswith("is unknown")]
    if obstacles:
        raise BadInput(unsupported_message(own or obstacles))


def _spec(value: Any) -> TensorSpec:
    kind = value.type.tensor_type
    if not kind.elem_type:
        return TensorSpec(value.name)
    sizes = (
        size.dim_value if size.HasField("dim_value") else _given_name(size.dim_param)
        for size in kind.shape.dim
    )
    element = element_of(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return TensorSpec(value.name, element, tuple(sizes) if kind.HasField("shape") else None)


def _given_name(name: str) -> str | None:
    """Shape inference calls every size that it does not know `unk__N`."""
    return None if not name or name.startswith("unk__") else name


def _external_tensors(message: Any) -> Iterator[Any]:
    if isinstance(message, onnx.TensorProto):
        yield from [message] * (message.data_location == message.EXTERNAL)
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, _protobuf.Message) else value:
                yield from _external_tensors(child)
