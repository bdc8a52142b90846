"""Modules that run one kernel alone, made from its signature with seeded weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod, sqrt

import numpy as np

from ...models.elements import ElementType, is_float
from ...models.kernels.cycles import least_cycles
from ...models.kernels.families import (
    LARGEST_SMALL_WEIGHT,
    Channelwise,
    Kernel,
    Matmul,
    programs_of,
    run_time_sizes,
)
from ...models.kernels.processor import Processor
from ...models.kernels.program import Extent, typical
from ...models.kernels.scheme import KernelScheme
from ..kernels.panels import Arrays
from .builder import Builder, Tensor
from .dtypes import DTYPES
from .executables import dispatch, executable, packed
from .mlir import Operation
from .probe import CHECK_FUNCTION, TIME_FUNCTION

# A call's own cost must not hide a short kernel, so a call runs it for about this many cycles.
_CYCLES_A_CALL = 6_000_000
_MOST_REPEATS = 24
# Each repeat has weights of its own, since in a model a layer finds none in the near caches.
_MOST_WEIGHT_BYTES = 16 * 2**20
_SHIFTS = (34, 40)


@dataclass(frozen=True)
class Operand:
    name: str
    extents: tuple[Extent, ...]
    element: ElementType
    constant: bool

    @property
    def count(self) -> int:
        return typical(*self.extents)


def operands(kernel: Kernel) -> Iterator[Operand]:
    fixed = isinstance(kernel, Channelwise) or (
        isinstance(kernel, Matmul) and kernel.constant_weights
    )
    for name, (extents, element) in kernel.tensors.items():
        yield Operand(name, extents, element, fixed and name == "weights")
    for prefix, program in programs_of(kernel).items():
        for number, x in enumerate(program.operands):
            yield Operand(f"{prefix}{number}", program.operand_extents(x), x.type, x.constant)


def arguments(kernel: Kernel) -> list[Operand]:
    """What both functions of a probe take, each as a flat tensor."""
    return [operand for operand in operands(kernel) if not operand.constant]


def repeats(kernel: Kernel, processor: Processor) -> int:
    weights = sum(4 * operand.count for operand in operands(kernel) if operand.constant)
    wanted = _CYCLES_A_CALL // sum(least_cycles(kernel, processor).values())
    return int(max(1, min(_MOST_REPEATS, wanted, _MOST_WEIGHT_BYTES // (weights + 1))))


def probe(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> Operation:
    built, build, program = executable(kernel, scheme, processor), Builder(), kernel.program
    arrays = packed(seeded_constants(kernel), kernel, scheme, processor)
    taken = {x.name: Tensor(f"%{x.name}", (x.count,), x.element) for x in arguments(kernel)}
    sizes = {x.argument: x.typical for x in run_time_sizes(kernel)}
    text = built.text
    for name, times in ((CHECK_FUNCTION, 1), (TIME_FUNCTION, repeats(kernel, processor))):
        numbers = [build.index(f"arith.constant {sizes[x]} : index") for x in built.sizes]
        results = [
            Tensor("", (typical(*program.result_extents(x)),), program.steps[x].type)
            for x in program.results
        ]
        for repeat in range(times):
            inputs = [taken.get(x) or build.blob(arrays[x], repeat) for x in built.inputs]
            # Writing over the last result makes each call wait for the one before it.
            results = dispatch(build, built, inputs, numbers, results, in_place=repeat > 0)
        text += build.function(name, list(taken.values()), results, public=True)
    return build.parse(text)


def seeded_constants(kernel: Kernel) -> Arrays:
    """Values with which the results neither vanish nor saturate."""
    random, arrays = np.random.default_rng(0), Arrays()
    for x in (operand for operand in operands(kernel) if operand.constant):
        if is_float(x.element):
            spread = 1 / sqrt(kernel.sizes[2]) if x.name == "weights" else 1
            values = (random.random(x.count, np.float32) - (x.name == "weights") / 2) * spread
        elif x.name == "weights":
            values = random.integers(*_weight_range(kernel), x.count)
        else:
            values = random.integers(*_integer_range(kernel, x.element), x.count)
        arrays[x.name] = values.astype(DTYPES[x.element])
    for prefix, program in programs_of(kernel).items():
        arrays[f"{prefix}_scalars"] = (random.random(program.scalars) + 0.5).astype(np.float32)
    if isinstance(kernel, Matmul) and kernel.weights == "u4":
        shape = (kernel.depth // kernel.weight_block, kernel.columns)
        arrays["weight_scales"] = random.random(prod(shape), np.float32).reshape(shape) / 64
        arrays["weight_zero_points"] = np.full(shape, 8, np.float32)
    return arrays


def _weight_range(kernel: Kernel) -> tuple[int, int]:
    if isinstance(kernel, Matmul) and kernel.weights == "u4":
        return 0, 16
    largest = LARGEST_SMALL_WEIGHT if isinstance(kernel, Matmul) and kernel.small_weights else 127
    return -largest, largest + 1


def _integer_range(kernel: Kernel, element: ElementType) -> tuple[int, int]:
    """A fixed-point rescale has a multiplier and a shift for each channel."""
    if kernel.program.has("arith.shrsi"):
        return _SHIFTS if element == "i8" else (2**18, 2**19)
    return 0, 2 if element == "i1" else 100
