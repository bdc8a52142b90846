"""Writes the layers of a graph as the body of a function."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...models.elements import width
from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from ..graph.builder import flat_position
from ..graph.elements import signless
from ..graph.layers import (
    Branch,
    Check,
    Concat,
    CountRuns,
    Graph,
    KernelCall,
    Layer,
    Measure,
    Nest,
    Pad,
    Reshape,
    While,
)
from ..graph.sizes import Shape, as_atom, is_fixed
from ..graph.values import Scalar, Value
from ..kernels.family import Arrays
from .builder import MlirBuilder, MlirValue
from .counters import Counters
from .executables import dispatch, executable, packed
from .mlir import quoted
from .nest_text import write_concat, write_nest, write_pad
from .scalar_text import write_scalar
from .size_text import SizeWriter


@dataclass
class ModuleParts:
    """What all bodies of a module share."""

    processor: Processor | None
    scheme_for: Callable[[Kernel], KernelScheme]
    text: MlirBuilder = field(default_factory=MlirBuilder)
    declarations: dict[str, str] = field(default_factory=dict[str, str])
    """The text of each executable and global, by its name."""
    mapped: dict[Value, str] = field(default_factory=dict[Value, str])
    """The inputs that the host can read where they lie, with their buffer views."""
    packed: dict[int, tuple[Arrays, Arrays]] = field(
        default_factory=dict[int, tuple[Arrays, Arrays]]
    )
    """A call's constants and what was packed of them, by identity. Entry points share calls."""


class BodyWriter:
    """A reshape writes nothing: kernels take any shape, and a value gets its own when it must."""

    def __init__(self, parts: ModuleParts, around: "BodyWriter | None" = None) -> None:
        self.parts, self.text = parts, parts.text
        self.sizes: SizeWriter = SizeWriter(self.text, around and around.sizes)
        self.tensors: ChainMap[Value, MlirValue] = (
            around.tensors.new_child() if around else ChainMap()
        )
        self.buffers: dict[Value, str] = {}
        """The imported values' buffers, each with its type."""
        self.homes: dict[str, str] = {}
        """Those that kernels wrote to, by result. IREE copies a result that has no alias."""
        self._counters = Counters()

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
            case Check():
                self.require(
                    self.sizes.holds(layer.condition), f"layer {layer.name}: {layer.message}"
                )
            case Measure():
                self._define(layer.defines[0], self.on_host(layer.scalar))
            case CountRuns():
                self._count(layer.defines[0])
            case _:
                raise AssertionError(f"no pass has replaced the layer {layer.name}")
        return []

    def require(self, holds: str, message: str) -> None:
        self.text.line(f"cf.assert {holds}, {quoted(message)}")

    def typed(self, shape: Shape, element: str) -> MlirValue:
        dims = tuple(self.sizes.index(size) for size in shape if not is_fixed(size))
        return MlirValue(
            "", tuple(n if isinstance(n, int) else -1 for n in shape), element, dims=dims
        )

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

    def on_host(self, scalar: Scalar) -> str:
        def leaf(part: Scalar, name_of: Callable[[Scalar], str]) -> str:
            text, element = self.text, signless(part.type)
            if part.op == "size":
                size = self.sizes.index(part.detail)
                return (
                    self.sizes.holds(part.detail)
                    if element == "i1"
                    else text.index(f"arith.index_cast {size} : index to {element}")
                )
            if part.detail in self.parts.mapped and element in ("i1", "i32", "i64"):
                return self._loaded(part, name_of)
            at = [text.index(f"arith.index_cast {name_of(x)} : i64 to index") for x in part.args]
            tensor = self.shaped(part.detail)
            return text.index(f"tensor.extract {tensor.name}[{', '.join(at)}] : {tensor.type}")

        return write_scalar(self.text, scalar, leaf)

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

    def _loaded(self, read: Scalar, name_of: Callable[[Scalar], str]) -> str:
        text, element = self.text, "i8" if read.type == "i1" else signless(read.type)
        offset = name_of(flat_position(read.args, read.detail.shape) * width(element))
        at, view = (
            text.index(f"arith.index_cast {offset} : i64 to index"),
            self.parts.mapped[read.detail],
        )
        buffer = text.index(f"hal.buffer_view.buffer<{view} : !hal.buffer_view> : !hal.buffer")
        loaded = text.index(f"hal.buffer.load<{buffer} : !hal.buffer>[{at}] : {element}")
        return text.index(f"arith.trunci {loaded} : i8 to i1") if read.type == "i1" else loaded

    def _define(self, symbol: str, number: str) -> None:
        """The barrier keeps IREE from copying the arithmetic behind a size into dispatches."""
        size = self.text.index(f"arith.index_cast {number} : i64 to index")
        self.sizes.symbols[symbol] = self.text.index(f"util.optimization_barrier {size} : index")

    def _count(self, symbol: str) -> None:
        text, name = self.text, f"@runs{len(self.parts.declarations)}"
        self.parts.declarations[name] = f"util.global private mutable {name} = 0 : i64"
        runs, one = (
            text.index(f"util.global.load {name} : i64"),
            text.index("arith.constant 1 : i64"),
        )
        text.line(
            f"util.global.store {text.index(f'arith.addi {runs}, {one} : i64')}, {name} : i64"
        )
        self._define(symbol, runs)

    def _call(self, call: KernelCall) -> Sequence[MlirValue]:
        scheme, processor = self.parts.scheme_for(call.kernel), self.parts.processor
        assert processor
        built, operands = executable(call.kernel, scheme, processor), dict(call.operands)
        if (key := id(call.arrays)) not in self.parts.packed:
            self.parts.packed[key] = (
                call.arrays,
                packed(call.arrays, call.kernel, scheme, processor),
            )
        arrays = self.parts.packed[key][1] | {
            name: x.data for name, x in operands.items() if x.data is not None
        }
        self.parts.declarations[built.name] = built.text
        inputs = [
            self.text.blob(np.asarray(arrays[name]))
            if name in arrays
            else self.stored(operands[name])
            for name in built.inputs
        ]
        sizes = [self.sizes.index(call.sizes[number]) for number in built.sizes]
        if call.into:
            home = [self.stored(call.into)]
            [result] = dispatch(self.text, built, inputs, sizes, home, True, self._counters)
            self.homes[result.name] = self.buffers[call.into]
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
