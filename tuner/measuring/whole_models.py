"""Builds a whole model in several ways, checks each against the untuned build, and times it."""

from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np

from ...compiler.backend import Backend
from ...compiler.builds import Builds, Schemes
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...compiler.mlir.entry import EntryPoint
from ...compiler.sources import source_at
from ...models.errors import BadInput
from ...models.runtime_options import RuntimeOptions
from ...models.typical import Case, DynamicSizes
from ...models.values import digest
from ...models.work import Build, ModelWork, Outcome, Timing
from ...system import host
from ...system.children import GIB, Limits
from ...system.machine import Machine
from ...system.module_cache import ModuleCache
from ...system.stopping import thread_pool
from .comparing import compare
from .comparison import Comparison, InputTensor, Result, Runnable
from .devices import runnable, runtime_for_call
from .inputs import model_input, model_tolerance, with_quantization_noise

_RUN_SECONDS = 600
_THREADED_CALLS = 20
_MOST_COMPILES = 2
# A compile takes four times its model in memory, so larger models are compiled one at a time.
_LARGE_MODEL_BYTES = 2**28


def measure_builds(backend: Backend, work: ModelWork, modules: ModuleCache) -> Iterator[Outcome]:
    builds = Builds(backend, modules, work.module, work.function)
    reference_backend = backend.reference()
    untuned = Builds(reference_backend, modules, work.module, work.function)
    machine = backend.machine()
    plain: tuple[Recipe, Schemes] = (
        (work.untuned.recipe, work.untuned.schemes) if work.untuned else ((), {})
    )

    # Builds that differ in their runtime options alone share one module.
    distinct = {digest(b.recipe, b.schemes): b for b in work.candidates}
    # Much of a compile runs on one thread, so two at a time take little longer than one.
    with thread_pool(1 if is_large(builds) else min(host.cores(), _MOST_COMPILES)) as pool:
        untuned_build = pool.submit(untuned.module, *plain)
        built = {
            key: pool.submit(builds.module, b.recipe, b.schemes) for key, b in distinct.items()
        }
    reference = untuned_build.result()
    source = builds.source
    entry, tolerance = source.entry(work.function), model_tolerance(source.traits)
    noisy = with_quantization_noise(source.traits) if work.vouched is None else None
    inputs = _inputs(work, entry, source.sizes, modules)

    def compile_build(build: Build) -> Runnable:
        module = builds.module(build.recipe, build.schemes)
        runtime = build.runtime and runtime_for_call(build.runtime, (prod(x.shape) for x in inputs))
        return runnable(work.platform, machine, module, runtime)

    if work.baseline:
        baseline = compile_build(work.baseline)
    else:
        baseline = runnable(
            work.platform, machine, builds.module(*plain) if work.rounds else reference
        )
    compiled: dict[str, Runnable] = {}
    for build in work.candidates:
        try:
            built[digest(build.recipe, build.schemes)].result()
            compiled[build.trial] = compile_build(build)
        except (CompileError, BadInput) as error:
            yield Outcome(trial=build.trial, status="compile-error", detail=str(error))

    for build in (x for x in work.candidates if KERNELS in x.recipe and x.trial in compiled):
        leeway = {"tolerance": noisy, "vouched": build.recipe in (work.vouched or ())}
        compiled[build.trial] = compiled[build.trial].model_copy(update=leeway)
    # A build that is its baseline is timed only for its own time.
    is_baseline = work.rounds > 0 and all(
        (x.module, x.runtime) == (baseline.module, baseline.runtime) for x in compiled.values()
    )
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
        tolerance=tolerance,
        seed=work.seed,
        stateful=entry.stateful,
        threaded_calls=_THREADED_CALLS,
        loads=1 if is_baseline else work.loads,
        rounds=work.rounds,
        profile=work.profile and machine.tools is None,
    )
    limits = _limits((work.most_seconds or _RUN_SECONDS) * work.loads, baseline.module)
    for trial, result in zip(compiled, compare(comparison, limits, modules.folder), strict=True):
        outcome = Outcome(trial=trial, **result.to_json())
        if is_baseline and outcome.timing:
            seconds = outcome.timing.seconds
            same = Timing(seconds=seconds, baseline_seconds=seconds, speedup=1, low=1, high=1)
            outcome = outcome.model_copy(update={"timing": same})
        yield outcome


def check_module(
    builds: Builds,
    function: str | None,
    module: Path,
    recipe: Recipe,
    real: Mapping[int, str],
    seconds: float,
) -> Result:
    """Compares a module that this CPU can run with the untuned build, and times nothing."""
    source, platform = builds.source, builds.backend.platform
    work = ModelWork(platform=platform, module=builds.model, inputs=dict(real), candidates=())
    entry, runtime = (
        source.entry(function),
        RuntimeOptions(threads=min(platform.threads, host.cores())),
    )
    machine = Machine(driver="local-sync" if runtime.threads == 1 else "local-task")
    untuned = Runnable(module=builds.module((), {}), runtime=runtime)
    comparison = Comparison(
        machine=machine,
        reference_machine=machine,
        reference=untuned,
        baseline=untuned,
        candidates=(Runnable(module=module, runtime=runtime),),
        check_function=entry.name,
        time_function=entry.name,
        inputs=tuple(_inputs(work, entry, source.sizes, builds.modules)),
        results=entry.results,
        tolerance=(with_quantization_noise if KERNELS in recipe else model_tolerance)(
            source.traits
        ),
        seed=work.seed,
        stateful=entry.stateful,
        rounds=0,
    )
    return next(compare(comparison, _limits(seconds, module), builds.modules.folder))


def is_large(builds: Builds) -> bool:
    return builds.modules.path(builds.model).stat().st_size > _LARGE_MODEL_BYTES


def _limits(seconds: float, module: Path) -> Limits:
    return Limits(seconds, 4 * GIB + 16 * module.stat().st_size)


def timed_case(work: ModelWork, modules: ModuleCache) -> Case:
    """The sizes at which the work runs its model. Real inputs have their own."""
    source = source_at(modules.path(work.module))
    dynamic = source.sizes
    shapes = [x.shape for x in _inputs(work, source.entry(work.function), dynamic, modules)]
    by_place = {
        place: size
        for position, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if (place := f"arg{position}.{axis}") in dynamic.names
    }
    named = {dynamic.names[place]: size for place, size in by_place.items()}
    by_name = {name: named.get(name, size) for name, size in dynamic.tuned.by_name.items()}
    return Case(by_name=by_name, by_place=by_place, elements=tuple(map(prod, shapes)))


def _inputs(
    work: ModelWork, entry: EntryPoint, dynamic: DynamicSizes, modules: ModuleCache
) -> list[InputTensor]:
    """Returns the inputs that the work gives, and seeded ones for the rest."""
    real = {
        position: _real_input(modules.path(name), model_input(*entry.inputs[position]))
        for position, name in work.inputs.items()
    }
    of_real = {
        dynamic.names[place]: size
        for position, tensor in real.items()
        for axis, size in enumerate(tensor.shape)
        if (place := f"arg{position}.{axis}") in dynamic.names
    }
    given = (work.sizes or dynamic.tuned).by_place
    sizes = {place: of_real.get(dynamic.names[place], size) for place, size in given.items()}
    return [
        real.get(i)
        or model_input(tuple(sizes.get(f"arg{i}.{x}", n) for x, n in enumerate(shape)), element)
        for i, (shape, element) in enumerate(entry.inputs)
    ]


def _real_input(file: Path, described: InputTensor) -> InputTensor:
    shape = np.load(file, mmap_mode="r").shape
    return described.model_copy(update={"file": file, "shape": shape})
