"""OpenVINO, as one more contender in a race."""

import ctypes
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

from ...runtime import TensorSpec
from ...runtime.buffers import Array

_CONVERTER = "openvino.tools.ovc"
_C_LIBRARY = ctypes.CDLL(None)
_USUAL_FLOATS, _OTHER_FLOATS = (ctypes.create_string_buffer(256) for _ in range(2))
"""ONNX Runtime has the calling thread take denormal numbers for zeros. OpenVINO then computes
wrong sizes, so it runs in the floating-point environment that the process began with."""
_C_LIBRARY.fegetenv(_USUAL_FLOATS)


def is_installed() -> bool:
    return find_spec("openvino") is not None


def compiled(
    model: Path, specs: Sequence[TensorSpec], threads: int, buffers: int = 1
) -> Callable[[Mapping[str, Array]], Sequence[Array]]:
    """It computes in f32, and knows the sizes that are fixed in `specs`.

    A call overwrites the results of the one that lies so many `buffers` back.
    """
    core = _without_telemetry().Core()
    network = core.read_model(model)
    used = {name for port in network.inputs for name in port.get_names()}
    shapes = {
        x.name: [size if isinstance(size, int) else -1 for size in x.shape]
        for x in specs
        if x.shape and x.name in used
    }
    network.reshape(shapes)
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    built = core.compile_model(network, "CPU", settings)
    requests = cycle([built.create_infer_request() for _ in range(buffers)])

    def run(inputs: Mapping[str, Array]) -> Sequence[Array]:
        feed = {name: array for name, array in inputs.items() if name in used}
        _C_LIBRARY.fegetenv(_OTHER_FLOATS)
        _C_LIBRARY.fesetenv(_USUAL_FLOATS)
        try:
            return next(requests).infer(feed, share_inputs=True, share_outputs=True).to_tuple()
        finally:
            _C_LIBRARY.fesetenv(_OTHER_FLOATS)

    return run


def _without_telemetry() -> Any:
    """Importing its model converter reports to Intel. The rest does without the converter."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER, None)
    return importlib.import_module("openvino")
