"""Finds an upload's dynamic sizes, and so whether it is a model: `python -m … FILE FORMAT`.

It runs in a child process, because parsers crash on bad files.
"""

import importlib
import re
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..compiler.iree.mlir import children, ir, load, parse
from ..models.errors import BadInput, missing_extra
from ..models.values import Record
from ..system import children as processes
from ..system.sandbox import Sandbox

_LIMITS = processes.Limits(seconds=300, memory_bytes=16 * processes.GIB)


class Sizes(Record):
    names: tuple[str, ...] = ()
    error: str | None = None


@lru_cache(maxsize=256)
def dynamic_sizes(path: Path, is_onnx: bool, sandboxed: bool) -> Sizes:
    """The result is kept, since the file of an upload never changes."""
    kind = "onnx" if is_onnx else "mlir"
    command = [sys.executable, "-P", "-m", f"{__package__}.upload_sizes", path.absolute(), kind]
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        inside = Sandbox(Path(folder), (path,)).wrap(command) if sandboxed else command
        ending = processes.run(inside, _LIMITS)
    if ending.status != "ok":
        raise BadInput(f"the file cannot be read: {ending.cause}", "model")
    return Sizes.model_validate_json(ending.output.splitlines()[-1])


def _of_onnx(path: Path) -> Sizes:
    try:
        onnx: Any = importlib.import_module("onnx")
    except ModuleNotFoundError:
        return Sizes(error=str(missing_extra("Reading ONNX", "onnx")))
    protobuf: Any = importlib.import_module("google.protobuf.message")
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except protobuf.DecodeError:
        graph = None
    if graph is None or not graph.node:
        return Sizes(error="it is not ONNX, or it is truncated")
    names = (size.dim_param for x in graph.input for size in x.type.tensor_type.shape.dim)
    return Sizes(names=tuple(dict.fromkeys(filter(None, names))))


def _of_mlir(path: Path) -> Sizes:
    """MLIR's sizes have no names, so `arg0.1` is dimension 1 of the first input."""
    content = path.read_bytes()
    try:
        module = load(path) if content[:4] == b"ML\xefR" else parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return Sizes(error="it is neither UTF-8 text nor MLIR bytecode")
    except (BadInput, ir.MLIRError) as error:
        return Sizes(error=f"it is not valid MLIR ({str(error).splitlines()[0][:300]})")
    names: list[str] = []
    for op in children(module):
        if "function_type" in op.attributes and "private" not in str(_visibility(op)):
            for position, kind in enumerate(op.attributes["function_type"].value.inputs):
                shape = re.search(r"tensor<\[?([?\dx,]*)", str(kind))
                sizes = re.findall(r"\?|\d+", shape[1]) if shape else []
                names += [f"arg{position}.{axis}" for axis, n in enumerate(sizes) if n == "?"]
    return Sizes(names=tuple(dict.fromkeys(names)))


def _visibility(op: Any) -> object:
    return "sym_visibility" in op.attributes and op.attributes["sym_visibility"]


if __name__ == "__main__":
    found = (_of_onnx if sys.argv[2] == "onnx" else _of_mlir)(Path(sys.argv[1]))
    print(f"\n{found.model_dump_json()}")
