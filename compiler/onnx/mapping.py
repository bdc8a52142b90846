"""Cuts the large weights out of an ONNX file before it is parsed, so that they can be mapped.

Parsing would copy them twice. Each is left as if it lay in another file: the model's own.
"""

import mmap
from collections.abc import Callable, Iterator
from pathlib import Path

from .tensors import OWN_FILE, onnx

_LEAST_MAPPED_BYTES = 2**16
# Protobuf's wire types, and the bytes of those that have a fixed length.
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}

Rewrite = Callable[[mmap.mmap, int, int], bytes]
"""From a field's contents, between two offsets in the file, to the fields that replace it."""


def without_weights(path: Path) -> bytes:
    """The serialized model. Raises `ValueError` for a file that is no whole protobuf message."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _rewritten(data, 0, len(data), onnx.ModelProto.GRAPH_FIELD_NUMBER, _graph)


def _graph(data: mmap.mmap, start: int, end: int) -> bytes:
    inner = _rewritten(data, start, end, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, _initializer)
    return _sized(onnx.ModelProto.GRAPH_FIELD_NUMBER, inner)


def _initializer(data: mmap.mmap, start: int, end: int) -> bytes:
    inner = _rewritten(data, start, end, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, _reference, True)
    return _sized(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, inner)


def _reference(data: mmap.mmap, start: int, end: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", start), ("length", end - start)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _rewritten(
    data: mmap.mmap, start: int, end: int, field: int, rewrite: Rewrite, comes_last: bool = False
) -> bytes:
    """A message with the large values of one field rewritten. Of two values, the last counts."""
    parts, last = list[bytes](), list[bytes]()
    for number, header, contents, after in _fields(data, start, end):
        if number == field and after - contents >= _LEAST_MAPPED_BYTES:
            (last if comes_last else parts).append(rewrite(data, contents, after))
        else:
            parts.append(data[header:after])
    return b"".join([*parts, *last])


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, and where it begins, where its contents do, and where it ends."""
    while at < end:
        tag, contents = _number(data, at)
        if (kind := tag & 7) in _FIXED_BYTES:
            after = contents + _FIXED_BYTES[kind]
        elif kind == _NUMBER:
            _, after = _number(data, contents)
        else:
            length, contents = _number(data, contents)
            after = contents + length
        if after > end or kind not in (_NUMBER, _SIZED, *_FIXED_BYTES):
            raise ValueError("a field is cut short, or of no known type")
        yield tag >> 3, at, contents, after
        at = after


def _number(data: mmap.mmap, at: int) -> tuple[int, int]:
    """Seven bits a byte, and the offset after them."""
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * i
        if byte < 128:
            return value, at + i + 1
    raise ValueError("a number is cut short")


def _sized(field: int, contents: bytes) -> bytes:
    length, header = len(contents), [field << 3 | _SIZED]
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + contents
