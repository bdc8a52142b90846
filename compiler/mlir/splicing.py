"""Writes a graph back into the function that it was read from, around the ops that were kept."""

from collections.abc import Sequence

from ..graph.layers import Graph, Kept, Layer
from ..iree.builder import MlirValue
from ..iree.host_text import ModuleParts
from ..iree.mlir import IrValue, Operation, children, ir, symbol, walk
from ..iree.tensor_text import TensorWriter
from .assertions import hoist_assertions
from .functions import KeptOp

_MARK = "tiletune.kept"
_PURE = ("arith.", "linalg.", "tensor.", "flow.", "iree_linalg_ext.", "util.global.load")


def splice(function: Operation, graph: Graph, kept: Sequence[KeptOp], parts: ModuleParts) -> None:
    """The new ops are written as a function of their own, with a placeholder for each kept one."""
    _PlaceholderWriter(parts, kept).write(graph.layers)
    lines = [
        *parts.declarations.values(),
        "util.func @new() {",
        *parts.text.lines,
        "util.return\n}",
    ]
    written = parts.text.parse("\n".join(lines), function.context)
    *declarations, new = children(written)
    for declaration in declarations:
        if symbol(declaration) not in ir.SymbolTable(function.parent):
            declaration.move_before(function)
    end = children(function)[-1]
    for op in children(new)[:-1]:
        if _MARK in op.attributes:
            _put_back(op, kept[int(op.attributes[_MARK].value)], end)
        else:
            op.move_before(end)
    new.erase()
    for op in reversed(children(function)):
        if op.results and op.name.startswith(_PURE) and not any(list(x.uses) for x in op.results):
            op.erase()
    hoist_assertions(function)


def _put_back(placeholder: Operation, kept: KeptOp, end: Operation) -> None:
    given, originals = list(placeholder.operands), [*kept.results, *kept.numbers.values()]
    for result, original in zip(placeholder.results, originals, strict=False):
        result.replace_all_uses_with(original)
    if kept.op is None:
        return
    if len(given) > len(kept.operands):
        kept.op.results[0].replace_all_uses_with(given[-1])
        return
    new = dict(zip(kept.operands, given, strict=True))
    for op in (kept.op, *walk(kept.op)) if new else ():
        for position, operand in enumerate(op.operands):
            op.operands[position] = new.get(operand, operand)
    if kept.op != end:
        kept.op.move_before(end)


class _PlaceholderWriter(TensorWriter):
    def __init__(self, parts: ModuleParts, kept: Sequence[KeptOp]) -> None:
        super().__init__(parts)
        self._kept = kept

    def results(self, layer: Layer) -> Sequence[MlirValue]:
        if not isinstance(layer, Kept):
            return super().results(layer)
        kept, text = self._kept[layer.number], self.text
        operands = [
            self.fitted(x, _type_of(old))
            for x, old in zip(layer.operands, kept.operands, strict=True)
        ]
        operands += [MlirValue.number(self.sizes.index(size), "index") for size in layer.sizes]
        kinds = [*map(_type_of, kept.results), *[MlirValue.number("", "index")] * len(kept.numbers)]
        kinds += [MlirValue.number("", "i1")]  # The op needs a result.
        names, types = (", ".join(getattr(x, part) for x in operands) for part in ("name", "type"))
        results = text.emit_several(
            kinds,
            f'"builtin.unrealized_conversion_cast"({names}) {{{_MARK} = {layer.number}}}'
            f" : ({types}) -> ({', '.join(x.type for x in kinds)})",
        )
        for name, x in zip(kept.numbers, results[len(kept.results) : -1], strict=True):
            self.sizes.symbols[name] = x.name
        return self.sized(layer.results, results[: len(kept.results)])


def _type_of(value: IrValue) -> MlirValue:
    return MlirValue(
        "", tuple(max(size, -1) for size in value.type.shape), str(value.type.element_type)
    )
