"""IREE's MLIR bindings, which ship without type information, and small helpers over them."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...models.errors import BadInput
from .bytecode import pad_in_place, readable

ir: Any = importlib.import_module("iree.compiler.ir")
passmanager: Any = importlib.import_module("iree.compiler.passmanager")

Operation = Any
IrValue = Any


def load(path: Path) -> Operation:
    """Parses a module in a context of its own, so that its weights are freed with it."""
    with readable(path) as source:
        return ir.Module.parseFile(str(source), ir.Context()).operation


def parse(text: str, context: Any = None) -> Operation:
    try:
        return ir.Module.parse(text, context or ir.Context()).operation
    except ir.MLIRError as error:
        raise BadInput(error.error_diagnostics[0].message) from None


def save(module: Operation, path: Path) -> None:
    with path.open("wb") as file:
        module.write_bytecode(file)
    pad_in_place(path)


def strip_locations(module: Operation) -> None:
    run_pass(module, "strip-debuginfo")


def run_pass(module: Operation, name: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({name})", module.context).run(module)


def children(op: Operation) -> list[Operation]:
    blocks = (block for region in op.regions for block in region.blocks)
    return [child.operation for block in blocks for child in block.operations]


def walk(op: Operation, *names: str) -> Iterator[Operation]:
    """Nested ops with one of these names, or all of them, in program order."""
    for child in children(op):
        if not names or child.name in names:
            yield child
        yield from walk(child, *names)


def enclosing(op: Operation, name: str) -> Operation:
    return op if op.name == name else enclosing(op.parent, name)


def block_of(op: Operation) -> Any:
    return op.regions[0].blocks[0]


def maker(value: IrValue) -> Operation | None:
    """The op that computes a value; None for a block's argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def made_by(value: IrValue, *names: str) -> Operation | None:
    op = maker(value)
    return op if op is not None and op.name in names else None


def location_names(location: Any) -> list[str]:
    """The names of the layers that an op comes from."""
    if isinstance(location, ir.FusedLoc):
        return [name for part in location.locations for name in location_names(part)]
    if isinstance(location, ir.CallSiteLoc):
        return location_names(location.caller) or location_names(location.callee)
    return [location.name_str] if isinstance(location, ir.NameLoc) else []


def symbol(op: Operation) -> str:
    return op.attributes["sym_name"].value


def integers(op: Operation, name: str) -> tuple[int, ...]:
    return tuple(int(item) for item in op.attributes[name]) if name in op.attributes else ()


def quoted(text: str) -> str:
    """Any text as an MLIR string literal."""
    return str(ir.StringAttr.get(text, context=SCRATCH_CONTEXT))


SCRATCH_CONTEXT = ir.Context()
