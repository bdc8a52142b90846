"""Opens a .vmfb file, and finds its entry point and what that says about itself."""

import io
import mmap
import os
import re
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from .bindings import iree
from .description import BUILD, ENLIST, IN_PLACE, INTERFACE, BuildInfo, Interface, TensorSpec
from .errors import LoadError
from .forks import opening

_COMPARED_BYTES = 2**20
_INNER = re.compile(rf"\$async|{re.escape(IN_PLACE)}$|{re.escape(ENLIST)}")
_STATUS_CODE = re.compile(r"^.*?\b[A-Z_]{6,}; ")
_CALL_STACK = re.compile(r"; while invoking native function |; \n\[ *\d+\] |; \Z")

_in_memory: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def read_file(path: Path) -> mmap.mmap:
    """A mapping of the file would change, or vanish, when someone copies another over it."""
    try:
        with path.open("rb") as file:
            before = os.fstat(file.fileno())
            contents = read_contents(file, before.st_size)
            after = os.fstat(file.fileno())
    except OSError as error:
        raise LoadError(error.strerror) from None
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise LoadError("the file changed while it was read")
    return contents


def read_contents(file: io.BufferedIOBase, size: int) -> mmap.mmap:
    """Equal modules share one copy in memory, as do the children that this process forks."""
    if size == 0:
        raise LoadError("the file is empty; `tiletune compile` writes a module")
    with opening:
        for known in _in_memory:
            if len(known) == size and _holds(file, known):
                return known
        contents = _private_memory(size)
        file.seek(0)
        file.readinto(contents)
        _in_memory.add(contents)
    return contents


def _holds(file: io.BufferedIOBase, contents: mmap.mmap) -> bool:
    file.seek(0)
    starts = range(0, len(contents), _COMPARED_BYTES)
    return all(file.read(_COMPARED_BYTES) == contents[i : i + _COMPARED_BYTES] for i in starts)


def _private_memory(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):  # Large pages fill faster, where the kernel has them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def open_module(contents: mmap.mmap, instance: Any) -> Any:
    """The weights stay in `contents`."""
    try:
        return iree.VmModule.wrap_buffer(instance, contents)
    except (ValueError, RuntimeError, IndexError) as error:
        raise LoadError(
            f"not a module that this IREE can read ({cause(error)}); `tiletune compile` writes one"
        ) from None


def entry_point(module: Any, asked: str | None) -> Any:
    names = [n for n in module.function_names if not n.startswith("__") and not _INNER.search(n)]
    functions = {name: module.lookup_function(name) for name in names}
    if asked is None:
        chosen = [name for name in names if interface_of(functions[name]).chosen]
        wanted = (chosen or names)[0] if chosen or len(names) == 1 else "main"
    else:
        wanted = asked.strip().removeprefix("@")
    if wanted not in functions:
        problem = f"has no function {asked!r}" if asked else "has no single entry point"
        raise LoadError(f"the module {problem}; name one of {', '.join(names) or 'none'}")
    return functions[wanted]


def interface_of(function: Any) -> Interface:
    """As much as the module tells: tiletune's account, IREE's, or only how many values."""
    reflection = function.reflection
    if INTERFACE in reflection:
        return Interface.from_text(reflection[INTERFACE])
    if "iree.abi.declaration" in reflection:
        return Interface.declared(reflection["iree.abi.declaration"])
    # It prints with its calling convention, as in `(0rr_r)`; `v` stands for no value.
    found = re.search(r"\(0(\w*)_(\w*)\)", repr(function))
    inputs, outputs = (side.replace("v", "") for side in found.groups()) if found else ("", "")
    return Interface(
        tuple(TensorSpec(f"arg{i}") for i in range(len(inputs))),
        tuple(TensorSpec(f"output{i}") for i in range(len(outputs))),
    )


def build_of(function: Any) -> BuildInfo | None:
    text = function.reflection.get(BUILD)
    return BuildInfo.from_text(text) if text else None


def cause(error: Exception) -> str:
    """IREE's message, without its source file, its status code and its stack."""
    return _CALL_STACK.split(_STATUS_CODE.sub("", str(error)))[0]
