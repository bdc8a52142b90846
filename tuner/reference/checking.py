"""Holds the builds of an ONNX model against ONNX Runtime.

1. `sampling.py` makes valid calls at several sizes, and has the reference answer them.
2. `outputs.py` runs the module on those. If its outputs are close, it has passed.
3. Otherwise `layers.py` tells a fault from rounding, on a build that gives out every stored tensor.

Each is a child process, so that a crash has one culprit and only one side's weights are in memory.
"""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ...compiler.backend import flags_for
from ...compiler.builds import Builds, Schemes
from ...compiler.exposing import ExposingBuilds
from ...compiler.iree.code_target import code_target
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...compiler.model_file import ModelFile
from ...models.errors import TiletuneError
from ...models.job import Verdict
from ...models.platform import PartialPlatform
from ...models.typical import Case
from ...models.values import Value, digest
from ...runtime import Options, processor
from ...runtime.description import Build
from ...system import host
from ...system.children import GIB, Limits, run
from ...system.faults import raise_machine_fault
from ..measuring import onnx_runtime
from ..measuring.comparing import NO_NUMPY_THREADS
from ..targets.registry import resolve, target_for
from .messages import (
    Finding,
    Findings,
    LayerRequest,
    OnnxFile,
    RunRequest,
    Sample,
    SampleRequest,
    Samples,
)

Answer = TypeVar("Answer", bound=Value)

_SECONDS = 600
_ASK_FOR_INPUTS = "--input NAME=FILE.npy gives it real inputs"


class Disagreement(TiletuneError):
    """A build gives other results than its reference."""

    def __init__(self, verdict: Verdict, consequence: str) -> None:
        super().__init__(f"{verdict}; {consequence}")
        self.verdict = verdict


class _Died(Exception):
    """A child process gave no answer."""


