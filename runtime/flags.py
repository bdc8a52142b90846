"""Sets IREE's process-wide flags for a moment. The host program may have set them too."""

import ctypes
import sys
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache

from .bindings import iree


@contextmanager
def flags_set(*flags: str) -> Generator[None]:
    """Each is `--name=value`, and has its earlier value afterwards. One thread at a time."""
    earlier = current_flags()
    try:
        iree.parse_flags(*flags)
        yield
    finally:
        names = {flag.partition("=")[0] for flag in flags}
        iree.parse_flags(*(f"{name}={earlier[name]}" for name in names if name in earlier))


def current_flags() -> dict[str, str]:
    """IREE shows them only in its help, which it prints to the C library's `stdout`."""
    if sys.platform == "win32":
        return {}
    lines = (line.partition("=") for line in _help_stream().read().splitlines())
    return {name: value.strip('"') for name, _, value in lines if name.startswith("--")}


class _HelpStream:
    """A C stream in memory. Descriptor 1 is left alone, so Python's threads can go on printing."""

    def __init__(self) -> None:
        self._libc = libc = ctypes.PyDLL(None)
        name = "__stdoutp" if sys.platform == "darwin" else "stdout"
        self._stdout = ctypes.c_void_p.in_dll(libc, name)
        self._text, self._size = ctypes.c_void_p(), ctypes.c_size_t()
        libc.open_memstream.restype = ctypes.c_void_p
        self._stream = ctypes.c_void_p(
            libc.open_memstream(ctypes.byref(self._text), ctypes.byref(self._size))
        )

    def read(self) -> str:
        self._libc.rewind(self._stream)
        real = self._stdout.value
        try:
            self._stdout.value = self._stream.value
            iree.parse_flags("--help")
        finally:
            self._stdout.value = real
        self._libc.fflush(self._stream)
        return ctypes.string_at(self._text, self._size.value).decode(errors="replace")


@cache
def _help_stream() -> _HelpStream:
    """It is never closed or freed, as the C library flushes every stream at exit."""
    stream = _HelpStream()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
    return stream
