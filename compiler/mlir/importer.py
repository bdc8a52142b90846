"""The child process that imports ONNX models and screens uploads: `python -m … REQUEST`."""

import sys
from pathlib import Path

from ...models.errors import BadInput, TiletuneError, missing_extra
from ...models.values import Value
from ...runtime.description import Interface
from ..iree.mlir import ir, load, save
from .locations import keep_layer_names
from .screening import screen


class ImportRequest(Value):
    source: Path
    output: Path
    is_onnx: bool
    dims: dict[str, int]
    untrusted: bool


class ImportResult(Value):
    interface: Interface | None = None
    error: str | None = None
    bad_input: bool = True

    def raise_error(self, name: str) -> None:
        if self.error and self.bad_input:
            raise BadInput(f"{name}: {self.error}", "model")
        if self.error:
            raise TiletuneError(self.error)


def _import(request: ImportRequest) -> ImportResult:
    if request.is_onnx:
        try:
            from .onnx_models import import_onnx
        except ModuleNotFoundError:
            raise missing_extra("Reading ONNX", "onnx") from None
        module, interface = import_onnx(request.source, request.dims, not request.untrusted)
    else:
        module, interface = load(request.source), None
    if request.untrusted:
        keep_layer_names(module, request.source)
        screen(module)
    save(module, request.output)
    return ImportResult(interface=interface)


def main(request: ImportRequest) -> ImportResult:
    try:
        return _import(request)
    except TiletuneError as error:
        return ImportResult(error=str(error), bad_input=isinstance(error, BadInput))
    except ir.MLIRError as error:
        causes = [diagnostic.message for diagnostic in error.error_diagnostics]
        return ImportResult(error=f"not valid MLIR: {(causes or [error.message])[0][:300]}")


if __name__ == "__main__":
    print(f"\n{main(ImportRequest.model_validate_json(sys.argv[1])).model_dump_json()}")