@dataclass
class Reference:
    """That of one model. It answers its calls once, for all builds."""

    builds: Builds
    file: ModelFile
    real: Mapping[int, str]
    """The user's inputs among the modules, by position."""
    seed: int = 0
    for_timing: bool = False
    """Whether `valid_inputs` will be asked."""
    _verdicts: dict[str, Verdict] = field(default_factory=dict[str, Verdict])

    @cached_property
    def samples(self) -> Samples:
        if not onnx_runtime.is_installed():
            return Samples(obstacle="it is not installed; `pip install onnxruntime` adds it")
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

    def valid_inputs(self) -> dict[str, dict[int, str]]:
        """Among the modules, by each case's text and by position. The tuned case has the user's."""
        modules, folder = self.builds.modules, self.builds.modules.folder.resolve()
        return {
            str(self._cases[number]): {i: modules.copy(path) for i, path in enumerate(paths)}
            for number, paths in self.samples.inputs.items()
            if all(path.resolve().is_relative_to(folder) for path in paths)
        }

    def verdict(self, recipe: Recipe, schemes: Schemes, build: Build | None = None) -> Verdict:
        """On the module that `Builds.module` gives for the same arguments."""
        if (key := digest(recipe, dict(schemes), build and build.to_text())) not in self._verdicts:
            self._verdicts[key] = self._verdict(recipe, schemes, build)
        return self._verdicts[key]

    def __post_init__(self) -> None:
        """Reads the graph here, so that `samples` may be asked in another thread."""
        self._sizes = sizes = self.builds.dynamic_sizes()
        self._specs = self.builds.source.interface(None).inputs
        self._onnx_file = OnnxFile(path=self.file.path.absolute(), untrusted=self.file.untrusted)
        typical = sorted((x for x in sizes.cases if x != sizes.tuned), key=lambda x: x.scale)
        self._cases: tuple[Case, ...] = (sizes.tuned, *typical, *sizes.other_cases)

    def _verdict(self, recipe: Recipe, schemes: Schemes, build: Build | None) -> Verdict:
        builds, samples = self.builds, self.samples.samples
        verdict = Verdict(status="unchecked", reference=self.samples.reference)
        if not samples:
            return verdict.model_copy(update={"detail": self._why_unchecked()})
        options = (build and build.options) or Options(builds.backend.platform.threads)
        options = replace(options, threads=min(options.threads, host.cores()))
        if not runs_here(builds):
            builds, recipe, schemes = _on_the_host(builds, recipe, schemes)
            verdict = verdict.model_copy(update={"through": builds.backend.platform.device})
            build = None
        module = builds.module(recipe, schemes, build).absolute()
        request = RunRequest(module=module, options=options, samples=samples)
        try:
            findings = list(self._ask("outputs", request, Findings).findings)
        except _Died as cause:
            return verdict.model_copy(
                update={"status": "differs", "detail": f"by not running: {cause}"}
            )
        differing = [i for i, x in enumerate(findings) if x.status == "differs"]
        if differing and not any(x.status == "fault" for x in findings):
            request = request.model_copy(update={"samples": tuple(samples[i] for i in differing)})
            for i, found in zip(
                differing, self._by_layer(builds, recipe, schemes, request), strict=False
            ):
                detail = (
                    found.detail
                    if found.status != "differs"
                    else f"{findings[i].detail}; {found.detail}"
                )
                findings[i] = found.model_copy(
                    update={"difference": findings[i].difference, "detail": detail}
                )
        summary = self._summary(list(zip(samples, findings, strict=True)))
        return verdict.model_copy(update=summary | {"by_layer": bool(differing)})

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

    def _summary(self, pairs: list[tuple[Sample, Finding]]) -> dict[str, object]:
        differences = [x.difference for _, x in pairs if x.difference]
        largest = max(
            differences, key=lambda x: 1e9 if x.relative is None else x.relative, default=None
        )
        for status in ("fault", "differs"):
            for sample, x in (pair for pair in pairs if pair[1].status == status):
                where = f"{sample.label}, first in layer {x.layer}" if x.layer else sample.label
                found = {"detail": f"{where}: {x.detail}", "layer": x.layer, "difference": largest}
                return {"status": "differs", **found}
        agreed = [sample for sample, x in pairs if x.status == "agrees"]
        notes = tuple(
            f"the module was not compared {sample.label}: {x.detail}"
            for sample, x in pairs
            if x.status == "undecided" or (x.status == "refused" and sample.answer != "error")
        )
        notes += tuple(
            f"the model refuses your inputs: {x.refusal}"
            for x, _ in pairs[:1]
            if self.real and x.refusal
        )
        if not any(sample.informative for sample in agreed):
            return {"detail": self._why_unchecked(), "notes": notes}
        calls = tuple(sample.label for sample in agreed)
        return {"status": "agrees", "calls": calls, "difference": largest, "notes": notes}

    def _why_unchecked(self) -> str:
        samples = self.samples
        if not onnx_runtime.is_installed():
            return samples.obstacle or ""
        if any(x.informative for x in samples.samples):
            return f"no call could be compared; {_ASK_FOR_INPUTS}"
        answered = any(x.answer != "error" for x in samples.samples)
        why = (
            "its outputs are constant or NaN on all inputs tried" if answered else samples.obstacle
        )
        return f"{why}; {_ASK_FOR_INPUTS}"

    def _ask(self, module: str, request: Value, kind: type[Answer]) -> Answer:
        folder = self.builds.modules.folder
        weights = self.builds.modules.path(self.builds.model).stat().st_size
        limits = Limits(_SECONDS, 8 * GIB + 16 * weights if self.file.untrusted else float("inf"))
        with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".json", encoding="utf-8") as file:
            print(request.model_dump_json(), file=file, flush=True)
            command = [sys.executable, "-P", "-m", f"{__package__}.{module}", file.name]
            ending = run(command, limits, environment=NO_NUMPY_THREADS)
        if ending.status == "failed":
            raise_machine_fault("the check", ending.code, ending.output, [folder])
        answers = [line for line in ending.output.split("\n") if line.startswith("{")]
        if ending.status != "ok" or not answers:
            raise _Died(ending.cause)
        return kind.model_validate_json(answers[-1])


def runs_here(builds: Builds) -> bool:
    needs = code_target(tuple(flags_for(builds.backend)))
    return needs is not None and processor.obstacle(needs) is None


def _on_the_host(
    builds: Builds, recipe: Recipe, schemes: Schemes
) -> tuple[Builds, Recipe, Schemes]:
    """This machine's build of the same model, with those of the schemes that are legal here."""
    threads = builds.backend.platform.threads if builds.backend.processor else None
    backend = target_for(resolve(PartialPlatform(threads=threads))).backend
    here = replace(builds, backend=backend)
    if KERNELS not in recipe:
        return here, (), {}
    legal = {
        x.signature.key: scheme
        for x in here.dispatches((KERNELS,))
        if x.signature and x.signature.kernel and (scheme := schemes.get(x.signature.key))
        if not backend.space.violation(x.signature, backend.space.parse(scheme))
    }
    return here, (KERNELS,), legal
