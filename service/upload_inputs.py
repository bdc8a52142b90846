"""Finds an upload's inputs, and whether it can be tuned at all: `python -m … FILE FORMAT`.

It runs in a child process, because parsers crash on bad files.
"""

import re
import sys
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..compiler.graph.declared import fixed_sizes
from ..compiler.iree.mlir import children, ir, load, parse
from ..compiler.typical_sizes import dynamic_sizes
from ..models.errors import BadInput, missing_extra
from ..models.typical import Typical
from ..models.values import Record
from ..runtime.description import TensorSpec
from ..system import children as processes
from ..system.sandbox import Sandbox

_LIMITS = processes.Limits(seconds=300, memory_bytes=16 * processes.GIB)
# MLIR's parser forgets the names of arguments, so a size such as `image.1` is left to the job.
_BY_ARGUMENT_NAME = re.compile(r"(?!arg\d+\.).+\.\d+", re.IGNORECASE)


class UploadInputs(Record):
    by_function: dict[str, tuple[TensorSpec, ...]] = {}
    is_onnx: bool = False
    unreadable: str | None = None
    """Why the file is no model."""
    refusal: str | None = None
    """Why this model cannot be tuned."""

    def of(self, function: str | None) -> tuple[TensorSpec, ...]:
        """The inputs of the function that a job would run. Raises BadInput if none is meant."""
        names = list(self.by_function)
        if function is None and len(names) == 1:
            return self.by_function[names[0]]
        wanted = (function or "main").strip().removeprefix("@")
        alike = [name for name in names if name.lower() == wanted.lower()]
        if wanted in names or len(alike) == 1:
            return self.by_function[wanted if wanted in names else alike[0]]
        problem = f"has no function {function!r}" if function else "has several functions"
        raise BadInput(
            f"the model {problem}; pass --function with one of {', '.join(names)}", "function"
        )

    def check(self, function: str | None, dims: Mapping[str, int], typical: Typical) -> None:
        """Raises what the job would, for a function or a size that the model does not have."""
        if not self.by_function:
            return
        inputs = self.of(function)
        if any(spec.shape is None for spec in inputs):
            return
        if not self.is_onnx:
            typical = {x: typical[x] for x in typical if not _BY_ARGUMENT_NAME.fullmatch(x)}
        dynamic_sizes(fixed_sizes(inputs, dims), typical)


@lru_cache(maxsize=256)
def upload_inputs(path: Path, is_onnx: bool, sandboxed: bool) -> UploadInputs:
    """The result is kept, since the file of an upload never changes."""
    kind = "onnx" if is_onnx else "mlir"
    command = [sys.executable, "-P", "-m", f"{__package__}.upload_inputs", path.absolute(), kind]
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        inside = Sandbox(Path(folder), (path,)).wrap(command) if sandboxed else command
        ending = processes.run(inside, _LIMITS)
    if ending.status != "ok":
        raise BadInput(f"the file cannot be read: {ending.cause}", "model")
    return UploadInputs.model_validate_json(ending.output.splitlines()[-1])


def _of_onnx(path: Path) -> UploadInputs:
    try:
        from ..compiler.onnx.model import declared_inputs, load_proto, require_self_contained
    except ModuleNotFoundError:
        return UploadInputs(refusal=str(missing_extra("Reading ONNX", "onnx")))
    try:
        proto = load_proto(path)
    except BadInput as error:
        return UploadInputs(unreadable=f"it is {error}")
    try:
        require_self_contained(proto)
        inputs = tuple(declared_inputs(proto))
    except BadInput as error:
        return UploadInputs(refusal=str(error))
    return UploadInputs(by_function={proto.graph.name or "main": inputs}, is_onnx=True)


def _of_mlir(path: Path) -> UploadInputs:
    content = path.read_bytes()
    try:
        module = load(path) if content[:4] == b"ML\xefR" else parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return UploadInputs(unreadable="it is neither UTF-8 text nor MLIR bytecode")
    except (BadInput, ir.MLIRError) as error:
        return UploadInputs(unreadable=f"it is not valid MLIR ({str(error).splitlines()[0][:300]})")
    by_function = {
        op.attributes["sym_name"].value: tuple(
            _argument(position, str(kind))
            for position, kind in enumerate(op.attributes["function_type"].value.inputs)
        )
        for op in children(module)
        if "function_type" in op.attributes and "private" not in str(_visibility(op))
    }
    public = {name: x for name, x in by_function.items() if not name.endswith("$async")}
    return UploadInputs(by_function=public)


def _argument(position: int, kind: str) -> TensorSpec:
    """MLIR's sizes have no names, so `arg0.1` is dimension 1 of the first input."""
    if (shape := re.search(r"tensor<\[?([?\dx,]*)", kind)) is None:
        return TensorSpec(f"arg{position}")
    sizes = (None if size == "?" else int(size) for size in re.findall(r"\?|\d+", shape[1]))
    return TensorSpec(f"arg{position}", shape=tuple(sizes))


def _visibility(op: Any) -> object:
    return "sym_visibility" in op.attributes and op.attributes["sym_visibility"]


if __name__ == "__main__":
    found = (_of_onnx if sys.argv[2] == "onnx" else _of_mlir)(Path(sys.argv[1]))
    print(f"\n{found.model_dump_json()}")
