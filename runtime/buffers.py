"""Passes memory between NumPy and IREE's CPU devices, with no copy of a large array where safe."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bindings import element_type, holds_nibbles, iree
from .forks import ProcessBound

Array = NDArray[Any]
ResultKind = tuple[bool, np.dtype[Any] | None]
"""Whether a result is a bare number, and its type where the module tells it."""

# IREE's own code takes every buffer to start at a multiple of this.
_ALIGNMENT = 64
# Finding an address and keeping its memory alive take longer than a copy of fewer bytes.
LEAST_SHARED_BYTES = 16 * 2**10
LEAST_LENT_BYTES, _FEW_RESULTS = 256 * 2**10, 4
"""The same for one of a few results, as the code that lends it is then out of the caches."""
_INPUT = -1
_MEMORY = int(iree.MemoryType.DEVICE_LOCAL) | int(iree.MemoryType.HOST_VISIBLE)
_USAGE = int(iree.BufferUsage.DEFAULT) | int(iree.BufferUsage.MAPPING)


class Transfer:
    """The buffers of one call. With `share`, the module works in the caller's own memory."""

    __slots__ = ("_allocator", "_device", "_share", "_shared")

    def __init__(self, device: Any, allocator: Any, share: bool) -> None:
        self._device, self._allocator, self._share = device, allocator, share
        self._shared: list[Array] = []
        """The inputs that are used in place."""

    def to_device(self, array: Array, unaligned: bool = False) -> Any:
        """A `HalBufferView`, which the array must outlive."""
        if holds_nibbles(array.dtype):
            pairs = stored_bytes(array)
            buffer = self._allocator.allocate_buffer_copy(_MEMORY, _USAGE, self._device, pairs)
            return iree.HalBufferView(buffer, array.shape, int(iree.HalElementType.INT_4))
        if not array.size:
            return _empty_view(self._allocator, array)
        may_share = array.nbytes >= LEAST_SHARED_BYTES and self._share and array.flags.carray
        if may_share and (unaligned or _start(array) % _ALIGNMENT == 0):
            self._shared.append(array)
            return shared_view(self._allocator, array)
        dense = array if array.flags.c_contiguous else np.ascontiguousarray(array)
        element = element_type(array.dtype)
        return self._allocator.allocate_buffer_copy(_MEMORY, _USAGE, self._device, dense, element)

    def to_host(
        self, results: Any, kinds: Sequence[ResultKind], borrow: Callable[[], object | None]
    ) -> list[Array]:
        """Arrays that share memory with neither each other nor an input.

        A large one stays where it is, if `borrow` gives what keeps the device's memory alive.
        """
        arrays: list[Array] = []
        spans: list[tuple[int, int, int]] = []
        loan, asked = None, not self._share
        least = LEAST_SHARED_BYTES if len(kinds) > _FEW_RESULTS else LEAST_LENT_BYTES
        for i, (scalar, dtype) in enumerate(kinds):
            if scalar:
                arrays.append(np.asarray(results.get_variant(i), dtype))
                continue
            view = results.get_as_object(i, iree.HalBufferView)
            dtype = _dtype(view.element_type) if dtype is None else dtype
            shape, size = tuple(view.shape), view.byte_length
            if size < least or holds_nibbles(dtype):
                arrays.append(_copy(view, shape, dtype))
                continue
            if not asked:
                loan, asked = borrow(), True
            if loan is None:
                arrays.append(_aligned_copy(np.ndarray(shape, dtype, view.map())))
                continue
            memory = _Memory(view.map(), loan, shape, dtype)
            array = np.asarray(memory)
            arrays.append(array if array.dtype == dtype else array.view(dtype))
            spans.append((memory.address, i, memory.address + size))
        if spans:
            self._copy_overlapping(arrays, spans)
        return arrays

    def _copy_overlapping(self, results: list[Array], spans: list[tuple[int, int, int]]) -> None:
        """A model may return one value twice, a part of another result, or an input.

        A span is a result's start, its place among the results, and its end.
        """
        inputs = ((at := _start(x), _INPUT, at + x.nbytes) for x in self._shared)
        reach = 0
        for start, position, end in sorted([*spans, *inputs]):
            if start < reach and position != _INPUT:
                results[position] = _aligned_copy(results[position])
            elif end > reach:
                reach = end


def _copy(view: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    if holds_nibbles(dtype):
        pairs = np.frombuffer(view.get_buffer().map(), np.uint8)
        codes = np.stack([pairs & 15, pairs >> 4], axis=-1).ravel()
        return codes[: prod(shape)].reshape(shape).view(dtype)
    return np.ndarray(shape, dtype, view.map()).copy()


def _aligned_copy(array: Array) -> Array:
    """The next call can use it in place."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    memory = np.empty(prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % _ALIGNMENT)


def shared_view(allocator: Any, array: Array) -> Any:
    """A `HalBufferView` of the array's own memory. The array must be dense, and outlive it."""
    buffer = allocator.import_host_allocation(array, _MEMORY, _USAGE)
    return iree.HalBufferView(buffer, array.shape, element_type(array.dtype))


def _empty_view(allocator: Any, array: Array) -> Any:
    """A prompt's empty caches would take all the places in IREE's cache, and leave results none."""
    buffer = allocator.import_host_allocation(_UNREAD, _MEMORY, _USAGE)
    return iree.HalBufferView(buffer, array.shape, element_type(array.dtype))


def stored_bytes(array: Array) -> Array:
    """An array as IREE stores it. That has two 4-bit integers in a byte, where NumPy has one."""
    stored = array.ravel().view(np.uint8)
    if not holds_nibbles(array.dtype):
        return stored
    codes = np.pad(stored & 15, (0, array.size % 2))
    return codes[::2] | codes[1::2] << 4


class _Memory(ProcessBound):
    """The base of a result. Its buffer goes back to the device's cache before the loan ends."""

    __slots__ = ("__array_interface__", "_loan", "_mapping", "address")

    def __init__(
        self, mapping: Any, loan: object, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.process, self._mapping, self._loan = os.getpid(), mapping, loan
        self.address = _address(mapping)
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": _type_text(dtype),
            "data": (self.address, False),
        }

    def _close(self) -> None:
        self._mapping = None


def _start(array: Array) -> int:
    return _address(np.frombuffer(array, np.uint8))


def _address(memory: Any) -> int:
    """Of a writable buffer. NumPy's own `ctypes.data` takes several times as long."""
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


@cache
def _type_text(dtype: np.dtype[Any]) -> str:
    return dtype.str


@cache
def _dtype(element: int) -> np.dtype[Any]:
    return np.dtype(iree.HalElementType.map_to_dtype(element))


_UNREAD = aligned_empty([_ALIGNMENT], np.dtype(np.uint8))
