"""Builds a whole model in several ways, and checks and times each against the untuned build."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ...models.errors import BadInput
from ...models.work import ModelWork, Outcome
from ..building.backend import Backend
from ..building.builds import Builds
from ..ir.compiler import CompileError
from ..ir.mlir import load
from ..reading.entry import read_entry
from ..system import host
from ..system.children import GIB, Limits
from ..system.module_cache import ModuleCache
from .contest import Contest, Tensor
from .inputs import model_input, model_tolerance
from .referee import hold

# What a size that stays dynamic is set to, where no real input tells.
_DYNAMIC_SIZE = 8
_RUN_SECONDS = 600
_MOST_COMPILES = 2


def measure_builds(backend: Backend, work: ModelWork, modules: ModuleCache) -> Iterator[Outcome]:
    builds = Builds(backend, modules, work.module, work.function)
    judge = backend.reference()
    untuned = Builds(judge, modules, work.module, work.function)
    # Much of a compile runs on one thread, so two at a time take little longer than one.
    with ThreadPoolExecutor(min(host.cores(), _MOST_COMPILES)) as pool:
        untuned_build = pool.submit(untuned.module, (), {})
        built = {b.trial: pool.submit(builds.module, b.recipe, b.schemes) for b in work.candidates}
    reference = untuned_build.result()
    baseline = builds.module((), {}) if work.rounds else reference
    entrants: dict[str, Path] = {}
    for build in work.candidates:
        try:
            entrants[build.trial] = built[build.trial].result()
        except (CompileError, BadInput) as error:
            yield Outcome(trial=build.trial, status="compile-error", detail=str(error))

    entry = read_entry(load(modules.path(work.module)), work.function)
    inputs = [
        _real_input(modules.path(work.inputs[position]), model_input(shape, element))
        if position in work.inputs
        else model_input(tuple(_DYNAMIC_SIZE if size < 0 else size for size in shape), element)
        for position, (shape, element) in enumerate(entry.inputs)
    ]
    signatures = [d.signature for d in untuned.dispatches(()) if d.signature]
    machine = backend.machine()
    contest = Contest(
        machine=machine,
        reference_machine=judge.machine(),
        reference=reference,
        baseline=baseline,
        entrants=tuple(entrants.values()),
        check_function=entry.name,
        time_function=entry.name,
        inputs=tuple(inputs),
        results=entry.results,
        tolerance=model_tolerance(signatures),
        seed=work.seed,
        stateful=entry.stateful,
        loads=work.loads,
        rounds=work.rounds,
        profile=work.profile and machine.tools is None,
    )
    limits = Limits(_RUN_SECONDS * work.loads, 4 * GIB + 16 * baseline.stat().st_size)
    for trial, lap in zip(entrants, hold(contest, limits), strict=True):
        yield Outcome(trial=trial, **lap.to_json())


def _real_input(file: Path, described: Tensor) -> Tensor:
    shape = np.load(file, mmap_mode="r").shape
    return described.model_copy(update={"file": file, "shape": shape})
