"""ONNX Runtime, as a second opinion on what an ONNX file computes and how fast that can be."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...runtime import TensorSpec


@dataclass(frozen=True)
class OnnxRuntimeSettings:
    threads: int
    spinning: bool = False

    def __str__(self) -> str:
        if self.threads == 1:
            return "1 thread"
        return f"{self.threads} threads, {'spinning' if self.spinning else 'not spinning'}"


def is_installed() -> bool:
    return find_spec("onnxruntime") is not None


def settings_to_try(threads: int) -> list[OnnxRuntimeSettings]:
    several = (
        [OnnxRuntimeSettings(threads, spinning=True), OnnxRuntimeSettings(threads)]
        if threads > 1
        else []
    )
    return [*several, OnnxRuntimeSettings(1)]


def fixed_sizes(model: Path, specs: Sequence[TensorSpec]) -> dict[str, int]:
    """The sizes that have a name in the file and a value in the module, whose inputs these are."""
    from ...compiler.onnx.model import declared_inputs, load_proto

    names = {x.name: x.shape or () for x in declared_inputs(load_proto(model))}
    pairs = (pair for x in specs for pair in zip(names[x.name], x.shape or (), strict=False))
    return {name: size for name, size in pairs if isinstance(name, str) and isinstance(size, int)}


def session(model: Path, dims: Mapping[str, int], settings: OnnxRuntimeSettings) -> Any:
    """All its optimizations are on, and it knows the sizes that `--dim` fixed."""
    onnxruntime: Any = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = settings.threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(settings.spinning)))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, size in dims.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
