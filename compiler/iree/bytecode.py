"""Pads MLIR bytecode that LLVM would read to an address at which it cannot be parsed.

A section of resources must lie at an aligned address. A mapped file does, but LLVM copies a file
to the heap if it is small or ends at the end of a page. IREE's own programs read files that way.
"""

import io
import mmap
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ...system.files import replacing

_MAGIC = b"ML\xefR"
_RESOURCES, _ALIGNED_SECTION = 5, 0x80
_HEAP_ALIGNMENT = 16
_SMALLEST_PAGE = 4096
_LEAST_MAPPED_BYTES = max(4 * _SMALLEST_PAGE, mmap.PAGESIZE)


def pad_in_place(path: Path) -> None:
    if padding := _needed_padding(path):
        with replacing(path) as draft:
            _copy_padded(path, draft, padding)


@contextmanager
def readable(path: Path) -> Generator[Path]:
    """Gives the file, or a padded copy of it: it may be the user's, or be named by its content."""
    if not (padding := _needed_padding(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        _copy_padded(path, copy := Path(folder) / path.name, padding)
        yield copy


def _needed_padding(path: Path) -> int:
    """In bytes. It is a multiple of the sections' alignment, so that they stay aligned."""
    size = path.stat().st_size if path.is_file() else 0
    if size == 0 or (size >= _LEAST_MAPPED_BYTES and size % _SMALLEST_PAGE):
        return 0
    with path.open("rb") as file:
        step = _largest_alignment(file) if file.read(len(_MAGIC)) == _MAGIC else 1
    if not _HEAP_ALIGNMENT < step < _SMALLEST_PAGE:
        return 0
    padding = step
    while size + padding < _LEAST_MAPPED_BYTES or (size + padding) % _SMALLEST_PAGE == 0:
        padding += step
    return padding


def _copy_padded(source: Path, copy: Path, padding: int) -> None:
    """The name of the program that wrote the file is free text, and takes the padding."""
    with source.open("rb") as old, copy.open("wb") as new:
        end_of_name = _skip_header(old) - 1
        old.seek(0)
        new.write(old.read(end_of_name) + b" " * padding)
        shutil.copyfileobj(old, new)


def _skip_header(file: BinaryIO) -> int:
    """The header holds the magic number, a version, and the writer's name with a zero after it."""
    file.seek(len(_MAGIC))
    _number(file)
    while file.read(1) not in (b"\0", b""):
        pass
    return file.tell()


def _largest_alignment(file: BinaryIO) -> int:
    """A section holds its kind, its length, perhaps an alignment and filler, and then its data.

    One that needed no filler names no alignment, though the resources in it rely on one.
    """
    size, largest = file.seek(0, io.SEEK_END), 1
    _skip_header(file)
    while kind := file.read(1):
        length = _number(file)
        alignment = max(_number(file), 1) if kind[0] & _ALIGNED_SECTION else 1
        relied_on = file.tell() & -file.tell() if kind[0] == _RESOURCES and length else 1
        largest = max(largest, alignment, min(relied_on, _SMALLEST_PAGE // 2))
        file.seek(min(file.tell() + -file.tell() % alignment + length, size))
    return largest


def _number(file: BinaryIO) -> int:
    """The first byte's trailing zero bits count the bytes that follow it."""
    first = file.read(1) or b"\1"
    if first == b"\0":
        return int.from_bytes(file.read(8), "little")
    length = (first[0] & -first[0]).bit_length()
    return int.from_bytes(first + file.read(length - 1), "little") >> length
