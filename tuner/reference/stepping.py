"""Runs an ONNX model node by node, each by ONNX Runtime or else by ONNX's reference evaluator.

So it can put our noise in the place of a random operator's, and our values between the layers.
"""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from math import gcd, prod
from typing import Any

import numpy as np

from ...compiler.onnx.model import load_proto, weight_files
from ...compiler.onnx.randomness import OPERATORS as RANDOM_OPERATORS
from ...compiler.onnx.randomness import first_noise
from ...compiler.onnx.scope import needed_nodes, nested_nodes
from ...compiler.onnx.tensors import Weights, dtype_of
from ...runtime.buffers import Array
from .engines import NodeRunner, NotComputed, Rejected, onnx
from .messages import OnnxFile

Key = tuple[int, str]
"""A tensor: the number of its graph in the order of entry, and its name there."""
BYTE_STEPS, _LONGEST_RUN = 127, 32


@dataclass(frozen=True, eq=False)
class NodeRun:
    """A node that has run. The side that an If took is inlined."""

    node: Any
    inputs: tuple[Key | None, ...]
    captured: dict[str, Key]
    outputs: tuple[Key | None, ...]

    @property
    def reads(self) -> list[Key]:
        return [*filter(None, self.inputs), *self.captured.values()]


@dataclass
class Tensors:
    """Those of one call."""

    kept: dict[Key, Any] = field(default_factory=dict[Key, Any])
    """Inputs, constants, and whatever the caller puts in the place of a result."""
    live: dict[Key, Any] = field(default_factory=dict[Key, Any])
    """Results that a later node reads."""
    graphs: int = 0
    rounds_inputs: bool = False
    """Whether a MatMulNBits takes its input rounded to bytes, as our module's does."""

    @property
    def all(self) -> ChainMap[Key, Any]:
        return ChainMap(self.kept, self.live)


