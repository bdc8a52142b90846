"""ONNX Runtime and ONNX's reference evaluator, on a whole file or on one node."""

import importlib
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...runtime.buffers import Array
from . import wide_sums

onnx: Any = importlib.import_module("onnx")
onnxruntime: Any = importlib.import_module("onnxruntime")

Run = Callable[[Mapping[str, Any]], list[Any]]
_NEWEST_IR_VERSION = 10
"""That of a one-node model. Every ONNX Runtime that is supported reads it."""
# By operator: the positions of its weights and of their zero point.
_BYTE_WEIGHTS = {"MatMulInteger": (1, 3), "QLinearMatMul": (3, 5), "QLinearConv": (3, 5)}


class NotComputed(Exception):
    """The engine does not compute this, which says nothing about whether it is valid."""


class Rejected(Exception):
    """The engine computes the operator, and not on these inputs."""


def first_line(error: BaseException) -> str:
    text = str(error).rpartition("Status Message: ")[2].strip() or type(error).__name__
    return text.splitlines()[0][-300:]


def onnx_runtime(model: Path | bytes) -> Run:
    """Its optimizations are off: they round the inputs of 4-bit layers and fuse quantized ones."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Reuse trusts the shapes that a file declares, and the others hold copies.
    options.enable_mem_reuse = options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower class.
        raise NotComputed(first_line(error)) from None
    if any(word in x.type for x in session.get_outputs() for word in ("float8", "int4", "int2")):
        raise NotComputed("NumPy has no type for its results")

    def run(feed: Mapping[str, Any]) -> list[Any]:
        try:
            return session.run(None, dict(feed))
        except Exception as error:
            lacks = "NOT_IMPLEMENTED" in str(error) or "ONNXRuntimeError" not in str(error)
            raise (NotComputed if lacks else Rejected)(first_line(error)) from None

    return run


def evaluator(model: bytes) -> Run:
    try:
        reference: Any = importlib.import_module("onnx.reference")
        session = reference.ReferenceEvaluator(onnx.load_from_string(model))
    except Exception as error:
        raise NotComputed(first_line(error)) from None

    def run(feed: Mapping[str, Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return session.run(None, dict(feed))
        except (NotImplementedError, ImportError) as error:
            raise NotComputed(first_line(error)) from None
        except Exception as error:
            raise Rejected(first_line(error)) from None

    return run


class NodeRunner:
    """Runs single nodes. Weights are inputs, so that nodes of one kind share a session."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._runs: dict[tuple[Any, ...], Run | NotComputed] = {}

    def run(
        self, node: Any, inputs: list[Any], captured: Mapping[str, Any], by_evaluator: bool
    ) -> list[Any]:
        """`inputs` and the result have None for what the node leaves out."""
        if by_evaluator and node.op_type in wide_sums.OPERATORS:
            like = onnx.NodeProto(op_type=wide_sums.OPERATORS[node.op_type], output=node.output)
            like.attribute.extend(node.attribute)

            def in_floats(x: Array, w: Array) -> Array:
                return self.run(like, [x, w], {}, False)[0]

            return [wide_sums.with_wide_sums(node, inputs, in_floats)]
        inputs = inputs if by_evaluator else _with_unsigned_weights(node.op_type, inputs)
        names = [f"input {i}" if x is not None else "" for i, x in enumerate(inputs)]
        results = [f"output {i}" if name else "" for i, name in enumerate(node.output)]
        feed = {name: x for name, x in zip(names, inputs, strict=True) if name} | dict(captured)
        # ONNX Runtime takes no array of a type that NumPy lacks, so those go into the model.
        odd = {n: x for n, x in feed.items() if not by_evaluator and _kind(x)[0].kind == "V"}
        feed = {name: x for name, x in feed.items() if name not in odd}
        bare = onnx.NodeProto(op_type=node.op_type, input=names, output=results)
        bare.domain, bare.overload = (
            node.domain.removeprefix("ai.onnx") and node.domain,
            node.overload,
        )
        bare.attribute.extend(node.attribute)
        key = (by_evaluator, bare.SerializeToString(), *map(_kind, feed.values()))
        if odd or (run := self._runs.get(key)) is None:
            try:
                run = (evaluator if by_evaluator else onnx_runtime)(self._alone(bare, feed, odd))
            except NotComputed as error:
                run = error
            self._runs |= {} if odd else {key: run}
        if isinstance(run, NotComputed):
            raise NotComputed(str(run))
        found = iter(run(feed))
        return [_tensor(next(found)) if name else None for name in results]

    def _alone(self, node: Any, feed: Mapping[str, Any], constants: Mapping[str, Array]) -> bytes:
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            "node",
            [_declared(name, x) for name, x in feed.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
            [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()],
        )
        model = onnx.ModelProto(ir_version=_NEWEST_IR_VERSION, graph=graph)
        model.functions.extend(self._model.functions)
        for x in self._model.opset_import:
            if x.domain in ("", "ai.onnx", node.domain) or model.functions or node.attribute:
                model.opset_import.add(
                    domain=x.domain.removeprefix("ai.onnx") and x.domain, version=x.version
                )
        return model.SerializeToString()


def _tensor(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, np.generic | int | float) else result


def _kind(value: Any) -> tuple[np.dtype[Any], int | None]:
    """The type and the rank; a sequence has no rank."""
    if isinstance(value, np.ndarray):
        array = cast(Array, value)
        return array.dtype, array.ndim
    return value[0].dtype if value else np.dtype(np.float32), None


def _declared(name: str, value: Any) -> Any:
    dtype, rank = _kind(value)
    number = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    if rank is None:
        return onnx.helper.make_tensor_sequence_value_info(name, number, None)
    return onnx.helper.make_tensor_value_info(name, number, [None] * rank)


def _with_unsigned_weights(op: str, inputs: list[Any]) -> list[Any]:
    """The same product. On AVX2, ONNX Runtime's sums of unsigned by signed bytes saturate."""
    if op not in _BYTE_WEIGHTS:
        return inputs
    weights, zero = _BYTE_WEIGHTS[op]
    if (inputs[0].dtype, inputs[weights].dtype) != (np.uint8, np.int8):
        return inputs
    shifted: list[Any] = [*inputs, *[None] * (zero + 1 - len(inputs))]
    for position in (weights, zero):
        given = shifted[position]
        signed = np.asarray(0 if given is None else given, np.int8)
        shifted[position] = np.asarray(signed.view(np.uint8) ^ np.uint8(128))
    return shifted
