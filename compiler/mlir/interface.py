"""Writes the names, types and shapes of a model's inputs and outputs into its module."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...runtime.description import BUILD, INTERFACE, BuildInfo, Interface, TensorSpec
from ..iree.mlir import Operation, block_of, ir, walk
from .entry import imports_of, is_stateful, public_functions

_REFLECTION = "iree.reflection"


def describe_functions(model: Operation, chosen: str | None, text: str | None) -> None:
    """`text` is the model's file, whose argument names count."""
    stateful = is_stateful(model)
    for name, function in callable_functions(model).items():
        interface = _from_ir(model, name, text or "")
        interface = replace(interface, stateful=stateful, chosen=name == chosen)
        set_reflection(function, INTERFACE, interface.to_text())


def write_build(model: Operation, build: BuildInfo, entry: str | None) -> None:
    """A limit on one thread's calls holds only for the function that it was found for."""
    unlimited = build.options and replace(build.options, one_thread_elements=())
    for name, function in callable_functions(model).items():
        own = build if name == entry else replace(build, options=unlimited)
        set_reflection(function, BUILD, own.to_text())


def interface_of(model: Operation, name: str) -> Interface:
    return Interface.from_text(_reflection(public_functions(model)[name])[INTERFACE])


def callable_functions(model: Operation) -> dict[str, Operation]:
    return {n: op for n, op in public_functions(model).items() if not n.endswith("$async")}


def set_reflection(function: Operation, key: str, text: str) -> None:
    """The compiler copies these attributes into the module, where the runtime can read them."""
    entries = _reflection(function) | {key: text}
    with function.context:
        strings = {name: ir.StringAttr.get(value) for name, value in entries.items()}
        function.attributes[_REFLECTION] = ir.DictAttr.get(strings)


def _from_ir(model: Operation, name: str, text: str) -> Interface:
    functions = public_functions(model)
    function = functions[name]
    kind, body = (
        function.attributes["function_type"].value,
        functions.get(f"{name}$async", function),
    )
    imports, exports = imports_of(model, name), dict(_exports(body))
    # A value that passes straight through has no op, so only IREE's declaration tells its type.
    stock = Interface.declared(_reflection(function).get("iree.abi.declaration", ""))
    names = _argument_names(text, name, len(kind.inputs))
    inputs = (_spec(x, imports.get(i), stock.inputs[i : i + 1]) for i, x in enumerate(names))
    outputs = (
        _spec(f"output{i}", exports.get(i), stock.outputs[i : i + 1])
        for i in range(len(kind.results))
    )
    return Interface(tuple(inputs), tuple(outputs))


def _reflection(function: Operation) -> dict[str, str]:
    if _REFLECTION not in function.attributes:
        return {}
    return {entry.name: str(entry.attr.value) for entry in function.attributes[_REFLECTION]}


def _exports(function: Operation) -> Iterator[tuple[int, Operation]]:
    returned = list(block_of(function).operations)[-1].operands
    for op in walk(function, "hal.tensor.export"):
        yield from ((i, op) for i, value in enumerate(returned) if value == op.result)


def _spec(name: str, op: Operation | None, declared: Sequence[TensorSpec]) -> TensorSpec:
    """`op` imports or exports the value, and holds the name that `iree.abi.name` gave it."""
    if op is None:
        return replace(declared[0], name=name) if declared else TensorSpec(name)
    given = op.attributes["name"].value if "name" in op.attributes else ""
    is_import = op.name == "hal.tensor.import"
    tensor = op.attributes["target_encoding" if is_import else "source_encoding"].value
    return TensorSpec(
        name if re.fullmatch(r"((in|out)put\d+)?", given) else given,
        str(tensor.element_type),
        tuple(None if size < 0 else size for size in tensor.shape),
    )


def _argument_names(text: str, function: str, count: int) -> list[str]:
    """MLIR's parser forgets them, so they are read from the function's header."""
    header = re.search(rf'\.func\s+(?:public\s+)?@"?{re.escape(function)}"?\s*\(', text)
    rest = re.sub(r"//.*", "", text[header.end() : header.end() + 2**20]) if header else ""
    names = re.findall(r"%([\w$.-]+)\s*:", rest)[:count]
    if len(set(names)) < count or any(re.fullmatch(r"(arg)?\d+", name) for name in names):
        return [f"arg{position}" for position in range(count)]
    return names