class Stepper:
    def __init__(self, file: OnnxFile) -> None:
        if file.untrusted and weight_files(file.path):
            raise NotComputed("an uploaded model may name no other file")
        self.model = load_proto(file.path)
        self.weights = Weights(file.path, file.untrusted)
        self.is_random = any(x.op_type in RANDOM_OPERATORS for x in self.nodes())
        self.used_evaluator = False
        self._runner = NodeRunner(self.model)

    def nodes(self) -> Iterator[Any]:
        in_functions = (x for function in self.model.functions for x in function.node)
        return nested_nodes([*self.model.graph.node, *in_functions])

    def outputs(self, feed: Mapping[str, Array]) -> list[Array]:
        for _ in self.steps(feed, tensors := Tensors()):
            pass
        return [tensors.all[0, x.name] for x in self.model.graph.output]

    def steps(self, feed: Mapping[str, Array], tensors: Tensors) -> Iterator[NodeRun]:
        """Each step once it has run. The model's own tensors are those of graph 0."""
        tensors.kept |= {(0, name): x for name, x in feed.items()}
        return self._through(self.model.graph, ChainMap({x: (0, x) for x in feed}), tensors)

    def results(
        self, step: NodeRun, values: Mapping[Key, Any], by_evaluator: Collection[str] = ()
    ) -> dict[Key, Any]:
        """`by_evaluator` names the operators for which ONNX Runtime comes second."""
        node, inputs = step.node, [key and values[key] for key in step.inputs]
        if node.op_type == "Identity":
            found = inputs
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            found = [self.weights.array(node.attribute[0].t)]
        elif node.op_type in RANDOM_OPERATORS:
            found = [_drawn(node, *inputs)]
        else:
            captured = {name: values[key] for name, key in step.captured.items()}
            found = self._computed(node, inputs, captured, node.op_type in by_evaluator)
        return {key: x for key, x in zip(step.outputs, found, strict=True) if key}

    def _computed(
        self, node: Any, inputs: list[Any], captured: dict[str, Any], evaluator_first: bool
    ) -> list[Any]:
        called = (x for f in self.model.functions if f.name == node.op_type for x in f.node)
        if self.is_random and any(
            x.op_type in RANDOM_OPERATORS for x in nested_nodes([node, *called])
        ):
            raise NotComputed(f"layer {node.name} draws random numbers in a loop or a function")
        errors: list[Exception] = []
        for by_evaluator in (evaluator_first, not evaluator_first):
            try:
                found = self._runner.run(node, inputs, captured, by_evaluator)
            except (NotComputed, Rejected) as error:
                errors.append(error)
            else:
                self.used_evaluator |= by_evaluator
                return found
        # Both engines refuse some empty tensors that the specification allows.
        is_empty = any(getattr(x, "size", 1) == 0 for x in inputs)
        is_invalid = all(isinstance(x, Rejected) for x in errors) and not is_empty
        raise (Rejected if is_invalid else NotComputed)(f"layer {node.name}: {errors[0]}")

    def _through(
        self, graph: Any, keys: MutableMapping[str, Key], tensors: Tensors
    ) -> Iterator[NodeRun]:
        number, outputs = tensors.graphs, [x.name for x in graph.output]
        tensors.graphs += 1
        stored = {x.name: x for x in graph.initializer}
        stored |= {x.values.name: x for x in graph.sparse_initializer}
        for name, tensor in stored.items():
            keys[name], tensors.kept[number, name] = (number, name), self.weights.array(tensor)
        nodes = needed_nodes(graph.node, outputs)
        last_use = {name: node for node in nodes for name in (*node.input, *_inner_uses(node))}
        for node in nodes:
            inner = _inner_uses(node)
            captured = {name: keys[name] for name in inner if name in keys}
            keys.update({name: (number, name) for name in node.output if name})
            step = NodeRun(
                node, tuple(map(keys.get, node.input)), captured, tuple(map(keys.get, node.output))
            )
            if node.op_type == "If":
                yield from self._taken_side(step, keys, tensors)
            else:
                yield self._run(step, tensors)
            for name in (*node.input, *inner):
                if last_use[name] is node and name not in outputs:
                    tensors.live.pop((number, name), None)

    def _taken_side(
        self, step: NodeRun, keys: MutableMapping[str, Key], tensors: Tensors
    ) -> Iterator[NodeRun]:
        side = "then_branch" if tensors.all[step.reads[0]].all() else "else_branch"
        graph = next(x.g for x in step.node.attribute if x.name == side)
        inner = ChainMap(dict[str, Key](), keys)
        yield from self._through(graph, inner, tensors)
        copy = onnx.NodeProto(op_type="Identity", name=step.node.name)
        for given, result in zip(graph.output, step.outputs, strict=True):
            yield self._run(NodeRun(copy, (inner[given.name],), {}, (result,)), tensors)

    def _run(self, step: NodeRun, tensors: Tensors) -> NodeRun:
        values = tensors.all
        if tensors.rounds_inputs and step.node.op_type == "MatMulNBits":
            block = next(x.i for x in step.node.attribute if x.name == "block_size")
            key = step.reads[0]
            values = values.new_child({key: _as_bytes(values[key], gcd(block, _LONGEST_RUN))})
        tensors.live |= self.results(step, values)
        return step


def _as_bytes(x: Array, length: int) -> Array:
    """Each run along the last axis, in whole steps of a share of its largest magnitude."""
    padded = np.pad(x.astype(np.float32), [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % length)])
    runs = padded.reshape(-1, length)
    largest = np.abs(runs).max(-1, keepdims=True).clip(np.float32(1e-30))
    with np.errstate(all="ignore"):
        rounded = np.rint(runs.astype(np.float64) * (BYTE_STEPS / largest)) * largest / BYTE_STEPS
    return rounded.reshape(padded.shape)[..., : x.shape[-1]].astype(x.dtype)


def _inner_uses(node: Any) -> list[str]:
    """The names that the graphs in a node's attributes read or give."""
    graphs = [x.g for x in node.attribute if x.type == x.GRAPH]
    given = [x.name for graph in graphs for x in graph.output]
    return given + [name for g in graphs for x in g.node for name in (*x.input, *_inner_uses(x))]


def _drawn(node: Any, like: Array | None = None) -> Array:
    """What a random operator gives for the noise of a module's first call."""
    given = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
    dtype, shape = (np.float32, given["shape"]) if like is None else (like.dtype, like.shape)
    if node.op_type == "Multinomial":
        dtype, shape = np.int32, (shape[0], given.get("sample_size", 1))
    noise = first_noise(node, prod(shape)).reshape(shape)
    if node.op_type == "Bernoulli":
        noise = noise < like
    if node.op_type == "Multinomial" and like is not None:
        sums = np.exp(like - like.max(1, keepdims=True), dtype=float).cumsum(1)[:, None]
        noise = (sums > noise[..., None] * sums[..., -1:]).argmax(-1)
    return np.asarray(noise).astype(dtype_of(given["dtype"]) if "dtype" in given else dtype)
