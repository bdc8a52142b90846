"""The child process that imports ONNX models and screens uploads: `python -m … REQUEST`."""

import sys
from pathlib import Path

from ...models.errors import BadInput, TiletuneError, missing_extra
from ...models.values import Value
from ..ir.mlir import ir, load, save, strip_locations
from .screening import screen


class ImportRequest(Value):
    source: Path
    output: Path
    is_onnx: bool
    dims: dict[str, int]
    untrusted: bool


class ImportResult(Value):
    input_names: tuple[str, ...] = ()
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
        module, names = import_onnx(request.source, request.dims, not request.untrusted)
    else:
        module, names = load(request.source), ()
    if request.untrusted:
        # The compiler would quote, in its messages, any file that a location names.
        strip_locations(module)
        screen(module)
    save(module, request.output)
    return ImportResult(input_names=names)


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
