"""Writes the names, types and shapes of a model's inputs and outputs into its module."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...runtime.description import INTERFACE, Interface, TensorSpec
from ..ir.mlir import Operation, block_of, ir, walk
from .entry import imports_of, is_stateful, public_functions

_REFLECTION = "iree.reflection"


def describe_functions(
    model: Operation, chosen: str | None, declared: Interface | None, text: str | None
) -> None:
    """`declared` is what an ONNX file says. `text` is an MLIR file, whose argument names count."""
    stateful = is_stateful(model)
    for name, function in callable_functions(model).items():
        interface = declared or Interface(_inputs(model, name, text), _outputs(model, name))
        interface = replace(interface, stateful=stateful, chosen=name == chosen)
        set_reflection(function, INTERFACE, interface.to_text())


def interface_of(model: Operation, name: str) -> Interface:
    function = public_functions(model)[name]
    return Interface.from_text(function.attributes[_REFLECTION][INTERFACE].value)


def callable_functions(model: Operation) -> dict[str, Operation]:
    return {n: op for n, op in public_functions(model).items() if not n.endswith("$async")}


def set_reflection(function: Operation, key: str, text: str) -> None:
    """The compiler copies these attributes into the module, where the runtime can read them."""
    entries: dict[str, Any] = {}
    if _REFLECTION in function.attributes:
        entries = {entry.name: entry.attr for entry in function.attributes[_REFLECTION]}
    entries[key] = ir.StringAttr.get(text, context=function.context)
    function.attributes[_REFLECTION] = ir.DictAttr.get(entries, context=function.context)


def _inputs(model: Operation, name: str, text: str | None) -> tuple[TensorSpec, ...]:
    kinds = public_functions(model)[name].attributes["function_type"].value.inputs
    imports, written = imports_of(model, name), _argument_names(text or "", name, len(kinds))
    return tuple(
        _spec(written[position], kind, imports.get(position), "target_encoding", r"input\d+")
        for position, kind in enumerate(kinds)
    )


def _outputs(model: Operation, name: str) -> tuple[TensorSpec, ...]:
    functions = public_functions(model)
    kinds = functions[name].attributes["function_type"].value.results
    exports = dict(_exports(functions.get(f"{name}$async", functions[name])))
    return tuple(
        _spec(f"output{position}", kind, exports.get(position), "source_encoding", r"output\d+")
        for position, kind in enumerate(kinds)
    )


def _exports(function: Operation) -> Iterator[tuple[int, Operation]]:
    returned = list(block_of(function).operations)[-1].operands
    for op in walk(function, "hal.tensor.export"):
        yield from ((i, op) for i, value in enumerate(returned) if value == op.result)


def _spec(name: str, kind: Any, op: Operation | None, encoding: str, automatic: str) -> TensorSpec:
    """`op` imports or exports the value, and holds the name that `iree.abi.name` gave it."""
    if op is None:
        bare = not str(kind).startswith("!")
        return TensorSpec(name, str(kind), (), scalar=True) if bare else TensorSpec(name)
    if "name" in op.attributes and not re.fullmatch(automatic, op.attributes["name"].value):
        name = op.attributes["name"].value
    tensor = op.attributes[encoding].value
    return TensorSpec(
        name, str(tensor.element_type), tuple(None if n < 0 else n for n in tensor.shape)
    )


def _argument_names(text: str, function: str, count: int) -> list[str]:
    """MLIR's parser forgets them, so they are read from the function's header."""
    header = re.search(rf'\.func\s+(?:public\s+)?@"?{re.escape(function)}"?\s*\(', text)
    rest = re.sub(r"//.*", "", text[header.end() : header.end() + 2**20]) if header else ""
    names = re.findall(r"%([\w$.-]+)\s*:", rest)[:count]
    if len(set(names)) < count or any(re.fullmatch(r"(arg)?\d+", name) for name in names):
        return [f"arg{position}" for position in range(count)]
    return names
