"""The other runtimes that an ONNX model is raced in, under the settings that are worth a try."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...models.wording import threads_text
from ...runtime import TensorSpec
from ...runtime.buffers import Array
from . import onnx_runtime, open_vino

Call = Callable[[Mapping[str, Array]], Sequence[Array]]


@dataclass(frozen=True)
class Peer:
    name: str
    open: Callable[[Path, Sequence[TensorSpec], int], dict[str, Call]]
    """From a model, its module's inputs and the most threads: a call for each setting."""

    def cannot_run(self, error: Exception) -> str:
        cause = " ".join(str(error).split())
        return f"{self.name} cannot run this model: {cause[-300:]}"


def _onnx_runtime(model: Path, specs: Sequence[TensorSpec], threads: int) -> dict[str, Call]:
    sizes = onnx_runtime.fixed_sizes(model, specs)
    return {
        str(settings): partial(onnx_runtime.session(model, sizes, settings).run, None)
        for settings in onnx_runtime.settings_to_try(threads)
    }


def _open_vino(model: Path, specs: Sequence[TensorSpec], threads: int) -> dict[str, Call]:
    return {threads_text(n): open_vino.compiled(model, specs, n) for n in sorted({1, threads})}


ONNX_RUNTIME, OPEN_VINO = Peer("ONNX Runtime", _onnx_runtime), Peer("OpenVINO", _open_vino)


def installed_peers() -> list[Peer]:
    return [ONNX_RUNTIME] * onnx_runtime.is_installed() + [OPEN_VINO] * open_vino.is_installed()
