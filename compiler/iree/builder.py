"""Writes tensor-level MLIR, one call an op."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import linalg
from .linalg import Dims
from .mlir import Operation, parse, quoted, walk
from .resources import resource

_BLOB = "tiletune.blob"
_MOST_TEXT_BYTES = 4096
_COMPARED_BYTES = 2**20


@dataclass(frozen=True)
class MlirValue:
    name: str
    shape: tuple[int, ...]
    """A size that is known only at run time is -1."""
    element: str
    scalar: bool = False
    dims: tuple[str, ...] = ()
    """The names of those sizes."""

    @classmethod
    def number(cls, name: str, element: str) -> "MlirValue":
        return cls(name, (), element, scalar=True)

    @property
    def type(self) -> str:
        if self.scalar:
            return self.element
        sizes = ("?" if size < 0 else str(size) for size in self.shape)
        return f"tensor<{'x'.join([*sizes, self.element])}>"

    @property
    def sized_type(self) -> str:
        """As IREE's own ops spell it."""
        return f"{self.type}{{{', '.join(self.dims)}}}" if self.dims else self.type

    def dim(self, axis: int) -> str:
        return self.dims[sum(size < 0 for size in self.shape[:axis])]


class MlirBuilder:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names, self._location = count(), ""
        self._blobs: list[NDArray[np.uint8]] = []
        self._alike: dict[tuple[int, bytes, int], list[int]] = {}

    def new_name(self) -> str:
        return f"%v{next(self._names)}"

    def line(self, text: str) -> None:
        self.lines.append(f"{text}{self._location}")

    @contextmanager
    def nested(self) -> Generator[list[str]]:
        """Collects the lines of a region apart."""
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    @contextmanager
    def located(self, layer: str) -> Generator[None]:
        """Names the layer that the ops belong to."""
        outer, self._location = self._location, f" loc({quoted(layer)})" if layer else ""
        try:
            yield
        finally:
            self._location = outer

    def emit(self, shape: Sequence[int], element: str, text: str, dims: Dims = ()) -> MlirValue:
        """Appends an op. `$type` at the end of its text stands for the type of its result."""
        result = MlirValue(self.new_name(), tuple(shape), element, dims=tuple(dims))
        typed = f"{text.removesuffix('$type')}{result.type}" if text.endswith("$type") else text
        self.line(f"{result.name} = {typed}")
        return result

    def emit_several(self, results: Sequence[MlirValue], text: str) -> list[MlirValue]:
        """Appends an op with results of these types."""
        name = self.new_name()
        self.line(f"{name}:{len(results)} = {text}" if results else text)
        return [replace(result, name=f"{name}#{i}") for i, result in enumerate(results)]

    def function(
        self,
        name: str,
        arguments: Sequence[MlirValue],
        results: Sequence[MlirValue],
        public: bool = False,
    ) -> str:
        """The text of a function whose body is all that was appended. The builder starts anew."""
        listed = ", ".join(f"{x.name}: {x.type}" for x in arguments)
        names, types = (", ".join(getattr(x, part) for x in results) for part in ("name", "type"))
        body, self.lines = "\n".join(self.lines), []
        return (
            f"\nutil.func {'public' if public else 'private'} @{name}({listed}) -> ({types}) {{\n"
            f"{body}\nutil.return {names} : {types}\n}}"
        )

    def parse(self, text: str, context: Any = None) -> Operation:
        """A module from text that this builder wrote, with the contents of its blobs."""
        module, resources = parse(text, context), dict[tuple[int, Any], Any]()
        for op in walk(module, "arith.constant") if self._blobs else ():
            if _BLOB in op.attributes:
                key = int(op.attributes[_BLOB].value), op.result.type
                if key not in resources:
                    resources[key] = resource(self._blobs[key[0]], op.result.type)
                op.attributes["value"] = resources[key]
                del op.attributes[_BLOB]
        return module

    def blob(self, array: NDArray[Any], copy: int = 0) -> MlirValue:
        """An array's bytes as a constant. Equal arrays share them, unless their `copy` differs."""
        return self._resource(array if array.size else np.zeros(1, np.uint8), None, "i8", copy)

    def array(self, array: NDArray[Any], element: str) -> MlirValue:
        """A constant that IREE's own dispatches can read. A small one is there for it to fold."""
        if element == "i1":  # MLIR would store a bit for each.
            stored = self.array(array.view(np.int8), "i8")
            return self.elementwise([stored], "i1", "%y = arith.trunci %x0 : i8 to i1")
        if not array.size:
            return self.empty(array.shape, element)
        is_uniform = not any(array.strides)
        if array.nbytes > _MOST_TEXT_BYTES and not is_uniform:
            return self._resource(array, array.shape, element, 0)
        digits = (array.flat[:1] if is_uniform else array).tobytes().hex()
        return self.emit(array.shape, element, f'arith.constant dense<"0x{digits}"> : $type')

    def _resource(
        self, array: NDArray[Any], shape: Sequence[int] | None, element: str, copy: int
    ) -> MlirValue:
        """Its bytes never pass through text, and the compiler only maps them."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        alike = self._alike.setdefault(
            (data.size, data[:: data.size // 256 + 1].tobytes(), copy), []
        )
        number = next((x for x in alike if _are_equal(self._blobs[x], data)), len(self._blobs))
        if number == len(self._blobs):
            alike.append(number)
            self._blobs.append(data)
        zero = "0" if element.startswith("i") else "0.0"
        text = f"arith.constant {{{_BLOB} = {number}}} dense<{zero}> : $type"
        return self.emit(data.shape if shape is None else shape, element, text)

    def index(self, text: str) -> str:
        """Appends an op that gives an index, and returns its name."""
        return self.emit((), "index", text).name

    def reshape(self, x: MlirValue, like: MlirValue) -> MlirValue:
        if (x.shape, x.dims) == (like.shape, like.dims):
            return x
        if regrouping := _regrouping(x, like):
            return self.emit(like.shape, like.element, regrouping)
        text = f"flow.tensor.reshape {x.name} : {x.sized_type} -> {like.sized_type}"
        return self.emit(like.shape, like.element, text, like.dims)

    def empty(self, shape: Sequence[int], element: str, dims: Dims = ()) -> MlirValue:
        return self.emit(shape, element, f"tensor.empty({', '.join(dims)}) : $type", dims)

    def zeros(self, shape: Sequence[int], element: str) -> MlirValue:
        return self.named("linalg.fill", [self._zero(element)], self.empty(shape, element))

    def splat_zeros(self, shape: Sequence[int], element: str) -> MlirValue:
        """The same by a fill command, which takes no dispatch."""
        return self.emit(shape, element, f"flow.tensor.splat {self._zero(element).name} : $type")

    def transpose(self, x: MlirValue, order: Sequence[int]) -> MlirValue:
        dims = [x.dim(axis) for axis in order if x.shape[axis] < 0]
        empty = self.empty([x.shape[axis] for axis in order], x.element, dims)
        return self.emit(empty.shape, x.element, linalg.transpose(x, empty, order), dims)

    def concatenate(self, parts: Sequence[MlirValue], axis: int, like: MlirValue) -> MlirValue:
        names, types = ", ".join(x.name for x in parts), ", ".join(x.type for x in parts)
        text = f"tensor.concat dim({axis}) {names} : ({types}) -> $type"
        return self.emit(like.shape, like.element, text, like.dims)

    def generic(
        self,
        loops: Dims,
        inputs: Sequence[tuple[MlirValue, Dims]],
        out: tuple[MlirValue, Dims],
        body: str,
    ) -> MlirValue:
        """Loops that `out` lacks are reductions. `body` turns %x0, %x1, … and %out into %y."""
        result, written = out
        tensors = [tensor for tensor, _ in inputs]
        scalars = [MlirValue.number(f"%x{i}", x.element) for i, x in enumerate(tensors)]
        out_scalar, y = (MlirValue.number(name, result.element) for name in ("%out", "%y"))
        text = linalg.generic(
            linalg.indexing_maps(loops, [dims for _, dims in [*inputs, out]]),
            ["parallel" if loop in written else "reduction" for loop in loops],
            tensors,
            [result],
            linalg.block([*scalars, out_scalar], body, [y]),
        )
        return self.emit(result.shape, result.element, text, result.dims)

    def elementwise(self, inputs: Sequence[MlirValue], element: str, body: str) -> MlirValue:
        loops = [f"d{axis}" for axis in range(len(inputs[0].shape))]
        out = self.empty(inputs[0].shape, element, inputs[0].dims)
        return self.generic(loops, [(x, loops) for x in inputs], (out, loops), body)

    def barrier(self, x: MlirValue) -> MlirValue:
        """Keeps IREE from fusing or reshaping across this point.

        `util.optimization_barrier` would too, but makes the host wait for the device there.
        """
        for side in ("end", "start"):
            text = f"iree_tensor_ext.compute_barrier.{side} {x.name} : {x.type} -> $type"
            x = self.emit(x.shape, x.element, text)
        return x

    def named(self, op: str, inputs: Sequence[MlirValue], out: MlirValue) -> MlirValue:
        return self.emit(out.shape, out.element, linalg.named(op, inputs, [out]), out.dims)

    def number(self, element: str, text: str) -> MlirValue:
        """Appends an op that gives a scalar."""
        return MlirValue.number(self.emit((), element, text).name, element)

    def _zero(self, element: str) -> MlirValue:
        literal = "0" if element.startswith("i") else "0.0"
        return self.number(element, f"arith.constant {literal} : {element}")


def _are_equal(a: NDArray[np.uint8], b: NDArray[np.uint8]) -> bool:
    parts = (slice(x, x + _COMPARED_BYTES) for x in range(0, a.size, _COMPARED_BYTES))
    return a.ctypes.data == b.ctypes.data or all(np.array_equal(a[x], b[x]) for x in parts)


def _regrouping(x: MlirValue, like: MlirValue) -> str | None:
    """A reshape of fixed sizes that only merges axes or only splits them, which IREE can fuse."""
    few, many = sorted((x.shape, like.shape), key=len)
    if x.dims or like.dims or len(few) == len(many) or 0 in many:
        return None
    groups: list[list[int]] = [[] for _ in few]
    place = 0
    for axis, size in enumerate(many if few else ()):
        is_full = bool(groups[place]) and prod(many[i] for i in groups[place]) == few[place]
        place += is_full and place + 1 < len(few) and (size != 1 or few[place + 1] == 1)
        groups[place].append(axis)
    if any(
        not group or prod(many[i] for i in group) != n for group, n in zip(groups, few, strict=True)
    ):
        return None
    if few == like.shape:
        return f"tensor.collapse_shape {x.name} {groups} : {x.type} into $type"
    return f"tensor.expand_shape {x.name} {groups} output_shape {list(many)} : {x.type} into $type"
