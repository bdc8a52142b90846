"""Passes memory between NumPy and IREE's CPU devices, with no copy of a large array where safe."""

import ctypes
from functools import cache
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .device import iree
from .errors import CallError

Array = NDArray[Any]

# IREE's own code takes every buffer to start at a multiple of this.
_ALIGNMENT = 64
# Finding an address and keeping its memory alive take longer than a copy of fewer bytes.
LEAST_SHARED_BYTES = 16 * 2**10
_NIBBLES = frozenset(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4)))
_MEMORY = int(iree.MemoryType.DEVICE_LOCAL) | int(iree.MemoryType.HOST_VISIBLE)
_USAGE = int(iree.BufferUsage.DEFAULT) | int(iree.BufferUsage.MAPPING)


class Transfer:
    """The buffers of one call. With `share`, the module works in the caller's own memory."""

    __slots__ = ("_allocator", "_device", "_lent", "_share")

    def __init__(self, device: Any, allocator: Any, share: bool) -> None:
        self._device, self._allocator, self._share = device, allocator, share
        self._lent: list[tuple[int, int]] = []

    def to_device(self, array: Array, unaligned: bool = False) -> Any:
        """A `HalBufferView`, which the array must outlive."""
        if array.dtype in _NIBBLES:
            pairs = stored_bytes(array)
            buffer = self._allocator.allocate_buffer_copy(_MEMORY, _USAGE, self._device, pairs)
            return iree.HalBufferView(buffer, array.shape, int(iree.HalElementType.INT_4))
        element, flags = _element_type(array.dtype), array.flags
        if not flags.c_contiguous:
            array = np.ascontiguousarray(array)
        elif array.nbytes >= LEAST_SHARED_BYTES and self._share and flags.writeable:
            address = _address(np.frombuffer(array, np.uint8))
            if address % (array.itemsize if unaligned else _ALIGNMENT) == 0:
                self._lent.append((address, address + array.nbytes))
                buffer = self._allocator.import_host_allocation(array, _MEMORY, _USAGE)
                return iree.HalBufferView(buffer, array.shape, element)
        return self._allocator.allocate_buffer_copy(_MEMORY, _USAGE, self._device, array, element)

    def to_host(self, view: Any, dtype: np.dtype[Any] | None) -> Array:
        dtype = _dtype(view.element_type) if dtype is None else dtype
        shape = tuple(view.shape)
        if 0 in shape:
            return np.empty(shape, dtype)
        if dtype in _NIBBLES:
            pairs = np.frombuffer(view.get_buffer().map(), np.uint8)
            codes = np.stack([pairs & 15, pairs >> 4], axis=-1).ravel()
            return codes[: prod(shape)].reshape(shape).view(dtype)
        if view.byte_length < LEAST_SHARED_BYTES or not self._share:
            return np.ndarray(shape, dtype, view.map()).copy()
        memory = _Memory(view.map(), self._device, shape, dtype)
        array = np.asarray(memory)
        array = array if array.dtype == dtype else array.view(dtype)
        # A model may hand an input back, and IREE does not keep lent memory alive.
        for start, end in self._lent:
            if start <= memory.address < end:
                return array.copy()
        return array


def stored_bytes(array: Array) -> Array:
    """An array as IREE stores it. That has two 4-bit integers in a byte, where NumPy has one."""
    stored = array.ravel().view(np.uint8)
    if array.dtype not in _NIBBLES:
        return stored
    codes = np.pad(stored & 15, (0, array.size % 2))
    return codes[::2] | codes[1::2] << 4


class _Memory:
    """The base of a result. It keeps the device alive, whose cache takes the buffer back."""

    __slots__ = ("__array_interface__", "_device", "_mapping", "address")

    def __init__(
        self, mapping: Any, device: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._mapping, self._device = mapping, device
        self.address = _address(mapping)
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": _type_text(dtype),
            "data": (self.address, False),
        }

    def __del__(self) -> None:
        self._mapping = None


def _address(memory: Any) -> int:
    """Of a writable buffer. NumPy's own `ctypes.data` takes several times as long."""
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


@cache
def _element_type(dtype: np.dtype[Any]) -> int:
    element = iree.dtypes.map_dtype_to_hal_element_type(dtype)
    if element is None:
        raise CallError(f"IREE takes no array of {dtype}")
    return int(element)


@cache
def _type_text(dtype: np.dtype[Any]) -> str:
    return dtype.str


@cache
def _dtype(element: int) -> np.dtype[Any]:
    return np.dtype(iree.HalElementType.map_to_dtype(element))
