"""Writes a whole model's graph as a module at IREE's `abi` stage."""

from collections.abc import Sequence

from ...runtime.description import INTERFACE
from ..graph.layers import While
from ..graph.model import ModelGraph
from ..graph.sizes import as_atom
from ..graph.values import Value
from .buffer_text import BufferWriter, suits_buffers
from .hal_text import VIEW
from .host_text import HostWriter, ModuleParts
from .mlir import Operation, quoted, run_pass
from .tensor_text import TensorWriter


def write_module(models: Sequence[ModelGraph], parts: ModuleParts) -> Operation:
    """Each model is a function of its own name. They share their kernels."""
    on_buffers = parts.processor and all(suits_buffers(x.graph) for x in models)
    functions = [
        _function(x, (BufferWriter if on_buffers else TensorWriter)(parts)) for x in models
    ]
    module = parts.text.parse("\n".join([*parts.declarations.values(), *functions]))
    if any(isinstance(layer, While) for model in models for layer in model.graph.walk()):
        # IREE drops the unused results of an `scf.while`, and a later pass then crashes on it.
        run_pass(module, "util.func(convert-scf-to-cf)")
    return module


def _function(model: ModelGraph, body: BufferWriter | TensorWriter) -> str:
    text = body.text
    views = [text.new_name() for _ in model.graph.inputs]
    for value, view in zip(model.graph.inputs, views, strict=True):
        _read_sizes(body, value, view)
    results = body.write_function(model.graph, views)
    arguments, types = ", ".join(f"{x}: {VIEW}" for x in views), ", ".join([VIEW] * len(results))
    reflection = f"iree.reflection = {{{INTERFACE} = {quoted(model.interface.to_text())}}}"
    header = f"util.func public @{quoted(model.function)}({arguments}) -> ({types})"
    lines = [
        f"{header} attributes {{iree.abi.stub, {reflection}}} {{",
        *text.lines,
        f"util.return {', '.join(results)} : {types}\n}}",
    ]
    text.lines = []
    return "\n".join(lines)


def _read_sizes(body: HostWriter, value: Value, view: str) -> None:
    """Sizes of one name must be equal."""
    emit, symbols = body.text.index, body.sizes.symbols
    for axis, size in enumerate(value.shape):
        if atom := as_atom(size):
            given = emit(f"hal.buffer_view.dim<{view} : {VIEW}>[{axis}] : index")
            if symbols.setdefault(atom.name, given) != given:
                same = emit(f"arith.cmpi eq, {symbols[atom.name]}, {given} : index")
                body.require(
                    same, f"{atom.name} is not the same in {value.name} as in an earlier input"
                )
