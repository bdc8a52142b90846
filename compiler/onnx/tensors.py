"""ONNX's tensors and element types as the graph's values.

The graph computes f16 and bf16 in f32: a CPU gains nothing from 16-bit arithmetic, and sums in 16
bits lose accuracy. Integers of under 8 bits are held in bytes.
"""

import importlib
import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...models.errors import BadInput
from ..graph.builder import Builder
from ..graph.elements import Array, Type, type_of
from ..graph.values import Value

onnx: Any = importlib.import_module("onnx")

OWN_FILE = "."
"""The location of weights that were left in the model's file."""
_HELD_AS: dict[str, Type] = {
    **dict.fromkeys(("float16", "bfloat16"), "f32"),
    **dict.fromkeys(("int4", "int2"), "i8"),
    **dict.fromkeys(("uint4", "uint2"), "u8"),
}


class Refused(Exception):
    """tiletune does not compute this use of an operator. The text completes "Conv with …"."""


@dataclass(frozen=True)
class Tensor:
    """A value, with the type that the model gives it."""

    value: Value
    dtype: np.dtype[Any]
    squeezed: bool = False
    """Whether the model leaves out those of the value's dynamic axes that are 1 in a call."""


@dataclass(frozen=True)
class TensorList:
    """One of ONNX's sequences."""

    items: tuple[Tensor, ...]


def dtype_of(number: int) -> np.dtype[Any]:
    """From one of `TensorProto`'s numbers."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        raise Refused(f"with the unknown element type {number}") from None


def held_as(dtype: np.dtype[Any]) -> Type:
    """The graph's type for one of ONNX's."""
    is_narrow_float = dtype.name.startswith(("float8", "float4"))
    kind = "f32" if is_narrow_float else _HELD_AS.get(dtype.name) or type_of(dtype)
    if kind is None:
        raise Refused(f"on {'strings' if dtype.kind == 'O' else dtype.name}")
    return kind


def converted(build: Builder, value: Value, kind: Type) -> Value:
    return build.compute(value.shape, lambda *at: value.at(*at).to(kind))


def constant(build: Builder, array: Array) -> Tensor:
    """Large 16-bit weights stay narrow, behind a layer that widens them."""
    kind = held_as(array.dtype)
    is_half = array.dtype.itemsize == 2
    stored = build.constant(array) if is_half else build.constant(array, kind)
    return Tensor(converted(build, stored, kind), array.dtype)


class Weights:
    """Reads a model's tensors. Large ones are mapped, and not copied."""

    def __init__(self, model: Path | None = None, untrusted: bool = False) -> None:
        """An untrusted model may name no other file."""
        self._model, self._untrusted, self._files = model, untrusted, dict[Path, mmap.mmap]()

    def array(self, tensor: Any) -> Array:
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if tensor.data_location != tensor.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            return self._external(tensor)
        except (ValueError, TypeError, IndexError, OSError) as error:
            name = getattr(tensor, "values", tensor).name
            raise BadInput(f"the weights {name!r} cannot be read: {error}") from None

    def _dense(self, sparse: Any) -> Array:
        values, places = self.array(sparse.values), self.array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        target = dense if places.ndim == 2 else dense.reshape(-1)
        target[tuple(places.T) if places.ndim == 2 else places] = values
        return dense

    def _external(self, tensor: Any) -> Array:
        place = onnx.external_data_helper.ExternalDataInfo(tensor)
        is_own = place.location == OWN_FILE
        if self._model is None or (self._untrusted and not is_own):
            raise BadInput("an uploaded model must hold its own weights, and names a file for them")
        if Path(place.location).is_absolute() or ".." in Path(place.location).parts:
            raise ValueError(f"{place.location} lies outside the model's folder")
        if (
            path := self._model if is_own else self._model.parent / place.location
        ) not in self._files:
            with path.open("rb") as file:
                self._files[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        dtype, start = dtype_of(tensor.data_type), place.offset or 0
        data = memoryview(self._files[path])[start:][: place.length or None]
        if type_of(dtype) in (None, "i4"):  # ONNX packs these, and NumPy does not.
            inside = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            inside.raw_data = bytes(data)
            return onnx.numpy_helper.to_array(inside)
        shape = tuple(tensor.dims)
        count = -1 if is_own else int(np.prod(shape, dtype=np.int64))
        return np.frombuffer(data, dtype, count).reshape(shape)
