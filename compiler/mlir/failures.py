"""Says, in the model's own words, why IREE cannot compile it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from ...system.children import Exit, Limits
from ..iree.compiler import CompileError, compile_file
from ..iree.mlir import IrValue, Operation, ir, load, made_by, walk

_PROBING = Limits(seconds=120)
_SHORT_CONSTANT = 4096
_FAILED_PROBE = re.compile(r'error: .*"probe (\d+)"')
_NAME = re.compile(r'"((?:[^"\\]|\\.)+)"')
_OPEN_SIZES = (
    "it cannot lower this with sizes that are known only when the model runs. If they follow "
    "from an input's, fix that with --dim; if they depend on the data, cut the model before this "
    "layer with onnx.utils.extract_model, and fix the sizes of the second part"
)
_ADVICE = (
    "Export the model without them, or cut it before them with onnx.utils.extract_model and "
    "compute the rest elsewhere"
)


@dataclass(frozen=True)
class Obstacle:
    operator: str
    layer: str
    use: str | None = None
    """Which use of the operator is at fault, where others work."""


def unsupported_message(obstacles: Sequence[Obstacle]) -> str:
    layers: dict[str, list[str]] = {}
    for obstacle in obstacles:
        what = f"{obstacle.operator} {obstacle.use or ''}".strip()
        layers.setdefault(what, []).append(obstacle.layer)
    lines = (
        f"  {what}: layer {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        for what, names in layers.items()
    )
    return "\n".join(["these operators are not supported:", *lines, _ADVICE])


def unsupported_operators(imported: Path, flags: Sequence[str]) -> list[Obstacle]:
    """IREE stops at the first ONNX operator that it cannot lower, so each is tried alone."""
    module = load(imported)
    function = next(walk(module, "func.func"))
    alike: dict[str, list[Operation]] = {}
    for op in walk(function, "torch.operator"):
        if not _is_constant(op) and not len(op.regions):
            types = [str(value.type) for value in (*op.operands, *op.results)]
            alike.setdefault(f"{_attributes(op)} {types}", []).append(op)
    groups, probes = list(alike.values()), imported.with_name("operators.mlir")
    texts = (_alone(group[0], function, f"probe {i}") for i, group in enumerate(groups))
    probes.write_text("\n// -----\n".join(texts), encoding="utf-8")
    try:
        compile_file(probes, probes.with_suffix(".out"), [*flags, "--split-input-file"], _PROBING)
    except CompileError as error:
        failed = sorted({int(i) for i in _FAILED_PROBE.findall(error.ending.output)})
        return [Obstacle(_operator(op), _layer(op)) for i in failed for op in groups[i]]
    return []


def explained(error: CompileError, model: str, scratch: Path) -> CompileError:
    """The same error, naming the model and the layer in place of a scratch file."""
    if fault := layer_at_fault(error.ending):
        error.args = (f"IREE cannot compile {model} {fault}",)
    else:
        error.args = (re.sub(rf"{re.escape(str(scratch))}\S*", f"{model}:", str(error)),)
    return error


def layer_at_fault(ending: Exit) -> str | None:
    """IREE's first complaint with the layer that it is about, if it names one."""
    for line in ending.output.splitlines():
        if found := re.search(r"\bloc\((.*?)\): (?:error: )?(.*)", line):
            names = [x for x in _NAME.findall(found[1]) if not x.startswith("graph:")]
            if names and "error" in line:
                complaint = re.split(r"; see |: ['\"%(]| \(", found[2])[0][:200]
                is_dynamic = re.search(r"workgroup count hint|unbounded stack", complaint)
                return f"at the layer {names[0]}: {_OPEN_SIZES if is_dynamic else complaint}"
    return None


def _alone(op: Operation, function: Operation, name: str) -> str:
    """A module that applies the op to arguments, and to those of its constants that are short."""
    sources = [_short_constant(operand) for operand in op.operands]
    arguments = [v.type for v, source in zip(op.operands, sources, strict=True) if source is None]
    with op.context, ir.Location.name(name):
        kind = ir.FunctionType.get(arguments, [result.type for result in op.results])
        settings = {k: v for k, v in _attributes(function).items() if k.startswith("torch.")}
        settings |= {"sym_name": ir.StringAttr.get("main"), "function_type": ir.TypeAttr.get(kind)}
        module = ir.Module.create()
        inside = ir.InsertionPoint(module.body)
        probe = ir.Operation.create("func.func", attributes=settings, regions=1, ip=inside)
        body = probe.regions[0].blocks.append(*arguments)
        given = iter(body.arguments)
        with ir.InsertionPoint(body):
            operands = [next(given) if x is None else x.clone().result for x in sources]
            copy = ir.Operation.create(op.name, kind.results, operands, _attributes(op))
            ir.Operation.create("func.return", operands=list(copy.results))
        return module.operation.get_asm(enable_debug_info=True)


def _attributes(op: Operation) -> dict[str, Any]:
    entries = (op.attributes[i] for i in range(len(op.attributes)))
    return {entry.name: entry.attr for entry in entries}


def _short_constant(value: IrValue) -> Operation | None:
    """The op that makes the value, if that is worth copying."""
    if none := made_by(value, "torch.constant.none"):
        return none
    op, sizes = made_by(value, "torch.operator"), re.findall(r"(\d+)[,\]]", str(value.type))
    return op if op and _is_constant(op) and prod(map(int, sizes)) <= _SHORT_CONSTANT else None


def _is_constant(op: Operation) -> bool:
    return _operator(op) == "Constant"


def _operator(op: Operation) -> str:
    return op.attributes["name"].value.removeprefix("onnx.")


def _layer(op: Operation) -> str:
    return op.location.name_str if isinstance(op.location, ir.NameLoc) else "without a name"
