"""Reads the nodes of one ONNX graph or function, in order."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...models.errors import BadInput
from ..graph.builder import Builder, Invalid
from ..graph.control import RanksDiffer
from ..graph.elements import DTYPES
from ..graph.values import Value
from .control import branched, one_side
from .node import Node, Operator, Result
from .operators import OPERATORS
from .sequences import OPERATORS as SEQUENCE_OPERATORS
from .squeezing import settled, stays_squeezed
from .tensors import Refused, Tensor, TensorList, Weights, constant, onnx

_DEEPEST_CALLS = 64
_MOST_FORKS = 2
_SCHEMA_DOMAINS = ("", "ai.onnx.preview")

Named = Tensor | TensorList | None
"""What a name in the model stands for. None for the output of a node that was refused."""


@dataclass(frozen=True)
class Obstacle:
    operator: str
    layer: str
    use: str = ""
    """Which use of the operator is at fault, where others work."""


class _Blocked(Exception):
    """A value is missing because an earlier node was refused."""


def operator_name(node: Any) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def nested_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_nodes(attribute.g.node)


@dataclass(frozen=True)
class Scope:
    weights: Weights
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str], Any]
    """The model's own, by operator and overload."""
    obstacles: list[Obstacle]
    tensors: ChainMap[str, Named] = field(default_factory=ChainMap[str, Named])
    arguments: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """In a function, the attributes that it was called with."""
    caller: str | None = None
    """In a function of ONNX's own, the node that its layers are named after."""
    depth: int = 0
    forks: int = 0
    """How many Ifs before this point have sides that differ in rank."""

    def knows(self, node: Any) -> bool:
        name = operator_name(node)
        return (
            name in OPERATORS or (name, node.overload) in self.functions or bool(self._schema(node))
        )

    def read_graph(self, graph: Any, build: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [settled(build, x) for x in self._read_graph(graph, build, inputs)]

    def _read_graph(self, graph: Any, build: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
        """An initializer that is listed as an input too counts as a constant."""
        inner = replace(self, tensors=self.tensors.new_child())
        stored = {x.name: x for x in graph.initializer}
        stored |= {x.values.name: x for x in graph.sparse_initializer}
        names = [x.name for x in graph.input if x.name not in stored]
        build.require(int(len(names) == len(inputs)), "its body takes another number of inputs")
        inner.tensors.update(zip(names, inputs, strict=True))
        for name, tensor in stored.items():
            try:
                inner.tensors[name] = constant(build, self.weights.array(tensor))
            except Refused as use:
                self.obstacles.append(Obstacle("Constant", name, str(use)))
                inner.tensors[name] = None
        return inner._read(graph.node, [x.name for x in graph.output], build)

    def read_model(self, graph: Any, build: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Gives nothing if there are obstacles."""
        try:
            return self._read_graph(graph, build, inputs)
        except _Blocked:
            return []
        except Refused:
            name = max(graph.output, key=lambda x: x.type.HasField("sequence_type")).name
            message = f"the output {name!r} is a sequence; tiletune gives plain tensors only"
            raise BadInput(message) from None

    def _read(self, nodes: Sequence[Any], outputs: Sequence[str], build: Builder) -> list[Tensor]:
        name, ordered = build.name, needed_nodes(nodes, outputs)
        used = {*outputs, *(x for node in nested_nodes(ordered) for x in _uses(node))}
        found = self._read_from(0, ordered, used, outputs, build)
        build.name = name
        return found

    def _read_from(
        self, first: int, nodes: list[Any], used: set[str], outputs: Sequence[str], build: Builder
    ) -> list[Tensor]:
        for position in range(first, len(nodes)):
            try:
                self._read_node(nodes[position], used, build)
            except RanksDiffer as error:
                return self._after_ranks_differ(error, position, nodes, used, outputs, build)
        return [self._tensor(name, build) for name in outputs]

    def _after_ranks_differ(
        self,
        error: RanksDiffer,
        at: int,
        nodes: list[Any],
        used: set[str],
        outputs: Sequence[str],
        build: Builder,
    ) -> list[Tensor]:
        """TorchScript squeezes an axis only if it is 1, in an If whose sides differ in rank.

        The nodes after it suit one rank. That side is taken, and a call must choose it. But single
        numbers broadcast at any rank, so after those the rest is read once for each side.
        """

        def rest(side: bool, inner: Builder) -> list[Tensor]:
            scope = replace(self, tensors=self.tensors.new_child(), forks=self.forks + 1)
            scope._read_node(nodes[at], used, inner, lambda node: one_side(node, side))
            results = scope._read_from(at + 1, nodes, used, outputs, inner)
            return [settled(inner, x) for x in results]

        def attempt(read: Callable[[Builder], list[Tensor]]) -> list[Tensor]:
            found = read(trial := Builder(build))
            build.adopt(trial)
            return found

        then, otherwise = partial(rest, True), partial(rest, False)
        if error.of_single_numbers and self.forks < _MOST_FORKS:
            with suppress(RanksDiffer):
                return attempt(lambda trial: branched(trial, error.condition, then, otherwise))
        try:
            return attempt(then)
        except Invalid:
            return attempt(otherwise)

    def _read_node(
        self, proto: Any, used: set[str], build: Builder, operator: Operator | None = None
    ) -> None:
        name, results = operator_name(proto), list[Named]()
        build.name = self.caller or proto.name
        try:
            node = self._node(proto, used, build)
            if (name, proto.overload) in self.functions or name not in OPERATORS:
                results += self._called(proto, node)
            else:
                results += _applied(operator or OPERATORS[name], node)
        except Refused as use:
            self.obstacles.append(Obstacle(name, self.caller or proto.name, str(use)))
        except _Blocked:
            pass
        for position, output in enumerate(proto.output):
            self.tensors[output] = tensor = results[position] if position < len(results) else None
            if isinstance(tensor, Tensor) and not self.depth and tensor.value.name is None:
                tensor.value.name = output

    def _node(self, proto: Any, used: set[str], build: Builder) -> Node:
        attributes: MutableMapping[str, Any] = {}
        for given in proto.attribute:
            if not given.ref_attr_name:
                attributes[given.name] = self._attribute(given)
            elif given.ref_attr_name in self.arguments:
                attributes[given.name] = self.arguments[given.ref_attr_name]
        names, sequence = list(proto.input), None
        first = self.tensors.get(names[0]) if names else None
        if proto.op_type in SEQUENCE_OPERATORS and isinstance(first, TensorList):
            names[0], sequence = "", first
        return Node(
            build,
            proto.op_type,
            self.opsets.get(proto.domain.removeprefix("ai.onnx") and proto.domain, 1),
            [self._tensor(name, build) if name else None for name in names],
            dict(attributes),
            [name in used for name in proto.output],
            self.read_graph,
            sequence,
        )

    def _attribute(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            return self.weights.array(value)
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if attribute.type == attribute.STRING else value

    def _tensor(self, name: str, build: Builder) -> Tensor:
        build.require(int(name in self.tensors), f"nothing gives the value {name!r}")
        if (tensor := self.tensors[name]) is None:
            raise _Blocked
        if isinstance(tensor, TensorList):
            raise Refused("with a sequence")
        return tensor

    def _schema(self, node: Any) -> Any:
        """That of a standard operator, if it defines the operator by others."""
        domain = node.domain.removeprefix("ai.onnx") and node.domain
        opset = self.opsets.get(domain, 1)
        if domain not in _SCHEMA_DOMAINS or not onnx.defs.has(node.op_type, opset, domain):
            return None
        schema = onnx.defs.get_schema(node.op_type, opset, domain)
        return schema if schema.has_function or schema.has_context_dependent_function else None

    def _called(self, proto: Any, node: Node) -> list[Tensor | None]:
        """A function of the model's, or the one by which ONNX defines a rare operator."""
        node.require(self.depth < _DEEPEST_CALLS, "its functions call each other without end")
        function = self.functions.get((operator_name(proto), proto.overload))
        defaults, caller = list(function.attribute_proto if function else ()), self.caller
        if function is None:
            if (schema := self._schema(proto)) is None:
                raise Refused
            if unknown := sorted(set(node.attributes) - set(schema.attributes)):
                raise Refused(f"with {unknown[0]}")
            function, caller = _definition(schema, proto, node), node.build.name
            defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        given = dict(zip(function.input, node.tensors, strict=False))
        inner = replace(
            self,
            opsets={**self.opsets, **{x.domain: x.version for x in function.opset_import}},
            tensors=ChainMap({name: x for name, x in given.items() if x}),
            arguments={x.name: self._attribute(x) for x in defaults} | node.attributes,
            caller=caller,
            depth=self.depth + 1,
        )
        body = [_without(x, set(function.input) - set(inner.tensors)) for x in function.node]
        wanted = [name for i, name in enumerate(function.output) if node.wants(i)]
        found = dict(zip(wanted, inner._read(body, wanted, node.build), strict=True))
        return list(map(found.get, function.output))


def _applied(operator: Operator, node: Node) -> list[Named]:
    """Nothing that a node gives may go unread."""
    squeezed = stays_squeezed(node)
    try:
        given = operator(node)
    except (
        AssertionError,
        AttributeError,
        IndexError,
        KeyError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    ) as error:
        message = "its inputs' shapes or types, or its attributes, break its operator's definition"
        raise Invalid(node.build.name, message) from error
    results: Sequence[Result] = given if isinstance(given, Sequence) else [given]
    if unread := [name for name in node.attributes if name not in node.asked]:
        raise Refused(f"with {', '.join(unread)}")
    for position, tensor in enumerate(node.tensors):
        if tensor and position not in node.asked:
            raise Refused(f"with its input {position}")
    for position, wanted in enumerate(node.wanted):
        if wanted and (position >= len(results) or results[position] is None):
            raise Refused(f"where its output {position} is used")
    typed = [_typed(x, node) if isinstance(x, Value) else x for x in results]
    return [replace(x, squeezed=True) if squeezed and isinstance(x, Tensor) else x for x in typed]


def _typed(value: Value, node: Node) -> Tensor:
    alike = (x.dtype for x in node.tensors if x and x.value.type == value.type)
    return Tensor(value, next(alike, DTYPES[value.type]))


def _definition(schema: Any, proto: Any, node: Node) -> Any:
    if not schema.has_context_dependent_function:
        return schema.function_body
    node.tensors = [x and settled(node.build, x) for x in node.tensors]
    types = [
        onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [size if isinstance(size, int) else None for size in x.value.shape],
        )
        if x
        else onnx.TypeProto()
        for x in node.tensors
    ]
    resolved = onnx.NodeProto(op_type=proto.op_type, input=proto.input, output=proto.output)
    resolved.attribute.extend(onnx.helper.make_attribute(*x) for x in node.attributes.items())
    text = schema.get_context_dependent_function(
        resolved.SerializeToString(), [x.SerializeToString() for x in types]
    )
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Refused("with these inputs and attributes")
    return function


def _without(node: Any, missing: set[str]) -> Any:
    """A function's node, less the optional inputs that the function was not given."""
    if not any(missing.intersection(inner.input) for inner in nested_nodes([node])):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for inner in nested_nodes([copy]):
        inner.input[:] = ["" if name in missing else name for name in inner.input]
    return copy


def _uses(node: Any) -> list[str]:
    return [*node.input, *(x.name for attribute in node.attribute for x in attribute.g.output)]


def needed_nodes(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    """The nodes that the outputs follow from, in the file's order as far as that is a valid one."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    sources = [
        sorted(
            {makers[x] for inner in nested_nodes([node]) for x in _uses(inner) if x in makers} - {i}
        )
        for i, node in enumerate(nodes)
    ]
    needed, pending = set[int](), [makers[name] for name in outputs if name in makers]
    while pending:
        if (i := pending.pop()) not in needed:
            needed.add(i)
            pending += sources[i]
    ordered, seen, stack = list[int](), set[int](), [(i, False) for i in sorted(needed)[::-1]]
    while stack:
        i, is_ready = stack.pop()
        if is_ready:
            ordered.append(i)
        elif i not in seen:
            seen.add(i)
            stack += [(i, True), *((source, False) for source in reversed(sources[i]))]
    return [nodes[i] for i in ordered]
