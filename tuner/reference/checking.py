"""Holds the builds of an ONNX model against ONNX Runtime.

1. `sampling.py` makes valid calls at several sizes, and has the reference answer them.
2. `outputs.py` runs the module on those. If its outputs are close, it has passed.
3. Otherwise `layers.py` tells a fault from rounding, on a build that gives out every stored tensor.

Each is a child process, so that a crash has one culprit and only one side's weights are in memory.
"""

import sys
import tempfile
from dataclasses import replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import TypeVar

from ...compiler.builds import Builds, Schemes
from ...compiler.exposing import ExposingBuilds
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import Recipe
from ...compiler.model_file import ModelFile, real_inputs
from ...models.errors import TiletuneError
from ...models.job import Verdict
from ...models.typical import Case
from ...models.values import Record
from ...runtime import Options
from ...runtime.description import BuildInfo
from ...system import host
from ...system.children import GIB, Limits, run
from ...system.faults import raise_machine_fault
from ...system.memory import LARGE_PAGES
from ..measuring import onnx_runtime
from ..measuring.comparing import NO_NUMPY_THREADS
from .host import on_the_host, runs_here
from .messages import (
    REAL,
    Finding,
    Findings,
    LayerRequest,
    OnnxFile,
    RunRequest,
    SampleRequest,
    Samples,
)

Answer = TypeVar("Answer", bound=Record)

_SECONDS = 600


class Disagreement(TiletuneError):
    """A build gives other results than its reference."""

    def __init__(self, verdict: Verdict, consequence: str) -> None:
        super().__init__(f"{verdict}; {consequence}")
        self.verdict = verdict


class _Died(Exception):
    """A child process gave no answer."""


class Reference:
    """That of one model. It answers its calls once, for all builds."""

    def __init__(
        self, builds: Builds, file: ModelFile, seed: int = 0, for_timing: bool = False
    ) -> None:
        """`for_timing` says that `valid_inputs` will be asked."""
        self.builds, self.file, self.seed, self.for_timing = builds, file, seed, for_timing
        self.real = real_inputs(file, builds.model, builds.modules)
        self._sizes = sizes = builds.dynamic_sizes()
        self._specs = builds.source.interface(None).inputs
        self._onnx_file = OnnxFile(path=file.path.absolute(), untrusted=file.untrusted)
        typical = sorted((x for x in sizes.cases if x != sizes.tuned), key=lambda x: x.scale)
        self._cases = (sizes.tuned, *typical, *sizes.other_cases)
        self._verdicts: dict[Path, Verdict] = {}

    @cached_property
    def samples(self) -> Samples:
        if not onnx_runtime.is_installed():
            return Samples()
        modules = self.builds.modules
        request = SampleRequest(
            file=self._onnx_file,
            specs=self._specs,
            cases=self._cases,
            typical=max(len(self._sizes.cases), 1),
            real={position: modules.path(name).absolute() for position, name in self.real.items()},
            seed=self.seed,
            folder=Path(tempfile.mkdtemp(dir=modules.folder)).absolute(),
            saves_inputs=self.for_timing,
        )
        try:
            return self._ask("sampling", request, Samples)
        except _Died as cause:
            return Samples(obstacle=f"the reference did not finish: {cause}")

    def valid_inputs(self, case: Case | None = None) -> dict[int, str]:
        """Among the modules, by position. With no case they are the user's, or the tuned case's."""
        modules, folder = self.builds.modules, self.builds.modules.folder.resolve()
        text = REAL if case is None and self.real else str(case or self._sizes.tuned)
        paths = self.samples.inputs.get(text, ())
        if not paths or not all(path.resolve().is_relative_to(folder) for path in paths):
            return {} if case else dict(self.real)
        return {position: modules.copy(path) for position, path in enumerate(paths)}

    def verdict(self, recipe: Recipe, schemes: Schemes, build: BuildInfo | None = None) -> Verdict:
        """On the module that `Builds.module` gives for the same arguments."""
        builds, found = self.builds, Verdict(status="unchecked", reference=self.samples.reference)
        if not self.samples.samples:
            return found.model_copy(update={"detail": _why_unchecked(self.samples)})
        options = (build and build.options) or Options(builds.backend.platform.threads)
        options = replace(options, threads=min(options.threads, host.cores()))
        if not runs_here(builds):
            (builds, recipe, schemes), build = on_the_host(builds, recipe, schemes), None
            found = found.model_copy(update={"through": builds.backend.platform.device})
        module = builds.module(recipe, schemes, build).absolute()
        if module not in self._verdicts:
            request = RunRequest(module=module, options=options, samples=self.samples.samples)
            self._verdicts[module] = found.model_copy(
                update=self._compared(builds, recipe, schemes, request)
            )
        return self._verdicts[module]

    def _compared(
        self, builds: Builds, recipe: Recipe, schemes: Schemes, request: RunRequest
    ) -> dict[str, object]:
        try:
            findings = list(self._ask("outputs", request, Findings).findings)
        except _Died as cause:
            return {"status": "differs", "detail": f"by not running: {cause}"}
        differing = [i for i, x in enumerate(findings) if x.status == "differs"]
        differing.sort(key=lambda i: request.samples[i].arrays.stat().st_size)
        if differing and not any(x.status == "fault" for x in findings):
            again = request.model_copy(
                update={"samples": tuple(request.samples[i] for i in differing)}
            )
            for i, closer in zip(
                differing, self._by_layer(builds, recipe, schemes, again), strict=False
            ):
                whole = f"{findings[i].detail}; " if closer.status == "differs" else ""
                kept = {"difference": findings[i].difference, "detail": f"{whole}{closer.detail}"}
                findings[i] = closer.model_copy(update=kept)
        return _summary(self.samples, findings) | {"by_layer": bool(differing)}

    def _by_layer(
        self, builds: Builds, recipe: Recipe, schemes: Schemes, outputs: RunRequest
    ) -> tuple[Finding, ...]:
        exposing = ExposingBuilds.of(builds, recipe)
        try:
            request = LayerRequest(
                **dict(outputs),
                file=self._onnx_file,
                exposing_module=exposing.module(recipe, schemes).absolute(),
                exposed=exposing.exposed,
                rounds_inputs=exposing.rounds_inputs,
                same_code=builds.kernel_graph(recipe) is not None,
            )
            return self._ask("layers", request, Findings).findings
        except (_Died, CompileError) as cause:
            return (Finding(status="differs", detail=f"its layers could not be compared: {cause}"),)

    def _ask(self, module: str, request: Record, kind: type[Answer]) -> Answer:
        folder = self.builds.modules.folder
        weights = self.builds.modules.path(self.builds.model).stat().st_size
        limits = Limits(_SECONDS, 8 * GIB + 16 * weights if self.file.untrusted else float("inf"))
        with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".json", encoding="utf-8") as file:
            print(request.model_dump_json(), file=file, flush=True)
            command = [sys.executable, "-P", "-m", f"{__package__}.{module}", file.name]
            ending = run(command, limits, environment=NO_NUMPY_THREADS | LARGE_PAGES)
        if ending.status == "failed":
            raise_machine_fault("the check", ending.code, ending.output, [folder])
        answers = [line for line in ending.output.split("\n") if line.startswith("{")]
        if ending.status != "ok" or not answers:
            raise _Died(ending.cause)
        return kind.model_validate_json(answers[-1])


