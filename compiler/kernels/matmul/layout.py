"""How a product is cut and stored. Its generators, rules and cost model all go by this."""

from math import prod

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import BYTES_A_STEP, InstructionSetName, Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ..instructions.__init__ import INSTRUCTION_SETS
from ..multipliers import ByteMultiplier, FloatMultiplier, Multiplier, WordMultiplier

MOST_UNSTAGED_ROWS = 3
"""Up to so many rows each read 4-bit weights as they are stored."""
LEAST_PAIRED_ROWS = 32
"""Fewer rows wait for their weights to be read, and gain nothing from fewer multiplications."""


def instructions_for(kernel: Matmul, processor: Processor) -> InstructionSetName:
    """A plain 3x3 convolution keeps to words, with which Winograd's variant saves more."""
    small = kernel.small_weights and processor.instructions == "pmadd" and not kernel.is_plain_3x3
    return "pmaddubs" if small else processor.instructions


def step_depth(kernel: Matmul, processor: Processor) -> int:
    """How much of a product's depth one step of a register tile takes."""
    return 1 if kernel.input == "f32" else BYTES_A_STEP[instructions_for(kernel, processor)]


def widens_bytes(kernel: Matmul, processor: Processor) -> bool:
    """Whether constant bytes that are multiplied as 16-bit words are still stored as bytes.

    That halves what few rows wait for. Many rows would rather not widen them.
    """
    few = not isinstance(kernel.rows, int) or kernel.rows < LEAST_PAIRED_ROWS
    as_words = kernel.weights == "i8" and step_depth(kernel, processor) == 2
    return as_words and kernel.constant_weights and few and not kernel.windows


def block_depth(kernel: Matmul, scheme: KernelScheme) -> int:
    return scheme.block_depth or typical(kernel.depth)


def product_rows(kernel: Matmul, variant: Variant) -> int:
    """What the register tiles cover: rows or pixels, Strassen's pairs, or Winograd's squares."""
    if variant.startswith("winograd"):
        squares = (ceil_div(window.typical_outputs, int(variant[-1])) for window in kernel.windows)
        return typical(kernel.rows) * prod(squares)
    return ceil_div(kernel.sizes[0], 2 if variant == "strassen" else 1)


def padded_pixels(kernel: Matmul, scheme: KernelScheme) -> int:
    """What whole tiles cover of a channels-first result, from its first pixel to its last."""
    down, across = kernel.windows
    span = (down.typical_outputs - 1) * across.padded + across.typical_outputs
    return ceil_div(span, scheme.tile_columns) * scheme.tile_columns


def strassen_depth(kernel: Matmul) -> int:
    """The steps of one of the seven products: half the channels of every tap."""
    return kernel.taps * kernel.fixed_depth // 2


def multiplier_for(kernel: Matmul, processor: Processor) -> Multiplier:
    if kernel.input == "f32":
        return FloatMultiplier()
    kind = ByteMultiplier if step_depth(kernel, processor) == 4 else WordMultiplier
    return kind(INSTRUCTION_SETS[instructions_for(kernel, processor)], kernel.input)
