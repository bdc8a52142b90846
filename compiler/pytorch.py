"""Turns a program that `torch.export.save` wrote into an ONNX file, with PyTorch's own exporter.

It runs in a child process: `python -m … PT2 ONNX`. Loading such a file can run code from it.
"""

import importlib
import os
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..models.errors import BadInput, missing_extra
from ..models.values import digest
from ..system.children import Limits, run
from ..system.faults import raise_machine_fault
from ..system.files import file_digest, require_file
from ..system.settings import Settings

_LIMITS = Limits(seconds=3600)


def exported_to_onnx(program: Path) -> Path:
    """The result is kept, so that every command sees the same model and exports it once."""
    try:
        versions = [version(name) for name in ("torch", "onnxscript")]
    except PackageNotFoundError:
        raise missing_extra("Reading a .pt2 file", "torch") from None
    exports = Settings().exports
    folder = exports / digest(file_digest(require_file(program)), versions)
    if not folder.is_dir():
        exports.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=exports) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            ending = run(
                [sys.executable, "-P", "-m", __name__, program, draft / "model.onnx"], _LIMITS
            )
            if ending.status != "ok":
                raise_machine_fault("PyTorch's exporter", ending.code, ending.output, [exports])
                cause = ending.output.splitlines()[-1] if ending.code == 1 else ending.cause
                raise BadInput(f"{program.name}: {cause}", "model")
            with suppress(OSError):  # Another process was quicker.
                draft.rename(folder)
    os.utime(folder)  # For `prune`.
    return folder.absolute() / "model.onnx"


def _export(program: str, output: str) -> None:
    torch: Any = importlib.import_module("torch")
    failure = "not a file that this PyTorch's torch.export.load can read"
    try:
        with Path(program).open("rb") as file:
            loaded = torch.export.load(file)
        failure = "PyTorch cannot export it to ONNX"
        torch.onnx.export(loaded, dynamo=True, verbose=False).save(output)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        sys.exit(f"{failure}: {' '.join(str(cause).split())[:300]}")


if __name__ == "__main__":
    _export(*sys.argv[1:])