def _summary(samples: Samples, findings: list[Finding]) -> dict[str, object]:
    """The fields of a verdict."""
    pairs = list(zip(samples.samples, findings, strict=True))
    differences = (x.difference for x in findings if x.difference)
    largest = max(
        differences, key=lambda x: inf if x.relative is None else x.relative, default=None
    )
    for status in ("fault", "differs"):
        for sample, x in (pair for pair in pairs if pair[1].status == status):
            where = f"{sample.label}, first in layer {x.layer}" if x.layer else sample.label
            found = {"detail": f"{where}: {x.detail}", "layer": x.layer, "difference": largest}
            return {"status": "differs", **found}
    notes = [
        f"the module was not compared {sample.label}: {x.detail}"
        for sample, x in pairs
        if x.status == "undecided" or (x.status == "refused" and sample.answer != "error")
    ]
    if (samples.obstacle or "").startswith(REAL):
        notes.append(f"the reference gives no answer {samples.obstacle}")
    agreed = [sample for sample, x in pairs if x.status == "agrees"]
    if not any(sample.informative for sample in agreed):
        return {"detail": _why_unchecked(samples), "notes": tuple(notes)}
    calls = tuple(sample.label for sample in agreed)
    return {"status": "agrees", "calls": calls, "difference": largest, "notes": tuple(notes)}


def _why_unchecked(samples: Samples) -> str:
    if not onnx_runtime.is_installed():
        return "it is not installed; `pip install onnxruntime` adds it"
    why = samples.obstacle
    if any(x.informative for x in samples.samples):
        why = "no call could be compared"
    elif any(x.answer != "error" for x in samples.samples):
        why = "the outputs are constant or NaN on all inputs that were tried"
    return f"{why}; --input NAME=FILE.npy gives the check real inputs"
