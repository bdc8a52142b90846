"""Builds a whole model in several ways, checks each against the untuned build, and times it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...models.errors import BadInput
from ...models.values import digest
from ...models.work import Build, ModelWork, Outcome
from ..building.backend import Backend
from ..building.builds import Builds
from ..ir.compiler import CompileError
from ..ir.mlir import load
from ..reading.entry import read_entry
from ..system import host
from ..system.children import GIB, Limits
from ..system.module_cache import ModuleCache
from ..system.stopping import thread_pool
from .comparing import hold
from .comparison import Comparison, Runnable, Tensor
from .devices import runnable
from .inputs import model_input, model_tolerance

# What a size that stays dynamic is set to, where no real input tells.
_DYNAMIC_SIZE = 8
_RUN_SECONDS = 600
_MOST_COMPILES = 2


def measure_builds(backend: Backend, work: ModelWork, modules: ModuleCache) -> Iterator[Outcome]:
    builds = Builds(backend, modules, work.module, work.function)
    reference_backend = backend.reference()
    untuned = Builds(reference_backend, modules, work.module, work.function)
    machine = backend.machine()

    def compile_build(build: Build) -> Runnable:
        module = builds.module(build.recipe, build.schemes)
        return runnable(work.platform, machine, module, build.runtime)

    # Builds that differ in their runtime options alone share one module.
    distinct = {digest(b.recipe, b.schemes): b for b in work.candidates}
    # Much of a compile runs on one thread, so two at a time take little longer than one.
    with thread_pool(min(host.cores(), _MOST_COMPILES)) as pool:
        untuned_build = pool.submit(untuned.module, (), {})
        built = {
            key: pool.submit(builds.module, b.recipe, b.schemes) for key, b in distinct.items()
        }
    reference = untuned_build.result()
    if work.baseline:
        baseline = compile_build(work.baseline)
    else:
        baseline = runnable(
            work.platform, machine, builds.module((), {}) if work.rounds else reference
        )
    compiled: dict[str, Runnable] = {}
    for build in work.candidates:
        try:
            built[digest(build.recipe, build.schemes)].result()
            compiled[build.trial] = compile_build(build)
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
    comparison = Comparison(
        machine=machine,
        reference_machine=reference_backend.machine(),
        reference=runnable(reference_backend.platform, reference_backend.machine(), reference),
        baseline=baseline,
        candidates=tuple(compiled.values()),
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
    limits = Limits(_RUN_SECONDS * work.loads, 4 * GIB + 16 * baseline.module.stat().st_size)
    for trial, result in zip(compiled, hold(comparison, limits, modules.folder), strict=True):
        yield Outcome(trial=trial, **result.to_json())


def assumed_sizes(work: ModelWork, modules: ModuleCache) -> list[str]:
    """Returns a note for the report if `measure_builds` has to make up any input's size."""
    entry = read_entry(load(modules.path(work.module)), work.function)
    dynamic = [
        f"dimension {axis} of input {position}"
        for position, (shape, _) in enumerate(entry.inputs)
        for axis, size in enumerate(shape)
        if size < 0 and position not in work.inputs
    ]
    note = (
        f"the model was checked and timed at size {_DYNAMIC_SIZE} for what stays dynamic "
        f"({', '.join(dynamic)}); --dim or --input sets another"
    )
    return [note] if dynamic else []


def _real_input(file: Path, described: Tensor) -> Tensor:
    shape = np.load(file, mmap_mode="r").shape
    return described.model_copy(update={"file": file, "shape": shape})
