"""Writes the layers of a graph as ops on tensors, whose memory IREE places."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Self

from ..graph.elements import signless
from ..graph.layers import (
    Branch,
    Check,
    Concat,
    Graph,
    KernelCall,
    Layer,
    Measure,
    Nest,
    Pad,
    Reshape,
    While,
)
from ..graph.sizes import as_atom
from ..graph.values import Scalar, Value
from .builder import MlirValue
from .cache_memory import cache_buffers
from .counters import Counters
from .executables import dispatch, executable
from .hal_text import BUFFER, VIEW, buffer_of
from .host_text import HostWriter, ModuleParts, NameOf
from .mlir import quoted
from .nest_text import write_concat, write_nest, write_pad


class TensorWriter(HostWriter):
    """A reshape writes nothing: kernels take any shape, and a value gets its own when it must."""

    def __init__(self, parts: ModuleParts, around: "TensorWriter | None" = None) -> None:
        super().__init__(parts, around)
        self.tensors: ChainMap[Value, MlirValue] = (
            around.tensors.new_child() if around else ChainMap()
        )
        self._views: dict[Value, str] = around._views if around else {}
        """Of the inputs that the host can read where they lie."""
        self._buffers: dict[Value, str] = {}
        """The imported values' buffers, each with its type."""
        self._homes: dict[str, str] = {}
        """Those that kernels wrote to, by result. IREE copies a result that has no alias."""
        self._counters = Counters()

    def write_function(self, graph: Graph, views: Sequence[str]) -> list[str]:
        """From the views of its inputs to those of its outputs."""
        written = {x.into for x in graph.layers if isinstance(x, KernelCall)}
        for value, view in zip(graph.inputs, views, strict=True):
            self._import(value, view, VIEW, value in written)
        if self.parts.processor:
            self._views |= zip(graph.inputs, views, strict=True)
        on_host = list(takewhile(lambda x: isinstance(x, Check | Measure | Reshape), graph.layers))
        self.write(on_host)
        placed = dict[Layer, Layer]()
        for call, buffer in cache_buffers(self, rest := graph.layers[len(on_host) :]).items():
            placed[call] = replace(
                call, into=(home := Value(call.result.type, (call.result.count,)))
            )
            self._import(home, buffer, BUFFER, is_written=True)
        self.write([placed.get(x, x) for x in rest])
        return [self._exported(x) for x in graph.outputs]

    def write(self, layers: Sequence[Layer]) -> None:
        for layer in layers:
            with self.text.located(layer.name):
                self.tensors.update(zip(layer.results, self.results(layer), strict=True))

    def results(self, layer: Layer) -> Sequence[MlirValue]:
        match layer:
            case KernelCall():
                return self._call(layer)
            case Reshape():
                return [self.stored(layer.source)]
            case Nest():
                return [write_nest(self, layer)]
            case Concat():
                return [write_concat(self, layer)]
            case Pad():
                return [write_pad(self, layer)]
            case Branch():
                return self._branch(layer)
            case While():
                return self._loop(layer)
            case _:
                self.write_on_host(layer)
                return []

    def stored(self, value: Value) -> MlirValue:
        """Its elements, in any shape."""
        if value not in self.tensors:
            assert value.data is not None
            self.tensors[value] = self.text.array(value.data, signless(value.type))
        return self.tensors[value]

    def shaped(self, value: Value) -> MlirValue:
        stored = self.stored(value)
        self.tensors[value] = self.text.reshape(stored, self.typed(value.shape, stored.element))
        return self.tensors[value]

    def sized(self, values: Sequence[Value], tensors: Sequence[MlirValue]) -> list[MlirValue]:
        """Tensors that stand for these values. They tell the symbols that have no value yet."""
        for value, tensor in zip(values, tensors, strict=True):
            for axis, size in enumerate(value.shape):
                if (
                    (atom := as_atom(size))
                    and atom.op == "symbol"
                    and atom.name not in self.sizes.symbols
                ):
                    dim = f"tensor.dim {tensor.name}, {self.sizes.index(axis)} : {tensor.type}"
                    self.sizes.symbols[atom.name] = self.text.index(dim)
        pairs = zip(values, tensors, strict=True)
        return [replace(self.typed(value.shape, x.element), name=x.name) for value, x in pairs]

    def inner(self) -> Self:
        return type(self)(self.parts, self)

    def _import(self, value: Value, buffer: str, kind: str, is_written: bool) -> None:
        """It checks the type and the fixed sizes.

        A buffer that is written must be consumed, or IREE copies it before it exports the result.
        """
        like = self.typed(value.shape, signless(value.type))
        source = f"{'consume ' * is_written}{buffer} {quoted(value.name or '')}"
        text = f"hal.tensor.import {source} : {kind} -> {like.sized_type}"
        self.tensors[value] = replace(like, name=self.text.index(text))
        self._buffers[value] = f"{buffer} : {kind}"

    def _exported(self, value: Value) -> str:
        emit, home, x = (
            self.text.index,
            self._homes.pop(self.stored(value).name, None),
            self.shaped(value),
        )
        name = emit(f"hal.tensor.alias {x.name} : {x.sized_type} to {home}") if home else x.name
        return emit(f"hal.tensor.export {name} : {x.sized_type} -> {VIEW}")

    def _read(self, read: Scalar, name_of: NameOf) -> str:
        if read.detail in self._views and signless(read.type) in ("i1", "i32", "i64"):
            return self._loaded(buffer_of(self.text, self._views[read.detail]), read, name_of)
        return self._extracted(self.shaped(read.detail), read, name_of)

    def _call(self, call: KernelCall) -> Sequence[MlirValue]:
        scheme, processor = self.parts.scheme_for(call.kernel), self.parts.processor
        assert processor
        built, operands = executable(call.kernel, scheme, processor), dict(call.operands)
        arrays = self.parts.constants_of(call)
        self.parts.declarations[built.name] = built.text
        inputs = [
            self.text.blob(arrays[name]) if name in arrays else self.stored(operands[name])
            for name in built.inputs
        ]
        sizes = [self.sizes.index(call.sizes[number]) for number in built.sizes]
        if call.into:
            home = [self.stored(call.into)]
            [result] = dispatch(self.text, built, inputs, sizes, home, True, self._counters)
            if call.into in self._buffers:
                self._homes[result.name] = self._buffers[call.into]
            return [result]
        results = [self.typed((x.count,), signless(x.type)) for x in call.results]
        return dispatch(self.text, built, inputs, sizes, results, counters=self._counters)

    def _yielded(self, graph: Graph, like: Sequence[MlirValue]) -> list[MlirValue]:
        """Writes a body, and gives its outputs in types that may have more dynamic sizes."""
        self.write(graph.layers)
        return self._handed_over(graph.outputs, like)

    def _handed_over(self, values: Sequence[Value], like: Sequence[MlirValue]) -> list[MlirValue]:
        """IREE packs them in one buffer. Where one path's offsets are fixed and another's follow
        from unbounded sizes, it takes the fixed ones for both. A barrier hides the offsets."""
        tensors = [self.fitted(*pair) for pair in zip(values, like, strict=True)]
        if len(tensors) < 2 or not any(x.dims for x in tensors):
            return tensors
        # IREE fails on a barrier that names one tensor twice, so each has its own.
        barriers = ((x, f"util.optimization_barrier {_listed([x])}") for x in tensors)
        hidden = [self.text.emit_several([x], text)[0] for x, text in barriers]
        tied = (self.text.index(f"flow.tensor.tie_shape {x.name} : {x.sized_type}") for x in hidden)
        return [replace(x, name=name) for x, name in zip(hidden, tied, strict=True)]

    def fitted(self, value: Value, kind: MlirValue) -> MlirValue:
        pairs = zip(value.shape, kind.shape, strict=True)
        dims = tuple(self.sizes.index(size) for size, fixed in pairs if fixed < 0)
        return self.text.reshape(self.stored(value), replace(kind, dims=dims))

    def _branch(self, branch: Branch) -> Sequence[MlirValue]:
        like, condition = list(map(_type_of, branch.results)), self.sizes.holds(branch.condition)
        sides: list[str] = []
        for body in branch.bodies:
            with self.text.nested() as lines:
                self.text.line(f"scf.yield {_listed(self.inner()._yielded(body, like))}")
            sides.append("\n".join(lines))
        types = ", ".join(x.type for x in like)
        text = f"scf.if {condition} -> ({types}) {{\n{sides[0]}\n}} else {{\n{sides[1]}\n}}"
        return self.sized(branch.results, self.text.emit_several(like, text))

    def _loop(self, loop: While) -> Sequence[MlirValue]:
        """The flag comes last: IREE crashes unless a carried tensor has its result's position.

        It is as wide as a size. Where a branch passes numbers of two widths, IREE's VM code can
        write one over half of another that it has yet to move.
        """
        text, inner, like = self.text, self.inner(), list(map(_type_of, loop.body.inputs))
        first = [self.sizes.index(0)]
        first += [x.name for x in self._handed_over(loop.initial, like)]
        first.append(self.sizes.index(loop.enters))
        kinds = [MlirValue.number("", "index"), *like, MlirValue.number("", "index")]
        (*before, flag), (counter, *during) = (
            [replace(x, name=text.new_name()) for x in each] for each in (kinds, kinds[:-1])
        )
        with text.nested() as lines:
            inner.sizes.symbols[loop.counter] = counter.name
            inner.tensors.update(
                zip(loop.body.inputs, inner.sized(loop.body.inputs, during), strict=True)
            )
            following = inner._yielded(loop.body, like)
            again = MlirValue.number(inner.sizes.index(loop.repeats), "index")
            count = MlirValue.number(
                text.index(f"arith.addi {counter.name}, {inner.sizes.index(1)} : index"), "index"
            )
            text.line(f"scf.yield {_listed([count, *following, again])}")
        starts = ", ".join(f"{x.name} = {y}" for x, y in zip([*before, flag], first, strict=True))
        types, body = ", ".join(x.type for x in before), "\n".join(lines)
        arguments = ", ".join(f"{x.name}: {x.type}" for x in (counter, *during))
        goes_on = text.new_name()
        _, *results = text.emit_several(
            kinds[:-1],
            f"scf.while ({starts}) : ({types}, index) -> ({types}) {{\n"
            f"{goes_on} = arith.cmpi ne, {flag.name}, {first[0]} : index\n"
            f"scf.condition({goes_on}) {_listed(before)}\n"
            f"}} do {{\n^bb0({arguments}):\n{body}\n}}",
        )
        return self.sized(loop.results, results)


def _type_of(value: Value) -> MlirValue:
    return MlirValue(
        "", tuple(n if isinstance(n, int) else -1 for n in value.shape), signless(value.type)
    )


def _listed(tensors: Sequence[MlirValue]) -> str:
    names, types = (", ".join(getattr(x, part) for x in tensors) for part in ("name", "type"))
    return f"{names} : {types}" if tensors else ""
