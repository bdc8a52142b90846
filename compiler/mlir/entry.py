"""A model's entry point: its inputs, and fixing their sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...models.elements import ELEMENT_TYPES, ElementType
from ...models.errors import BadInput
from ...models.size_names import named
from ..iree.mlir import IrValue, Operation, block_of, children, integers, ir, symbol, walk


@dataclass(frozen=True)
class EntryPoint:
    name: str
    inputs: list[tuple[tuple[int, ...], ElementType]]
    """Shapes, in which a dynamic size is negative, and element types."""
    results: int
    stateful: bool


def public_functions(model: Operation) -> dict[str, Operation]:
    functions = (op for op in children(model) if op.name == "util.func")
    return {symbol(op): op for op in functions if "iree.abi.stub" in op.attributes}


def entry_name(model: Operation, asked: str | None) -> str:
    names = [name for name in public_functions(model) if not name.endswith("$async")]
    if not names:
        raise BadInput("the model has no public function")
    if asked is None and len(names) == 1:
        return names[0]
    wanted = (asked or "main").strip().removeprefix("@")
    matches = [name for name in names if name.lower() == wanted.lower()]
    if wanted in names or len(matches) == 1:
        return wanted if wanted in names else matches[0]
    problem = f"has no function {asked!r}" if asked else "has several functions"
    raise BadInput(
        f"the model {problem}; pass --function with one of {', '.join(names)}", "function"
    )


def read_entry(model: Operation, asked: str | None) -> EntryPoint:
    name = entry_name(model, asked)
    signature = public_functions(model)[name].attributes["function_type"].value
    imports = imports_of(model, name)
    inputs: list[tuple[tuple[int, ...], ElementType]] = []
    for position, kind in enumerate(signature.inputs):
        tensor = imports[position].result.type if position in imports else None
        if tensor is None and str(kind) != "!hal.buffer_view":
            raise BadInput(f"input {position} of {name} is a bare {kind}; make it a tensor<{kind}>")
        element = str(tensor.element_type).lstrip("su") if tensor else "f32"
        if element not in ELEMENT_TYPES:
            raise BadInput(f"input {position} of {name} holds {element}, which cannot be checked")
        inputs.append((tuple(tensor.shape) if tensor else (1,), element))
    return EntryPoint(name, inputs, len(signature.results), is_stateful(model))


def is_stateful(model: Operation) -> bool:
    return any("is_mutable" in op.attributes for op in walk(model, "util.global"))


def fix_sizes(model: Operation, asked: str | None, sizes: Mapping[str, int]) -> None:
    """MLIR's dynamic sizes have no names, so `arg0.1` is dimension 1 of the first input."""
    imports = imports_of(model, entry_name(model, asked))
    places = {
        (place := f"arg{position}.{axis}"): place
        for position, op in imports.items()
        for axis, size in enumerate(op.result.type.shape)
        if size < 0
    }
    wanted = {named(name, places, "dims"): size for name, size in sizes.items()}
    with model.context, ir.Location.unknown():
        for position, op in imports.items():
            old: list[int] = op.result.type.shape
            _make_static(op, [wanted.get(f"arg{position}.{i}", n) for i, n in enumerate(old)])


def imports_of(model: Operation, name: str) -> dict[int, Operation]:
    """The op that turns each argument into a tensor, by the argument's position."""
    functions = public_functions(model)
    function = functions.get(f"{name}$async", functions[name])
    arguments: list[IrValue] = list(block_of(function).arguments)
    imports = (op for op in walk(function, "hal.tensor.import") if op.operands[0] in arguments)
    return {arguments.index(op.operands[0]): op for op in imports}


def _make_static(op: Operation, shape: list[int]) -> None:
    """Imports the tensor with this shape and casts it back; IREE folds the cast onward."""
    old = op.result.type
    if shape == list(old.shape):
        return
    source, *rest = op.operands
    dynamic = [axis for axis, size in enumerate(old.shape) if size < 0]
    open_sizes = [size for axis, size in zip(dynamic, rest, strict=False) if shape[axis] < 0]
    fence = rest[len(dynamic) :]
    static, at = ir.RankedTensorType.get(shape, old.element_type), ir.InsertionPoint(op)
    encoding = ir.RankedTensorType.get(shape, op.attributes["target_encoding"].value.element_type)
    attributes = {name: op.attributes[name] for name in ("name",) if name in op.attributes}
    attributes["target_encoding"] = ir.TypeAttr.get(encoding)
    sources, _, *others = integers(op, "operandSegmentSizes")
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(
        [sources, len(open_sizes), *others]
    )
    imported = ir.Operation.create(
        op.name, [static], [source, *open_sizes, *fence], attributes, ip=at
    )
    cast_back = ir.Operation.create("tensor.cast", [old], [imported.result], ip=at)
    op.result.replace_all_uses_with(cast_back.result)
    op.erase()
