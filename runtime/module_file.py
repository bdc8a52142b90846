"""Opens a .vmfb file, and finds its entry point and what that says about itself."""

import mmap
import re
from pathlib import Path
from typing import Any

from .description import BUILD, INTERFACE, Build, Interface, TensorSpec
from .device import iree
from .errors import LoadError


def open_module(path: Path, instance: Any) -> Any:
    """The weights stay in the file's pages. IREE's own `mmap` would need the right to write."""
    try:
        with path.open("rb") as file:
            contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return iree.VmModule.wrap_buffer(instance, contents)
    except OSError as error:
        raise LoadError(error.strerror) from None
    except (ValueError, RuntimeError, IndexError) as error:
        raise LoadError(
            f"not a module that this IREE can read ({cause(error)}); `tiletune compile` writes one"
        ) from None


def entry_point(module: Any, asked: str | None) -> Any:
    names = [n for n in module.function_names if not n.startswith("__") and "$async" not in n]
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


def build_of(function: Any) -> Build | None:
    text = function.reflection.get(BUILD)
    return Build.from_text(text) if text else None


def cause(error: Exception) -> str:
    """IREE's message, without its source file, its status code and its stack."""
    line = str(error).partition("\n")[0]
    return re.sub(r"^.*?\b[A-Z_]{6,}; ", "", line).partition("; while invoking")[0].rstrip("; ")
