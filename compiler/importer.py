"""The child process that reads ONNX models and screens uploads: `python -m … REQUEST`.

Parsers crash on bad files, and reading holds several copies of the weights.
"""

import gc
import sys
from dataclasses import replace
from pathlib import Path

from ..models.errors import BadInput, TiletuneError, missing_extra
from ..models.typical import Typical
from ..models.values import Record
from ..system.memory import OBJECTS_BETWEEN_COLLECTIONS

DEEPEST_RECURSION = 20_000
"""Sizes and bounds are followed back through all of a model's layers."""


class ImportRequest(Record):
    source: Path
    output: Path
    is_onnx: bool
    dims: dict[str, int]
    typical: Typical
    inputs: dict[str, Path]
    untrusted: bool


class ImportResult(Record):
    error: str | None = None
    field: str | None = None
    bad_input: bool = True

    def raise_error(self, name: str) -> None:
        if self.error and self.bad_input:
            raise BadInput(f"{name}: {self.error}", self.field or "model")
        if self.error:
            raise TiletuneError(self.error)


def _read_onnx(request: ImportRequest) -> None:
    try:
        from .onnx.model import load_proto, read_onnx
        from .onnx.tensors import Weights
    except ModuleNotFoundError:
        raise missing_extra("Reading ONNX", "onnx") from None
    from .build import prepared
    from .graph.storing import save_model
    from .real_inputs import sizes_of_inputs
    from .typical_sizes import dynamic_sizes

    weights = Weights(request.source, request.untrusted)
    model = read_onnx(load_proto(request.source), request.dims, weights)
    graph, specs = prepared(model.graph), model.interface.inputs
    sizes = dynamic_sizes(specs, request.typical or sizes_of_inputs(specs, request.inputs), graph)
    sizes = sizes.model_copy(update={"function": model.function})
    save_model(replace(model, graph=graph, sizes=sizes), request.output)


def _screen_mlir(request: ImportRequest) -> None:
    from .iree.mlir import ir, load, save
    from .mlir.locations import keep_layer_names
    from .mlir.screening import screen

    try:
        module = load(request.source)
    except ir.MLIRError as error:
        causes = [diagnostic.message for diagnostic in error.error_diagnostics]
        raise BadInput(f"not valid MLIR: {(causes or [error.message])[0][:300]}") from None
    keep_layer_names(module, request.source)
    screen(module)
    save(module, request.output)


def main(request: ImportRequest) -> ImportResult:
    sys.setrecursionlimit(DEEPEST_RECURSION)
    try:
        (_read_onnx if request.is_onnx else _screen_mlir)(request)
    except TiletuneError as error:
        field = error.field if isinstance(error, BadInput) else None
        return ImportResult(error=str(error), field=field, bad_input=isinstance(error, BadInput))
    return ImportResult()


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    print(f"\n{main(ImportRequest.model_validate_json(sys.argv[1])).model_dump_json()}")
