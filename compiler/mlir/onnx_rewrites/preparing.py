"""From an ONNX model as it was shipped to one that IREE's importer reads well."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import (
    activations,
    attention,
    half_precision,
    low_bit,
    normalization,
    quantized,
    rotary,
    signals,
    unsigned,
)
from .expansion import Expansion, Rule, Unsupported
from .folding import fold_shape_arithmetic
from .graph import Graph, Node, keep, nested, onnx
from .sizes import fix_sizes

_converter: Any = importlib.import_module("onnx.version_converter")
_inliner: Any = importlib.import_module("onnx.inliner")

_FAMILIES = (
    activations,
    attention,
    half_precision,
    low_bit,
    normalization,
    quantized,
    rotary,
    signals,
    unsigned,
)
ALL_RULES: dict[str, list[Rule]] = {
    name: [other.RULES[name] for other in _FAMILIES if name in other.RULES]
    for family in _FAMILIES
    for name in family.RULES
}

# IREE's lowering of several ops starts at opset 17, and unpacking weights needs BitwiseAnd.
_LEAST_OPSET = 17
_BITWISE_OPSET = 18
# Before this version, every initializer had to be an input too.
_LEAST_IR_VERSION = 4
_VENDOR = "com.microsoft"


def prepared(model: Any, dims: Mapping[str, int], folder: Path) -> tuple[Any, dict[str, str]]:
    """The model, and for each layer that a rule could not expand, which use it is."""
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    for owner in (*model.opset_import, *nested(model.graph.node)):
        owner.domain = "" if owner.domain == "ai.onnx" else owner.domain
    graph = Graph(model, folder)
    if model.functions:
        graph.model = _inliner.inline_local_functions(model)
    for position, node in enumerate(nested(graph.proto.node)):
        node.name = node.name or f"{node.op_type}_{position}"
    fix_sizes(graph, dims)
    _raise_opset(graph)
    graph.infer_shapes()
    half_precision.widen(graph)
    while True:
        graph.infer_shapes()
        expanded, refusals = _expand(graph)
        if not expanded and not fold_shape_arithmetic(graph):
            return graph.finished(), refusals


def _operator(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _raise_opset(graph: Graph) -> None:
    nodes, imports = list(nested(graph.proto.node)), graph.model.opset_import
    for node in nodes:
        # ONNX Runtime writes a few operators of its own into the standard domain.
        is_known = node.domain or onnx.defs.has(node.op_type, graph.opset)
        if not is_known and f"{_VENDOR}.{node.op_type}" in ALL_RULES:
            node.domain = _VENDOR
    domains = {"", *(node.domain for node in nodes)}
    keep(imports, lambda entry: entry.domain in domains)
    packs = any(node.domain and _operator(node) in low_bit.RULES for node in nodes)
    least = _BITWISE_OPSET if packs else _LEAST_OPSET
    for domain in sorted(domains - {entry.domain for entry in imports}):
        imports.append(onnx.helper.make_opsetid(domain, 1 if domain else least))
    # The converter would stop at the first unknown operator, which is reported with the others.
    known = all(node.domain or onnx.defs.has(node.op_type) for node in nodes)
    if graph.opset < least and known:
        graph.model = _converter.convert_version(graph.model, least)
        graph.gather_constants()


def _expand(graph: Graph) -> tuple[bool, dict[str, str]]:
    """One pass of the rules. A node that needs types which are still unknown waits for the next."""
    nodes, refusals, changed = list[Node](), dict[str, str](), False
    used = {name for node in nested(graph.proto.node) for name in node.input if name}
    used |= {value.name for value in graph.proto.output}
    for node in graph.proto.node:
        replacement = None
        try:
            for rule in ALL_RULES.get(_operator(node), ()):
                replacement = replacement or _replacement(rule, Expansion(graph, node), used)
        except Unsupported as use:
            refusals[node.name] = str(use)
        except (KeyError, IndexError, ValueError, TypeError, ZeroDivisionError):
            refusals[node.name] = "with attributes or shapes that its definition does not allow"
        nodes += replacement or [node]
        changed = changed or bool(replacement)
    if changed:
        graph.set_nodes(nodes)
    return changed, refusals


def _replacement(rule: Rule, expansion: Expansion, used: set[str]) -> list[Node] | None:
    if (results := rule(expansion)) is None:
        return None
    made = {name for node in expansion.nodes for name in node.output}
    renamed: dict[str, str] = {}
    for position, old in enumerate(expansion.node.output):
        new = results[position] if position < len(results) else ""
        if old in used and not new:
            raise Unsupported(f"where its output {position} is used")
        if old and new:
            renamed[
                new if new in made and new not in renamed else expansion.op("Identity", new)
            ] = old
    for node in expansion.nodes:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    return expansion.nodes
