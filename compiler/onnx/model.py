"""From an ONNX file to a graph with its interface."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...models.errors import BadInput
from ...models.size_names import CACHED, size_name
from ...runtime.description import Interface, TensorSpec, element_of
from ..graph.builder import Builder, Invalid
from ..graph.declared import fixed_sizes
from ..graph.elements import DTYPES, type_of
from ..graph.model import ModelGraph
from ..graph.sizes import Size, symbol, symbols_of
from ..graph.values import Value
from .mapping import without_weights
from .scope import Obstacle, Scope, nested_nodes, operator_name
from .tensors import OWN_FILE, Refused, Tensor, Weights, converted, dtype_of, held_as, onnx

_protobuf: Any = importlib.import_module("google.protobuf.message")

# Exporters and shape inference write these for a size that has no name.
_NO_NAMES = ("", "?", "-1", "none", "unk")
_INT8_ACCURACY = 4
_LONGEST_SIZE_NAME = 60
_ADVICE = (
    "Export the model without them, or cut it before them with onnx.utils.extract_model and "
    "compute the rest elsewhere"
)
_NO_TENSORS = {"sequence_type": "a sequence", "map_type": "a map", "optional_type": "an optional"}


def load_proto(path: Path) -> Any:
    """Large weights stay in their files. Every node has a name."""
    try:
        proto = onnx.load_from_string(without_weights(path))
    except (_protobuf.DecodeError, ValueError):
        raise BadInput("not an ONNX model, or a truncated one") from None
    if not proto.graph.output or not proto.opset_import:
        raise BadInput("not an ONNX model, or one without outputs")
    for position, node in enumerate(all_nodes(proto)):
        node.name = node.name or f"{node.op_type}_{position}"
    return proto


def read_onnx(proto: Any, dims: Mapping[str, int], weights: Weights) -> ModelGraph:
    """Of all the shapes that the file declares, only its inputs' count: others can be stale."""
    scope, build = _scope(proto, weights), Builder()
    specs = fixed_sizes(declared_inputs(proto), dims)
    inputs = [_input(spec) for spec in specs]
    try:
        tensors = [
            Tensor(converted(build, value, held_as(spec.dtype)), spec.dtype)
            for spec, value in zip(specs, inputs, strict=True)
            if spec.dtype
        ]
        results = scope.read_model(proto.graph, build, tensors)
    except Invalid as error:
        raise BadInput(_refusal(scope.obstacles) if scope.obstacles else str(error)) from error
    if scope.obstacles:
        raise BadInput(_refusal(scope.obstacles))
    pairs = list(zip(proto.graph.output, results, strict=True))
    outputs = [_output(build, declared, tensor) for declared, tensor in pairs]
    named = symbols_of(*(size for value in inputs for size in value.shape))
    described = (
        replace(_spec(x.name, value, named), squeezed=tensor.squeezed)
        for (x, tensor), value in zip(pairs, outputs, strict=True)
    )
    interface = Interface(tuple(specs), tuple(described), stateful=False)
    name = proto.graph.name or "main"
    return ModelGraph(name, build.graph(inputs, outputs), interface, _asks_for_rounding(proto))


def declared_inputs(proto: Any) -> list[TensorSpec]:
    stored = {x.name for x in proto.graph.initializer}
    stored |= {x.values.name for x in proto.graph.sparse_initializer}
    specs = [_declared(value) for value in proto.graph.input if value.name not in stored]
    return _with_own_cache_lengths(specs, {x for node in proto.graph.node for x in node.input})


def _with_own_cache_lengths(specs: list[TensorSpec], read: set[str]) -> list[TensorSpec]:
    """A merged decoder declares the keys of cross-attention as long as the encoder's output.

    Only a branch reads them, and the call that takes the other branch passes empty ones.
    """
    caches = [x for x in specs if x.name.startswith("past") and x.name not in read]
    others = (x for x in specs if x not in caches and "f" in (x.element or ""))
    lengths = {n: n + CACHED for x in others for n in (x.shape or ())[1:] if isinstance(n, str)}
    return [
        replace(x, shape=tuple(lengths.get(str(n), n) for n in x.shape or ())) if x in caches else x
        for x in specs
    ]


def require_self_contained(proto: Any) -> None:
    """Refuses, without reading a node, a model with unknown operators or weights in other files."""
    if obstacles := _scope(proto, Weights()).obstacles:
        raise BadInput(_refusal(obstacles))
    for tensor in _external_tensors(proto):
        Weights().array(tensor)  # With no file, it refuses.


