"""Finds the few elements of a list that pass a test, a vector at a time.

It also has the schemes of all kernels whose only choice is the length of such a vector.
"""

from collections.abc import Callable, Iterator

from ...models.elements import ElementType
from ...models.kernels.description import KernelDescription
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, Variant
from .code import Code
from .registers import Index, Register, Variable
from .tiling import TileShape

MISPREDICTION = 15
"""The cycles that a branch on data costs when it goes the other way."""
_MASKS: dict[int, ElementType] = {32: "i32", 16: "i16", 64: "i64"}


def matches(
    code: Code, start: Index, stop: Index, lanes: int, test: Callable[[Index, int], Register]
) -> Iterator[Register]:
    """A loop over the positions that pass. `test` gets one and the lanes, or 0 for a scalar.

    A vector is tested before the body runs for any of its lanes.
    """
    for first in code.range(code.index(start), stop, lanes):
        left, mask = code.index(stop) - first, code.variable(code.index(0))
        for is_whole in code.either(left.compare(">=", lanes)):
            if is_whole:
                mask.set(as_bits(test(first, lanes)))
                continue
            for lane in code.range(0, left):
                passes = test(first + lane, 0).apply("arith.extui", to="i64")
                mask.set(mask.get() + passes.apply("arith.shli", lane))
        yield from (lane + first for lane in set_bits(code, mask))


def as_bits(flags: Register) -> Register:
    """A vector of 16, 32 or 64 booleans as an i64."""
    bits = flags.code.op("llvm.bitcast", [flags], _MASKS[flags.lanes], 0)
    return bits if bits.element == "i64" else bits.apply("arith.extui", to="i64")


def set_bits(code: Code, mask: Variable) -> Iterator[Register]:
    """A loop that clears a mask's lowest bit and gives its number. The body may clear others."""
    for _ in as_long_as(code, lambda: mask.get().compare("!=", 0)):
        bits = mask.get()
        mask.set(bits & (bits - 1))
        yield code.op("llvm.intr.cttz", [bits], "i64", 0, "is_zero_poison = true")


def as_long_as(code: Code, condition: Callable[[], Register]) -> Iterator[None]:
    """A loop that tests its condition before each run."""
    with code.repeated() as again:
        again.set(condition())
        with code.when(again.get()):
            yield


def tiles(kernel: KernelDescription, variant: Variant, processor: Processor) -> list[TileShape]:
    return [(1, lanes, 1) for lanes in _MASKS]


def violation(kernel: KernelDescription, scheme: KernelScheme, processor: Processor) -> str | None:
    rows, lanes, unrolled = scheme.tile_sizes.vector
    if any(scheme.tile_sizes.cache) or rows != 1 or unrolled != 1 or lanes not in _MASKS:
        return f"a {kernel.name} takes no blocks, and a vector tile of one row of 16, 32 or 64"
    return None
