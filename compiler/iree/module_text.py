"""Writes a whole model's graph as a module at IREE's `abi` stage."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ...runtime.description import INTERFACE
from ..graph.elements import signless
from ..graph.layers import Check, KernelCall, Measure, Reshape, While
from ..graph.model import ModelGraph
from ..graph.sizes import as_atom
from ..graph.values import Value
from .builder import MlirValue
from .cache_memory import with_cache_memory
from .graph_text import BodyWriter, ModuleParts
from .mlir import Operation, quoted, run_pass

_VIEW = "!hal.buffer_view"


def write_module(models: Sequence[ModelGraph], parts: ModuleParts) -> Operation:
    """Each model is a function of its own name. They share their kernels."""
    functions = [_function(model, parts) for model in models]
    module = parts.text.parse("\n".join([*parts.declarations.values(), *functions]))
    if any(isinstance(layer, While) for model in models for layer in model.graph.walk()):
        # IREE drops the unused results of an `scf.while`, and a later pass then crashes on it.
        run_pass(module, "util.func(convert-scf-to-cf)")
    return module


def _function(model: ModelGraph, parts: ModuleParts) -> str:
    graph, body, text = model.graph, BodyWriter(parts), parts.text
    views = [text.new_name() for _ in graph.inputs]
    written = {x.into for x in graph.layers if isinstance(x, KernelCall)}
    for value, view in zip(graph.inputs, views, strict=True):
        body.tensors[value] = _imported(body, value, view, value in written)
        body.buffers[value] = f"{view} : {_VIEW}"
    if parts.processor:
        parts.mapped |= zip(graph.inputs, views, strict=True)
    on_host = list(takewhile(lambda x: isinstance(x, Check | Measure | Reshape), graph.layers))
    body.write(on_host)
    body.write(with_cache_memory(body, graph.layers[len(on_host) :]))
    results: list[str] = []
    for value, spec in zip(graph.outputs, model.interface.outputs, strict=True):
        home, x = body.homes.pop(body.stored(value).name, None), body.shaped(value)
        if home:
            x = replace(x, name=text.index(f"hal.tensor.alias {x.name} : {x.sized_type} to {home}"))
        results.append(
            text.index(
                f"hal.tensor.export {x.name} {quoted(spec.name)} : {x.sized_type} -> {_VIEW}"
            )
        )
    arguments, types = ", ".join(f"{x}: {_VIEW}" for x in views), ", ".join([_VIEW] * len(results))
    reflection = f"iree.reflection = {{{INTERFACE} = {quoted(model.interface.to_text())}}}"
    header = f"util.func public @{quoted(model.function)}({arguments}) -> ({types})"
    lines = [
        f"{header} attributes {{iree.abi.stub, {reflection}}} {{",
        *text.lines,
        f"util.return {', '.join(results)} : {types}\n}}",
    ]
    text.lines = []
    return "\n".join(lines)


def _imported(body: BodyWriter, value: Value, view: str, is_written: bool) -> MlirValue:
    """The import checks the type and the fixed sizes. Sizes of one name must be equal.

    A buffer that is written must be consumed, or IREE copies it before it exports the result.
    """
    text, symbols, dims = body.text, body.sizes.symbols, list[str]()
    for axis, size in enumerate(value.shape):
        if atom := as_atom(size):
            dims.append(text.index(f"hal.buffer_view.dim<{view} : {_VIEW}>[{axis}] : index"))
            if symbols.setdefault(atom.name, dims[-1]) != dims[-1]:
                same = text.index(f"arith.cmpi eq, {symbols[atom.name]}, {dims[-1]} : index")
                body.require(
                    same, f"{atom.name} is not the same in {value.name} as in an earlier input"
                )
    like = body.typed(value.shape, signless(value.type))
    source = f"consume {view}" if is_written else view
    name = text.index(
        f"hal.tensor.import {source} {quoted(value.name or '')} : {_VIEW} -> {like.sized_type}"
    )
    return replace(like, name=name)
