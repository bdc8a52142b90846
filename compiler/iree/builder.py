"""Writes the tensor-level MLIR of a replacement, one call an op."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...models.scheme import ceil_div
from . import linalg
from .linalg import Dims
from .mlir import Operation, ir, parse, walk

_BLOB = "tiletune.blob"


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """A size that is known only at run time is -1."""
    element: str
    scalar: bool = False
    dims: tuple[str, ...] = ()
    """The names of those sizes."""

    @classmethod
    def number(cls, name: str, element: str) -> "Tensor":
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


class Builder:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._blobs: list[NDArray[np.int8]] = []

    def emit(self, shape: Sequence[int], element: str, text: str, dims: Dims = ()) -> Tensor:
        """Appends an op. `$type` in its text stands for the type of its result."""
        result = Tensor(f"%v{len(self.lines)}", tuple(shape), element, dims=tuple(dims))
        self.lines.append(f"{result.name} = {text.replace('$type', result.type)}")
        return result

    def emit_several(self, results: Sequence[Tensor], text: str) -> list[Tensor]:
        """Appends an op with results of these types."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name}:{len(results)} = {text}")
        return [replace(result, name=f"{name}#{i}") for i, result in enumerate(results)]

    def function(
        self,
        name: str,
        arguments: Sequence[Tensor],
        results: Sequence[Tensor],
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
        module = parse(text, context)
        with module.context:
            for op in (x for x in walk(module, "arith.constant") if _BLOB in x.attributes):
                data = self._blobs[int(op.attributes[_BLOB].value)]
                op.attributes["value"] = ir.DenseElementsAttr.get(data, signless=True)
                del op.attributes[_BLOB]
        return module

    def blob(self, array: NDArray[Any], copy: int = 0) -> Tensor:
        """An array's bytes as a constant. They never pass through text.

        Two more bytes follow. They keep IREE from merging copies, and from turning equal bytes
        into a fill that runs on every call.
        """
        data = np.empty(array.nbytes + 2, np.int8)
        data[:-2].view(array.dtype).reshape(array.shape)[...] = array
        data[-2:] = copy, ~copy
        self._blobs.append(data)
        marker = f"{{{_BLOB} = {len(self._blobs) - 1}}}"
        return self.emit(data.shape, "i8", f"arith.constant {marker} dense<0> : $type")

    def index(self, text: str) -> str:
        """Appends an op that gives an index, and returns its name."""
        return self.emit((), "index", text).name

    def sized(self, x: Tensor) -> Tensor:
        """The same tensor, with names for its run-time sizes."""
        axes = [self.index(f"arith.constant {i} : index") for i, n in enumerate(x.shape) if n < 0]
        return replace(
            x, dims=tuple(self.index(f"tensor.dim {x.name}, {i} : {x.type}") for i in axes)
        )

    def reshape(self, x: Tensor, like: Tensor) -> Tensor:
        if (x.shape, x.dims) == (like.shape, like.dims):
            return x
        text = f"flow.tensor.reshape {x.name} : {x.sized_type} -> {like.sized_type}"
        return self.emit(like.shape, like.element, text, like.dims)

    def scalar(self, op: str, *operands: Tensor | float) -> Tensor:
        """An f32 op inside a loop body."""
        names = [
            x.name
            if isinstance(x, Tensor)
            else self.emit((), "f32", f"arith.constant {x:.9e} : f32").name
            for x in operands
        ]
        return self.number("f32", f"{op} {', '.join(names)} : f32")

    def empty(self, shape: Sequence[int], element: str, dims: Dims = ()) -> Tensor:
        return self.emit(shape, element, f"tensor.empty({', '.join(dims)}) : $type", dims)

    def zeros(self, shape: Sequence[int], element: str) -> Tensor:
        return self.named("linalg.fill", [self._zero(element)], self.empty(shape, element))

    def constant(self, values: ArrayLike) -> Tensor:
        array = np.asarray(values, "<f4")
        text = f'arith.constant dense<"0x{array.tobytes().hex()}"> : $type'
        return self.emit(array.shape, "f32", text)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        dims = [x.dim(axis) for axis in order if x.shape[axis] < 0]
        empty = self.empty([x.shape[axis] for axis in order], x.element, dims)
        return self.emit(empty.shape, x.element, linalg.transpose(x, empty, order), dims)

    def pack(self, x: Tensor, panel: int) -> Tensor:
        """Turns [..., k, n] into [..., n / panel, k, panel]. IREE would fuse a transpose away."""
        *lead, depth, columns = x.shape
        last = len(lead) + 1
        out = self.empty([*lead, ceil_div(columns, panel), depth, panel], x.element)
        order = [*range(len(lead)), last, last - 1]
        text = linalg.packing("linalg.pack", x, out, {last: panel}, order, self._zero(x.element))
        return self.emit(out.shape, x.element, text)

    def split(self, x: Tensor, *factors: Sequence[int]) -> Tensor:
        """Turns each dimension into the given factors of it."""
        shape = [size for group in factors for size in group]
        groups = _groups([len(group) for group in factors])
        text = f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {x.type} into $type"
        return x if len(shape) == len(x.shape) else self.emit(shape, x.element, text)

    def merge(self, x: Tensor, *counts: int) -> Tensor:
        """Turns each run of so many dimensions into one."""
        groups = _groups(counts)
        shape = [prod(x.shape[axis] for axis in group) for group in groups]
        text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into $type"
        return self.emit(shape, x.element, text)

    def concatenate(self, parts: Sequence[Tensor], axis: int, like: Tensor) -> Tensor:
        names, types = ", ".join(x.name for x in parts), ", ".join(x.type for x in parts)
        text = f"tensor.concat dim({axis}) {names} : ({types}) -> $type"
        return self.emit(like.shape, like.element, text, like.dims)

    def pad(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Appends zeros up to a shape."""
        if tuple(shape) == x.shape:
            return x
        high = [new - old for new, old in zip(shape, x.shape, strict=True)]
        indices = ", ".join(f"%i{axis}: index" for axis in range(len(shape)))
        region = f"{{ ^bb0({indices}): tensor.yield {self._zero(x.element).name} : {x.element} }}"
        text = f"tensor.pad {x.name} low{[0] * len(shape)} high{high} {region} : {x.type} to $type"
        return self.emit(shape, x.element, text)

    def slice(
        self,
        x: Tensor,
        shape: Sequence[int],
        starts: Sequence[int] | None = None,
        steps: Sequence[int] | None = None,
    ) -> Tensor:
        if tuple(shape) == x.shape:
            return x
        place = (
            f"{list(starts or [0] * len(shape))} {list(shape)} {list(steps or [1] * len(shape))}"
        )
        text = f"tensor.extract_slice {x.name}{place} : {x.type} to $type"
        return self.emit(shape, x.element, text)

    def generic(
        self,
        loops: Dims,
        inputs: Sequence[tuple[Tensor, Dims]],
        out: tuple[Tensor, Dims],
        body: str,
    ) -> Tensor:
        """Loops that `out` lacks are reductions. `body` turns %x0, %x1, … and %out into %y."""
        result, written = out
        tensors = [tensor for tensor, _ in inputs]
        scalars = [Tensor.number(f"%x{i}", x.element) for i, x in enumerate(tensors)]
        out_scalar, y = (Tensor.number(name, result.element) for name in ("%out", "%y"))
        text = linalg.generic(
            linalg.indexing_maps(loops, [dims for _, dims in [*inputs, out]]),
            ["parallel" if loop in written else "reduction" for loop in loops],
            tensors,
            [result],
            linalg.block([*scalars, out_scalar], body, [y]),
        )
        return self.emit(result.shape, result.element, text, result.dims)

    def contract(
        self, loops: Dims, a: tuple[Tensor, Dims], b: tuple[Tensor, Dims], out: tuple[Tensor, Dims]
    ) -> Tensor:
        kind = out[0].element
        body = f"%p = arith.mulf %x0, %x1 : {kind}\n%y = arith.addf %out, %p : {kind}"
        return self.generic(loops, [a, b], out, body)

    def elementwise(self, inputs: Sequence[Tensor], element: str, body: str) -> Tensor:
        loops = [f"d{axis}" for axis in range(len(inputs[0].shape))]
        out = self.empty(inputs[0].shape, element, inputs[0].dims)
        return self.generic(loops, [(x, loops) for x in inputs], (out, loops), body)

    def barrier(self, x: Tensor) -> Tensor:
        """Keeps IREE from fusing or reshaping across this point.

        `util.optimization_barrier` would too, but makes the host wait for the device there.
        """
        for side in ("end", "start"):
            text = f"iree_tensor_ext.compute_barrier.{side} {x.name} : $type -> $type"
            x = self.emit(x.shape, x.element, text)
        return x

    def named(self, op: str, inputs: Sequence[Tensor], out: Tensor) -> Tensor:
        return self.emit(out.shape, out.element, linalg.named(op, inputs, [out]))

    def number(self, element: str, text: str) -> Tensor:
        """Appends an op that gives a scalar."""
        return Tensor.number(self.emit((), element, text).name, element)

    def _zero(self, element: str) -> Tensor:
        literal = "0" if element.startswith("i") else "0.0"
        return self.number(element, f"arith.constant {literal} : {element}")


def _groups(counts: Sequence[int]) -> list[list[int]]:
    return [list(range(sum(counts[:i]), sum(counts[: i + 1]))) for i in range(len(counts))]
