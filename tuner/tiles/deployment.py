"""What a compiled module says about the CPU that it needs and the options to run it with."""

import re
from dataclasses import replace
from math import inf, prod

from ...models.kernels.cycles import cycles
from ...models.kernels.families import run_time_sizes
from ...models.tiles import Tiles
from ...runtime.description import BUILD, Build
from ...runtime.device import Options
from ..building.backend import Backend
from ..ir.alignment import unaligned_inputs
from ..ir.mlir import SCRATCH_CONTEXT, Operation, ir, walk
from ..ir.program import Function, Program
from ..measuring.devices import options_of
from ..reading.interface import callable_functions, set_reflection

# Orders of magnitude for one core of today, and for IREE's task system. They are estimates.
_MULTIPLY_ADDS_PER_S = 30e9
_OTHER_ITERATIONS_PER_S = 2e9
_WAKING_WORKERS_S = 100e-6
_SHARING_A_DISPATCH_S = 10e-6
_MARGIN = 2
"""The work may be overestimated this much, and threads must not make a model slower."""


def build_for(program: Program, tiles: Tiles, backend: Backend) -> Build:
    """Read from the IR, so that the user's own flags count."""
    options = _options(program, tiles, backend)
    variant = next(walk(program.module, "hal.executable.variant"), None)
    if variant is None:
        return Build(options)
    # The target reads `#hal.executable.target<"backend", "format", {configuration}>`.
    target = str(variant.attributes["target"])
    if '<"llvm-cpu"' not in target:
        return Build(options if '<"vmvx' in target else None)
    settings = ir.Attribute.parse(target[target.index("{") : -1], SCRATCH_CONTEXT)
    features = settings["cpu_features"].value.split(",")
    architecture = settings["target_triple"].value.partition("-")[0]
    return Build(
        options,
        architecture="aarch64" if architecture == "arm64" else architecture,
        cpu=settings["cpu"].value or "generic",
        features=tuple(sorted(name[1:] for name in features if name.startswith("+"))),
        unaligned_inputs=unaligned_inputs(program),
    )


def write_build(model: Operation, build: Build) -> None:
    for function in callable_functions(model).values():
        set_reflection(function, BUILD, build.to_text())


def _options(program: Program, tiles: Tiles, backend: Backend) -> Options:
    platform = backend.platform
    if tiles.runtime:
        return options_of(tiles.runtime.on_at_most(platform.threads))
    tuned = any(entry.source == "measured" for entry in tiles.dispatches.values())
    return Options(platform.threads if tuned or _gains_from(program, backend) else 1)


def _gains_from(program: Program, backend: Backend) -> bool:
    """Whether the time that threads would save is surely more than the time that they cost."""
    threads = backend.platform.threads
    calls = sum(len(function.call_sites) for function in program.functions)
    alone = sum(
        _seconds(function, backend) * len(function.call_sites) for function in program.functions
    )
    cost = _WAKING_WORKERS_S + calls * _SHARING_A_DISPATCH_S
    return alone * (1 - 1 / threads) > _MARGIN * cost


def _seconds(function: Function, backend: Backend) -> float:
    """Without a signature it goes by the size of its buffers; a dynamic one may be any size."""
    if function.signature and (kernel := function.signature.kernel):
        assert backend.processor and function.kernel_scheme
        alone = function.kernel_scheme.model_copy(update={"workgroups": 1})
        predicted = sum(cycles(kernel, alone, replace(backend.processor, threads=1)).values())
        return inf if run_time_sizes(kernel) else predicted / backend.space.cycles_a_second
    if function.signature:
        return sum(
            op.iterations / (_MULTIPLY_ADDS_PER_S if op.is_contraction else _OTHER_ITERATIONS_PER_S)
            for op in function.signature.ops
        )
    buffers = (str(op.result.type) for op in walk(function.op, "hal.interface.binding.subspan"))
    shapes = (re.findall(r"(\d+|\?)x", buffer) for buffer in buffers)
    elements = sum(inf if "?" in shape else prod(map(int, shape)) for shape in shapes)
    return elements / _OTHER_ITERATIONS_PER_S