def weight_files(path: Path) -> list[Path]:
    """The files beside a model that hold its weights."""
    entries = (entry for x in _external_tensors(load_proto(path)) for entry in x.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})


def _scope(proto: Any, weights: Weights) -> Scope:
    """It knows of every operator that is missing, before any node is read."""
    opsets = {"" if x.domain == "ai.onnx" else x.domain: x.version for x in proto.opset_import}
    functions = {(f"{x.domain}.{x.name}".lstrip("."), x.overload): x for x in proto.functions}
    scope = Scope(weights, opsets, functions, [])
    missing = (node for node in all_nodes(proto) if not scope.knows(node))
    scope.obstacles.extend(Obstacle(operator_name(node), node.name) for node in missing)
    return scope


def all_nodes(proto: Any) -> Iterator[Any]:
    return nested_nodes([*proto.graph.node, *(x for f in proto.functions for x in f.node)])


def _declared(value: Any) -> TensorSpec:
    kind = value.type.tensor_type
    if other := _NO_TENSORS.get(value.type.WhichOneof("value")):
        raise BadInput(f"the input {value.name!r} is {other}; tiletune takes plain tensors only")
    if not kind.HasField("shape") or not kind.elem_type:
        raise BadInput(f"the input {value.name!r} declares no type, or no number of axes")
    dtype = dtype_of(kind.elem_type)
    if type_of(dtype) is None:
        what = "strings" if dtype.kind == "O" else dtype.name
        raise BadInput(f"the input {value.name!r} holds {what}, which a module cannot take")

    def size(dim: Any) -> int | str | None:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return None if dim.dim_param.strip().lower() in _NO_NAMES else dim.dim_param

    return TensorSpec(value.name, element_of(dtype), tuple(map(size, kind.shape.dim)))


def _input(spec: TensorSpec) -> Value:
    kind = spec.dtype and type_of(spec.dtype)
    assert kind
    shape = (
        size if isinstance(size, int) else symbol(size_name(spec.name, axis, size))
        for axis, size in enumerate(spec.shape or ())
    )
    return Value(kind, tuple(shape), name=spec.name)


def _output(build: Builder, declared: Any, tensor: Tensor) -> Value:
    try:
        number = declared.type.tensor_type.elem_type
        dtype = dtype_of(number) if number else tensor.dtype
        kind = type_of(dtype) if held_as(dtype) == tensor.value.type else None
    except Refused:
        dtype, kind = tensor.dtype, None
    if kind is None:
        raise BadInput(f"a module cannot give the output {declared.name!r} as {dtype.name}")
    build.name = declared.name
    return converted(build, tensor.value, kind)


def _spec(name: str, value: Value, named: set[str]) -> TensorSpec:
    def size(n: Size) -> int | str | None:
        if isinstance(n, int):
            return n
        return str(n) if symbols_of(n) <= named and len(str(n)) <= _LONGEST_SIZE_NAME else None

    return TensorSpec(name, element_of(DTYPES[value.type]), tuple(map(size, value.shape)))


def _asks_for_rounding(proto: Any) -> bool:
    """Whether all layers with weights in blocks have the accuracy level of int8 inputs."""
    levels: set[int] = set()
    for node in all_nodes(proto):
        numbers = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("MatMulNBits", "DequantizeLinear") and numbers.get("block_size"):
            levels.add(numbers.get("accuracy_level", 0))
    return levels == {_INT8_ACCURACY}


def _refusal(obstacles: Sequence[Obstacle]) -> str:
    layers: dict[str, list[str]] = {}
    for obstacle in dict.fromkeys(obstacles):
        layers.setdefault(f"{obstacle.operator} {obstacle.use}".strip(), []).append(obstacle.layer)
    lines = [
        f"  {what}: layer {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        for what, names in layers.items()
    ]
    is_classical = any(what.startswith("ai.onnx.ml.") for what in layers)
    advice = (
        "tiletune compiles neural networks, and no classical models" if is_classical else _ADVICE
    )
    return "\n".join(["these operators are not supported:", *lines, advice])


def _external_tensors(message: Any) -> Iterator[Any]:
    """Those in other files."""
    if isinstance(message, onnx.TensorProto):
        place = {x.key: x.value for x in message.external_data}.get("location")
        yield from [message] * (message.data_location == message.EXTERNAL and place != OWN_FILE)
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, _protobuf.Message) else value:
                yield from _external_tensors(child)
