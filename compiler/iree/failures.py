"""Says, in the model's own words, why IREE cannot compile it."""

import re
from pathlib import Path

from ...system.children import Exit
from .compiler import CompileError

_NAME = re.compile(r'"((?:[^"\\]|\\.)+)"')
_OPEN_SIZES = (
    "it cannot lower this with sizes that are known only when the model runs. Fix them with "
    "--dim, or build with generated kernels, as --auto-tiles does on a CPU"
)


def explained(error: CompileError, model: str, scratch: Path) -> CompileError:
    """The same error, naming the model and the layer in place of a scratch file."""
    if fault := layer_at_fault(error.ending):
        error.args = (f"IREE cannot compile {model} {fault}",)
    else:
        error.args = (re.sub(rf"{re.escape(str(scratch))}\S*", f"{model}:", str(error)),)
    return error


def layer_at_fault(ending: Exit) -> str | None:
    """IREE's first complaint with the layer that it is about, if it names one."""
    for line in ending.output.splitlines():
        if found := re.search(r"\bloc\((.*?)\): (?:error: )?(.*)", line):
            names = _NAME.findall(found[1])
            if names and "error" in line:
                complaint = re.split(r"; see |: ['\"%(]| \(", found[2])[0][:200]
                is_dynamic = re.search(r"workgroup count hint|unbounded stack", complaint)
                return f"at the layer {names[0]}: {_OPEN_SIZES if is_dynamic else complaint}"
    return None
