"""Modules that run one kernel alone, made from its signature with seeded weights."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from ...models.elements import ElementType, is_float
from ...models.kernels.description import RESULT_PROGRAM, Tensors
from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from ...models.values import digest
from ..kernels.families import family_of
from ..kernels.family import Arrays
from ..kernels.ranking import least_cycles
from .builder import MlirBuilder, MlirValue
from .counters import Counters
from .dtypes import DTYPES
from .executables import Executable, dispatch, executable, packed
from .mlir import Operation, quoted
from .probe import TIME_FUNCTION

# A call's own cost must not hide a short kernel, so a call runs it for about this many cycles.
_CYCLES_A_CALL = 6_000_000
_MOST_REPEATS = 24
# Each repeat has weights of its own, since in a model a layer finds none in the near caches.
_MOST_WEIGHT_BYTES = 16 * 2**20
_SHIFTS = (34, 40)


def arguments(kernel: Kernel) -> Tensors:
    """What a probe's functions take, each as a flat tensor."""
    return {name: x for name, x in kernel.inputs.items() if not x.constant}


def repeats(kernel: Kernel, processor: Processor) -> int:
    weights = sum(4 * x.count for x in kernel.inputs.values() if x.constant)
    wanted = _CYCLES_A_CALL // sum(least_cycles(kernel, processor).values())
    return int(max(1, min(_MOST_REPEATS, wanted, _MOST_WEIGHT_BYTES // (weights + 1))))


def code_key(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> str:
    """Equal for schemes that give the same code. The names of a probe's functions end in it."""
    text = executable(kernel, scheme, processor).text
    return digest(text.replace(quoted(scheme.model_dump_json()), ""))


def probe(kernel: Kernel, schemes: Sequence[KernelScheme], processor: Processor) -> Operation:
    """Several schemes share a module, since a compile takes half its time to start.

    Each has one function, which is checked and timed, as every function costs the compiler time.
    """
    build, constants, texts = MlirBuilder(), seeded_constants(kernel), list[str]()
    for key, scheme in {code_key(kernel, x, processor): x for x in schemes}.items():
        built = executable(kernel, scheme, processor)
        name = f"{built.name}_{key}"
        built = replace(built, name=name, text=built.text.replace(built.name, name))
        arrays = packed(constants, kernel, scheme, processor)
        texts.append(built.text)
        times = repeats(kernel, processor)
        texts.append(_function(build, TIME_FUNCTION + key, kernel, built, arrays, times))
    return build.parse("".join(texts))


def _function(
    build: MlirBuilder, name: str, kernel: Kernel, built: Executable, arrays: Arrays, times: int
) -> str:
    taken = {x: MlirValue(f"%{x}", (y.count,), y.element) for x, y in arguments(kernel).items()}
    sizes = {x.argument: x.typical for x in kernel.run_time_sizes}
    numbers = [build.index(f"arith.constant {sizes[x]} : index") for x in built.sizes]
    results, counters = [MlirValue("", (x.count,), x.element) for x in kernel.results], Counters()
    program = kernel.programs.get(RESULT_PROGRAM)
    if is_part := bool(program and program.part):  # It leaves the other parts as they are.
        results = [build.splat_zeros(x.shape, x.element) for x in results]
    for repeat in range(times):
        inputs = [taken.get(x) or build.blob(arrays[x], repeat) for x in built.inputs]
        # Writing over the last result makes each call wait for the one before it.
        results = dispatch(build, built, inputs, numbers, results, is_part or repeat > 0, counters)
    return build.function(name, list(taken.values()), results, public=True)


def seeded_constants(kernel: Kernel) -> Arrays:
    """Values with which the results neither vanish nor saturate."""
    random, arrays = np.random.default_rng(0), Arrays()
    for name, x in kernel.inputs.items():
        if not x.constant:
            continue
        are_weights = name in kernel.tensors
        if is_float(x.element):
            spread = 1 / sqrt(kernel.sizes[2]) if are_weights else 1
            values = (random.random(x.count, np.float32) - are_weights / 2) * spread
        else:
            bounds = (-127, 128) if are_weights else _integer_range(kernel, x.element)
            values = random.integers(*bounds, x.count)
        arrays[name] = values.astype(DTYPES[x.element])
    for prefix, program in kernel.programs.items():
        arrays[f"{prefix}_scalars"] = (random.random(program.scalars) + 0.5).astype(np.float32)
    return arrays | family_of(kernel).seeded_constants(kernel, random)


def _integer_range(kernel: Kernel, element: ElementType) -> tuple[int, int]:
    """A fixed-point rescale has a multiplier and a shift for each channel."""
    if any(step.op == "arith.shrsi" for step in kernel.fused_steps):
        return _SHIFTS if element == "i8" else (2**18, 2**19)
    return 0, 2 if element == "i1" else 100
