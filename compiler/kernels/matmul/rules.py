"""The rules that a product's scheme must keep, so that the code is right and compiles."""

from math import prod

from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.tap_runs import tap_runs
from ..tiling import block_rows, too_much_scratch
from .layout import (
    INNER_STEPS,
    LEAST_PAIRED_ROWS,
    block_depth,
    pixels_of_an_image,
    product_rows,
    step_depth,
    strassen_depth,
)

# Each half of Strassen's depth is whole vectors, of any instruction set.
_DEPTH_STEP = 32
# Winograd's integer sums are four times the result, and must fit 32 bits for any bytes.
_MOST_EXACT_DEPTH = 2**31 // (4 * 9 * 255 * 128)

# Each run of taps has code of its own.
_MOST_RUNS = 8
# Smaller weights do not repay the scaling of each input and each result.
_LEAST_INNER_SIZE = 64


def violation(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> str | None:
    if scheme.block_columns:
        return "a block's columns are those of the vector tile; give 0"
    if refused := scheme.options.keys() - options_of(kernel, scheme):
        return f"this {kernel.name} by {scheme.variant} takes no {min(refused)}"
    if scheme.variant == "dots":
        return _dots_violation(kernel, scheme, processor)
    if scheme.variant == "winograd-inner":
        return _winograd_inner_violation(kernel, scheme, processor)
    if scheme.variant != "direct" and not adds_operands(kernel, processor):
        return (
            f"{scheme.variant} needs one matrix of constant weights: f32, or i8 with no zero point"
            " on a processor that multiplies in 16 bits"
        )
    if scheme.winograd_side and not suits_winograd(kernel, scheme.winograd_side):
        return (
            "Winograd needs a plain 3x3 convolution. Integers take winograd-2 alone,"
            f" and an even depth of up to {_MOST_EXACT_DEPTH}"
        )
    if scheme.variant == "winograd-1d":
        return _winograd_1d_violation(kernel, scheme)
    if scheme.variant == "strassen" and not suits_strassen(kernel):
        return (
            f"Strassen needs a depth of {_DEPTH_STEP} n. It adds rows to each other, so in floats"
            " they must be the pixels of 2-D images"
        )
    if scheme.variant == "strassen":
        return _strassen_violation(kernel, scheme)
    if kernel.rounded_run:
        return _rounded_violation(kernel, scheme)
    if kernel.has_planar_result:
        return _grouped_planes_violation(kernel, scheme)
    return _matmul_violation(kernel, scheme, processor)


def options_of(kernel: Matmul, scheme: KernelScheme) -> set[str]:
    """Those that its code has. A packed block serves all its panels, so these come second."""
    if kernel.input != "f32" or kernel.weights == "u4" or not kernel.constant_weights:
        return set()
    if scheme.variant != "direct" or kernel.planar:
        return {"fetch-ahead"} if scheme.variant == "winograd-inner" else set()
    floats = block_rows(kernel.sizes[0], scheme) * kernel.taps * kernel.fixed_depth
    is_whole = kernel.taps == 1 or not scheme.block_depth
    packs = is_whole and not (scheme.columns_first or too_much_scratch(floats, scheme))
    return {"fetch-ahead", "columns-first", *["packs-inputs"] * packs}


def shares_weights(kernel: Matmul, first: KernelScheme, second: KernelScheme) -> bool:
    """`winograd-inner` reads the direct variant's panels."""
    variants = {x.variant.replace("winograd-inner", "direct") for x in (first, second)}
    panels = {(x.tile_columns, x.block_depth) for x in (first, second)}
    may_vary = not (kernel.has_fixed_rows or kernel.has_planar_result)
    return may_vary and len(variants) == len(panels) == 1


def adds_operands(kernel: Matmul, processor: Processor) -> bool:
    """Whether its inputs, and its weights, can be added to each other before they are multiplied.

    Sums of bytes are no bytes, so the instructions that multiply bytes cannot take them.
    """
    words = kernel.weights == "i8" and step_depth(kernel, processor) == 2
    return (
        (kernel.weights == "f32" or words)
        and kernel.constant_weights
        and kernel.repeats == kernel.taps
        and not (kernel.planar or kernel.epilogue.has("row-sums"))
    )


def suits_dots(kernel: Matmul) -> bool:
    """A line's taps and channels must lie side by side, and padding must add nothing."""
    is_plain = kernel.weights == "f32" and kernel.constant_weights and kernel.repeats == kernel.taps
    is_dense = [window.dilation for window in kernel.windows[-1:]] == [1] and not kernel.planar
    return is_plain and is_dense and kernel.columns == 1 and kernel.fill is None


def suits_winograd(kernel: Matmul, side: int) -> bool:
    exact = side == 2 and kernel.fixed_depth % 2 == 0 and kernel.fixed_depth <= _MOST_EXACT_DEPTH
    return kernel.is_plain_3x3 and (kernel.input == "f32" or exact)


def suits_winograd_1d(kernel: Matmul) -> bool:
    if kernel.input != "f32" or not kernel.windows:
        return False
    return 0 < len(tap_runs(kernel.windows[-1]).firsts) <= _MOST_RUNS


def suits_winograd_inner(kernel: Matmul) -> bool:
    if not kernel.is_one_float_matrix or kernel.structured_weights:
        return False
    has_rows = not isinstance(kernel.rows, int) or kernel.rows >= LEAST_PAIRED_ROWS
    is_large = min(kernel.fixed_depth, kernel.fixed_columns) >= _LEAST_INNER_SIZE
    return has_rows and is_large and kernel.fixed_depth % INNER_STEPS == 0


def suits_strassen(kernel: Matmul) -> bool:
    """A row's rounding error, NaN or infinity reaches its neighbour, unless the sums are exact.

    That neighbour must not be another sample or token, so floats are paired within an image.
    """
    may_mix = bool(pixels_of_an_image(kernel)) or kernel.input != "f32"
    return kernel.fixed_depth % _DEPTH_STEP == 0 and may_mix


def _dots_violation(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> str | None:
    if not suits_dots(kernel):
        return "dots needs a plain convolution of floats with one output channel"
    if scheme.block_depth or scheme.tile_sizes.vector[1:] != (processor.lanes, 1):
        return f"dots takes no blocks of the depth, {processor.lanes} columns and 1 step"
    return None


def _winograd_1d_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    if not suits_winograd_1d(kernel):
        return (
            "winograd-1d needs a convolution of floats. Its last axis must have more taps than its"
            f" stride, in up to {_MOST_RUNS} runs"
        )
    if scheme.block_depth:
        return "Winograd has no blocks of the depth"
    pairs = block_rows(product_rows(kernel, scheme.variant), scheme)
    points = tap_runs(kernel.windows[-1]).points
    return too_much_scratch(
        pairs * points * (kernel.taps * kernel.fixed_depth + scheme.tile_columns), scheme
    )


def _winograd_inner_violation(
    kernel: Matmul, scheme: KernelScheme, processor: Processor
) -> str | None:
    if processor.instructions not in ("pmadd", "vnni"):
        return "winograd-inner needs AVX2 or AVX-512"
    if not suits_winograd_inner(kernel):
        return (
            f"winograd-inner needs {LEAST_PAIRED_ROWS} rows times one dense matrix of constant"
            f" floats, with sides of {_LEAST_INNER_SIZE} or more and a depth of {INNER_STEPS} n"
        )
    depth = block_depth(kernel, scheme)
    if kernel.fixed_depth % depth or depth % INNER_STEPS or scheme.unrolled != INNER_STEPS:
        return (
            f"winograd-inner unrolls {INNER_STEPS} steps, and a block's depth must divide"
            f" {kernel.fixed_depth} in such turns"
        )
    rows = block_rows(kernel.sizes[0], scheme)
    return too_much_scratch((3 * rows + scheme.tile_columns) * kernel.fixed_depth, scheme)


def _strassen_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    whole = strassen_depth(kernel)
    if (depth := scheme.block_depth) and (whole % depth or 2 * depth % _DEPTH_STEP):
        return f"a block of depth {depth} must divide {whole}, in steps of {_DEPTH_STEP // 2}"
    pairs = block_rows(product_rows(kernel, scheme.variant), scheme)
    return too_much_scratch(7 * pairs * (whole + scheme.tile_columns), scheme)


def _rounded_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    if scheme.block_depth or scheme.unrolled > 1:
        return "rounded inputs take no blocks of the depth, and 1 step"
    return too_much_scratch(block_rows(kernel.sizes[0], scheme) * kernel.fixed_depth // 2, scheme)


def _grouped_planes_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    if any(scheme.tile_sizes.cache):
        return "a grouped convolution of a channels-first image has no blocks"
    planes = kernel.fixed_depth + scheme.tile_rows
    return too_much_scratch(planes * prod(window.padded for window in kernel.windows), scheme)


def _matmul_violation(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> str | None:
    depth, each = scheme.block_depth, step_depth(kernel, processor)
    if depth and scheme.winograd_side:
        return "Winograd has no blocks of the depth"
    if not isinstance(kernel.depth, int):
        rows = block_rows(kernel.sizes[0], scheme)
        return too_much_scratch((rows + block_depth(kernel, scheme)) * scheme.tile_columns, scheme)
    if depth and (kernel.fixed_depth % depth or depth % each or depth % kernel.weight_block):
        return f"a block of depth {depth} must divide {kernel.fixed_depth}, in whole steps"
    rows = block_rows(product_rows(kernel, scheme.variant), scheme)
    points = (scheme.winograd_side + 2) ** 2 if scheme.winograd_side else 0
    waiting = rows * (
        scheme.tile_columns * bool(depth) + points * (kernel.fixed_depth + scheme.tile_columns)
    )
    return too_much_scratch(waiting, scheme)
