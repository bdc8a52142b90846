"""What a compiled module says about the CPU that it needs and the options to run it with."""

from dataclasses import replace

from ...compiler.backend import Backend
from ...compiler.iree.alignment import unaligned_inputs
from ...compiler.iree.dynamic_sizes import read_dynamic_sizes
from ...compiler.iree.mlir import SCRATCH_CONTEXT, Operation, ir, walk
from ...compiler.iree.program import Program
from ...compiler.mlir.interface import callable_functions, set_reflection
from ...models.runtime_options import RuntimeOptions
from ...models.tiles import Tiles
from ...runtime.description import BUILD, Build
from ...runtime.processor import enabled
from ..measuring.devices import options_of
from .thread_estimate import estimated_runtime


def build_for(program: Program, tiles: Tiles, backend: Backend) -> Build:
    """Read from the IR, so that the user's own flags count."""
    options = options_of(_runtime(program, tiles, backend))
    variant = next(walk(program.module, "hal.executable.variant"), None)
    if variant is None:
        return Build(options)
    # The target reads `#hal.executable.target<"backend", "format", {configuration}>`.
    target = str(variant.attributes["target"])
    if '<"llvm-cpu"' not in target:
        return Build(options if '<"vmvx' in target else None)
    settings = ir.Attribute.parse(target[target.index("{") : -1], SCRATCH_CONTEXT)
    architecture = settings["target_triple"].value.partition("-")[0]
    return Build(
        options,
        architecture="aarch64" if architecture == "arm64" else architecture,
        cpu=settings["cpu"].value or "generic",
        features=tuple(sorted(enabled(settings["cpu_features"].value))),
        unaligned_inputs=unaligned_inputs(program),
    )


def write_build(model: Operation, build: Build) -> None:
    """A limit on one thread's calls holds only for the function that it was found for."""
    entry = read_dynamic_sizes(model).function
    unlimited = build.options and replace(build.options, one_thread_elements=())
    for name, function in callable_functions(model).items():
        own = build if name == entry else replace(build, options=unlimited)
        set_reflection(function, BUILD, own.to_text())


def _runtime(program: Program, tiles: Tiles, backend: Backend) -> RuntimeOptions:
    threads = backend.platform.threads
    if tiles.runtime:
        runtime = tiles.runtime.on_at_most(threads)
        fits = read_dynamic_sizes(program.module).takes(runtime.one_thread_elements)
        return runtime if fits else runtime.model_copy(update={"one_thread_elements": ()})
    estimated = estimated_runtime(program, backend)
    tuned = any(entry.source == "measured" for entry in tiles.dispatches.values())
    return estimated.model_copy(update={"threads": threads}) if tuned else estimated
