"""What the check's child processes are asked, and what they answer."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...compiler.passes.exposing import Exposed
from ...models.job import Difference
from ...models.typical import Case
from ...models.values import Record
from ...runtime import Options, TensorSpec
from ...runtime.buffers import Array

REAL = "on your inputs"


class OnnxFile(Record):
    path: Path
    untrusted: bool


class SampleRequest(Record):
    """Make valid calls, and have the reference answer them."""

    file: OnnxFile
    specs: tuple[TensorSpec, ...]
    cases: tuple[Case, ...] = Field(description="The one that matters most comes first.")
    typical: int = Field(description="How many of the cases are typical ones.")
    real: dict[int, Path]
    seed: int
    folder: Path
    saves_inputs: bool


class Sample(Record):
    """A call, and what the reference made of it."""

    label: str = Field(description="It completes a sentence, as 'at batch=1' does.")
    arrays: Path
    answer: Literal["due", "optional", "error"]
    """What a module owes: these outputs; these or a refusal; or a refusal."""
    refusal: str | None = None
    informative: bool = False


class Samples(Record):
    reference: str = "ONNX Runtime"
    samples: tuple[Sample, ...] = ()
    inputs: dict[str, tuple[Path, ...]] = Field(
        default={}, description="Valid inputs as .npy files, by their case's text or `REAL`."
    )
    obstacle: str | None = Field(default=None, description="Why a call could not be answered.")


class RunRequest(Record):
    """Run a module on the samples, and compare its outputs."""

    module: Path
    options: Options
    samples: tuple[Sample, ...]


class LayerRequest(RunRequest):
    """The same layer by layer, where the outputs differ."""

    file: OnnxFile
    exposing_module: Path
    exposed: tuple[Exposed, ...]
    rounds_inputs: bool
    """Whether the model lets the inputs of its 4-bit layers be rounded to bytes."""
    same_code: bool
    """Whether both modules are known to run the same code, and so give the same bits."""


class Finding(Record):
    """How a module did on one sample."""

    status: Literal["agrees", "differs", "fault", "refused", "undecided"]
    detail: str | None = None
    layer: str | None = None
    difference: Difference | None = None


class Findings(Record):
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Arrays:
    """A sample's tensors. Only child processes read them, so a sandbox holds what it wrote."""

    inputs: dict[str, Array]
    outputs: list[Array]

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(self, file, pickle.HIGHEST_PROTOCOL)

    @staticmethod
    def of(sample: Sample) -> "Arrays":
        with sample.arrays.open("rb") as file:
            return pickle.load(file)
