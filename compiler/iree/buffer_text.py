"""Writes a graph of kernels alone, whose values lie in buffers that we place ourselves.

Kernels are held back until the host needs one of their results, and then run as one recording.
"""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...models.elements import width
from ..graph.elements import signless
from ..graph.layers import Branch, Check, CountRuns, Graph, KernelCall, Layer, Measure, Reshape
from ..graph.sizes import Size, as_atom
from ..graph.values import Scalar, Value
from .builder import MlirValue
from .cache_memory import cache_buffers
from .hal_text import BUFFER, allocated, buffer_of, require_view, view_of
from .host_text import HostWriter, ModuleParts, NameOf
from .recording import write_recording

_WRITTEN = KernelCall | Reshape | Branch | Check | Measure | CountRuns


def suits_buffers(graph: Graph) -> bool:
    """A loop is left to IREE, which need not wait for each of its steps."""
    has_nibbles = any(x.type == "i4" for x in (*graph.inputs, *graph.outputs))
    return not has_nibbles and all(isinstance(x, _WRITTEN) for x in graph.walk())


class BufferWriter(HostWriter):
    def __init__(self, parts: ModuleParts, around: "BufferWriter | None" = None) -> None:
        super().__init__(parts, around)
        self._buffers: ChainMap[Value, str] = around._buffers.new_child() if around else ChainMap()
        self._shared: dict[Value, Value] = around._shared if around else {}
        """From a value to an earlier one with the same memory."""
        self._held: list[KernelCall] = []

    def write_function(self, graph: Graph, views: Sequence[str]) -> list[str]:
        """From the views of its inputs to those of its outputs, less inputs that it wrote into."""
        for value, view in zip(graph.inputs, views, strict=True):
            require_view(self.text, view, value.name or "", *self._layout(value))
            self._buffers[value] = buffer_of(self.text, view)
        written = {
            x.result for x in graph.layers if isinstance(x, KernelCall) and x.into in graph.inputs
        }
        return [
            view_of(self.text, buffer, self.sizes.index(_bytes(value)), *self._layout(value))
            for value, buffer in zip(graph.outputs, self._write(graph), strict=True)
            if value not in written
        ]

    def _write(self, graph: Graph) -> list[str]:
        """Gives the buffers of its outputs."""
        for position, layer in enumerate(graph.layers):
            if isinstance(layer, Reshape):
                self._shared[layer.result] = self._origin(layer.source)
            elif isinstance(layer, KernelCall):
                self._held.append(layer)
                if layer.into:
                    self._shared[layer.result] = self._origin(layer.into)
            else:
                if isinstance(layer, Branch) or self._reads_held_results(layer):
                    later = (x for rest in graph.layers[position:] for x in rest.inputs)
                    self._run_held([*later, *graph.outputs])
                with self.text.located(layer.name):
                    self._branch(layer) if isinstance(layer, Branch) else self.write_on_host(layer)
        self._run_held(graph.outputs)
        return [self._buffer(x) for x in graph.outputs]

    def _reads_held_results(self, layer: Layer) -> bool:
        read = set(map(self._origin, layer.inputs))
        return bool(read) and any(self._origin(x) in read for y in self._held for x in y.results)

    def _run_held(self, needed_later: Iterable[Value]) -> None:
        calls, self._held = self._held, []
        if not calls:
            return
        lasting = set(map(self._origin, needed_later))
        appends = cache_buffers(self, [x for x in calls if x.result in lasting])
        self._buffers.update({call.result: buffer for call, buffer in appends.items()})
        for value in (x for call in calls for x in call.results):
            if value in lasting and value not in self._buffers:
                self._buffers[value] = allocated(self.text, self.sizes.index(_bytes(value) + 1))
        write_recording(self, calls, self._buffers, self._origin)

    def _branch(self, branch: Branch) -> None:
        """Each side gives its buffers, and the sizes that it is the first to tell."""
        told: dict[str, tuple[int, int]] = {}
        for position, result in enumerate(branch.results):
            for axis, atom in enumerate(map(as_atom, result.shape)):
                if atom and atom.op == "symbol" and atom.name not in self.sizes.symbols:
                    told.setdefault(atom.name, (position, axis))
        kinds = [*[BUFFER] * len(branch.results), *["index"] * len(told)]
        condition, types, sides = self.sizes.holds(branch.condition), ", ".join(kinds), list[str]()
        for body in branch.bodies:
            with self.text.nested() as lines:
                inner = BufferWriter(self.parts, self)
                names = inner._write(body)
                names += [inner.sizes.index(body.outputs[i].shape[x]) for i, x in told.values()]
                self.text.line(f"scf.yield {', '.join(names)} : {types}" if names else "scf.yield")
            sides.append("\n".join(lines))
        text = f"scf.if {condition} -> ({types}) {{\n{sides[0]}\n}} else {{\n{sides[1]}\n}}"
        given = (
            x.name for x in self.text.emit_several([MlirValue.number("", x) for x in kinds], text)
        )
        self._buffers.update(zip(branch.results, given, strict=False))
        self.sizes.symbols.update(zip(told, given, strict=True))

    def _read(self, read: Scalar, name_of: NameOf) -> str:
        value = self._origin(read.detail)
        if value.data is not None:
            shaped = value.data.reshape(read.detail.shape)
            return self._extracted(self.text.array(shaped, signless(value.type)), read, name_of)
        # IREE takes a load to be free of effects, and could move it before the wait for its kernel.
        buffer = self.text.index(f"util.optimization_barrier {self._buffers[value]} : {BUFFER}")
        return self._loaded(buffer, read, name_of)

    def _buffer(self, value: Value) -> str:
        """A constant is copied, since the caller may change a result."""
        if (data := (value := self._origin(value)).data) is None:
            return self._buffers[value]
        stored = self.text.blob(data)
        copy = replace(
            stored, name=self.text.index(f"flow.tensor.clone {stored.name} : {stored.type}")
        )
        return self.text.index(f"hal.tensor.export {copy.name} : {copy.type} -> {BUFFER}")

    def _origin(self, value: Value) -> Value:
        return self._shared.get(value, value)

    def _layout(self, value: Value) -> tuple[list[str], str]:
        return [self.sizes.index(size) for size in value.shape], signless(value.type)


def _bytes(value: Value) -> Size:
    return value.count * width(signless(value.type))
