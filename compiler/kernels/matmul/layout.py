"""How a product is cut and stored. Its generators, rules and cost model all go by this."""

from math import prod

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import BYTES_A_STEP, InstructionSetName, Processor
from ....models.kernels.program import Extent, typical
from ....models.kernels.scheme import WINOGRAD_SIDES, KernelScheme, Variant
from ....models.scheme import ceil_div
from ..instructions import INSTRUCTION_SETS
from ..multipliers import ByteMultiplier, FloatMultiplier, Multiplier, WordMultiplier
from ..tiling import block_rows

MOST_UNSTAGED_ROWS = 3
"""Up to so many rows each read 4-bit weights as they are stored."""
LEAST_PAIRED_ROWS = 32
"""Fewer rows wait for their weights to be read, and gain nothing from fewer multiplications."""
INNER_STEPS = 8
"""The steps of one turn of `winograd-inner`."""
MOST_LINE_CHANNELS = 8
"""With so few, neighbouring windows share one copy of their line as words."""
MOST_UNROLLED_TAPS = 16
_LEAST_UNSIGNED_COLUMNS = 32


def instructions_for(kernel: Matmul, processor: Processor, block: int = 0) -> InstructionSetName:
    """Which of the processor's instructions suit a product, whose depth may come in blocks.

    A plain 3x3 convolution keeps to words, with which Winograd's variant saves more.
    """
    if processor.instructions in ("sdot", "smmla"):
        return _neon_instructions(kernel, processor.instructions == "smmla", block)
    small = kernel.small_weights and processor.instructions == "pmadd" and not kernel.is_plain_3x3
    return "pmaddubs" if small else processor.instructions


def _neon_instructions(kernel: Matmul, has_i8mm: bool, block: int) -> InstructionSetName:
    """Where it can, one that takes the inputs with the sign that they have.

    `udot` needs each row's sum instead, which pays once several panels share it.
    """
    is_packed, unsigned = kernel.weights == "i8" and kernel.constant_weights, kernel.input == "u8"
    if has_i8mm and is_packed and kernel.sizes[0] > 1 and (block or kernel.fixed_depth) % 8 == 0:
        return "usmmla" if unsigned else "smmla"
    if not unsigned:
        return "sdot"
    if has_i8mm:
        return "usdot"
    is_wide = kernel.fixed_columns >= _LEAST_UNSIGNED_COLUMNS
    return "udot" if is_packed and is_wide and kernel.fixed_depth % 16 == 0 else "sdot"


def step_depth(kernel: Matmul, processor: Processor) -> int:
    """How much of a product's depth one step of a register tile takes: 32 bits of inputs."""
    return 1 if kernel.input == "f32" else min(BYTES_A_STEP[instructions_for(kernel, processor)], 4)


def takes_lanes(kernel: Matmul, processor: Processor) -> bool:
    """Whether its tiles load four steps of a row at once, and multiply by lane."""
    return processor.multiplies_by_lane and step_depth(kernel, processor) != 2


def takes_spans(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> bool:
    """Whether its tiles load a channel's inputs for a window's whole line, and multiply by lane."""
    if not (kernel.windows and processor.multiplies_by_lane) or kernel.input != "f32":
        return False
    last = kernel.windows[-1]
    is_dense = (kernel.planar or kernel.depth == 1) and last.dilation == kernel.groups == 1
    is_whole = block_depth(kernel, scheme) == kernel.depth
    return is_dense and is_whole and last.used_taps <= MOST_UNROLLED_TAPS


def widens_bytes(kernel: Matmul, processor: Processor) -> bool:
    """Whether constant bytes that are multiplied as 16-bit words are still stored as bytes.

    That halves what few rows wait for. Many rows would rather not widen them.
    """
    few = not isinstance(kernel.rows, int) or kernel.rows < LEAST_PAIRED_ROWS
    as_words = kernel.weights == "i8" and step_depth(kernel, processor) == 2
    return as_words and kernel.constant_weights and few and not kernel.windows


def widens_blocks(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> bool:
    """Whether a block's rows are widened to words once for all panels, and not for each."""
    if step_depth(kernel, processor) != 2:
        return False
    is_line = kernel.taps > 1 and kernel.fixed_depth <= MOST_LINE_CHANNELS
    return not is_line and _suits_copied_blocks(kernel, scheme, processor)


def pairs_blocks(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> bool:
    """Whether a block's rows are interleaved once for all panels, for a matrix instruction."""
    name = instructions_for(kernel, processor, scheme.block_depth)
    paired = kernel.input != "f32" and INSTRUCTION_SETS[name].multiplies_matrices
    return paired and _suits_copied_blocks(kernel, scheme, processor)


def _suits_copied_blocks(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> bool:
    if kernel.taps > 1 and scheme.block_depth:
        return False
    size = 2 * block_rows(kernel.sizes[0], scheme) * kernel.taps * kernel.fixed_depth
    return kernel.fixed_columns > scheme.tile_columns and size <= processor.hardware.l2_bytes // 2


def scale_bytes(kernel: Matmul) -> int:
    """Of a block of 4-bit weights whose inputs are rounded."""
    return 2 if kernel.short_scales else 4


def block_depth(kernel: Matmul, scheme: KernelScheme) -> int:
    return scheme.block_depth or typical(kernel.depth)


def product_rows(kernel: Matmul, variant: Variant) -> int:
    """What the register tiles cover: rows or pixels, pairs of those, or Winograd's squares."""
    if side := WINOGRAD_SIDES.get(variant):
        squares = (ceil_div(window.typical_outputs, side) for window in kernel.windows)
        return typical(kernel.rows) * prod(squares)
    if variant == "winograd-1d":
        *outer, last = kernel.windows
        lines = typical(kernel.rows, *(window.outputs for window in outer))
        return lines * ceil_div(last.typical_outputs, 2 * last.dilation) * last.dilation
    if variant == "strassen":
        each = typical(*pixels_of_an_image(kernel) or [kernel.sizes[0]])
        return ceil_div(kernel.sizes[0], each) * ceil_div(each, 2)
    return kernel.sizes[0]


def pixels_of_an_image(kernel: Matmul) -> list[Extent]:
    """The factors of a 2-D image's count of pixels, if the rows are such pixels, in floats."""
    is_plane = [window.typical_outputs > 1 for window in kernel.windows] == [True, True]
    if is_plane and kernel.input == "f32":
        return [window.outputs for window in kernel.windows]
    pixels = kernel.rows if kernel.one_image else kernel.image_pixels
    return [pixels] if pixels else []


def padded_pixels(kernel: Matmul, scheme: KernelScheme) -> int:
    """What whole tiles cover of a channels-first result, from its first pixel to its last."""
    down, across = kernel.windows
    span = (down.typical_outputs - 1) * across.padded + across.typical_outputs
    return ceil_div(span, scheme.tile_columns) * scheme.tile_columns


def strassen_depth(kernel: Matmul) -> int:
    """The steps of one of the seven products: half the channels of every tap."""
    return kernel.taps * kernel.fixed_depth // 2


def multiplier_for(kernel: Matmul, processor: Processor, block: int = 0) -> Multiplier:
    if kernel.input == "f32":
        return FloatMultiplier()
    kind = ByteMultiplier if step_depth(kernel, processor) == 4 else WordMultiplier
    return kind(INSTRUCTION_SETS[instructions_for(kernel, processor, block)], kernel.input)
