"""The rules that a kernel's scheme must keep, so that the generated code is right and compiles."""

from math import prod

from .blocks import block_rows, product_rows, strassen_depth, sums_weights_as_it_runs, widens_floats
from .families import MAX_UNROLLED_TAPS, Attention, Channelwise, Kernel, Matmul, Rows
from .processor import Processor
from .scheme import KernelScheme

MAX_UNROLLED = 8
_MOST_VECTORS = 64
# Each half of Strassen's depth is whole vectors, of any instruction set.
_DEPTH_STEP = 32
_MOST_SCRATCH_BYTES = 2**28
# Winograd's integer sums are four times the result, and must fit 32 bits for any bytes.
_MOST_EXACT_DEPTH = 2**31 // (4 * 9 * 255 * 128)


def violation(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> str | None:
    rows, columns, unrolled = scheme.tile_sizes.vector
    lanes = processor.lanes_for(max(columns, 1))
    if not rows or not columns or not 1 <= unrolled <= MAX_UNROLLED:
        return f"a vector tile needs rows, columns, and 1 to {MAX_UNROLLED} unrolled steps"
    if columns % lanes:
        return f"the vector tile's {columns} columns are no multiple of {lanes} lanes"
    if rows * columns // lanes > _MOST_VECTORS:
        return f"the vector tile has over {_MOST_VECTORS} vectors"
    if scheme.block_columns and not isinstance(kernel, Attention):
        return "a block's columns are those of the vector tile; give 0"
    if scheme.block_rows % rows:
        return f"a block of {scheme.block_rows} rows is no multiple of the vector tile's {rows}"
    if scheme.variant != "direct" and not adds_operands(kernel, processor):
        return (
            f"{scheme.variant} needs one matrix of weights: f32, or i8 with no zero point on a"
            " processor that multiplies in 16 bits. All but a matmul's f32 ones must be constant,"
            " and a matmul's may also be f16 or bf16"
        )
    if scheme.winograd_side and not suits_winograd(kernel, scheme.winograd_side):
        return (
            "Winograd needs a plain 3x3 convolution. Integers take winograd-2 alone,"
            f" and an even depth of up to {_MOST_EXACT_DEPTH}"
        )
    if scheme.variant == "strassen" and not suits_strassen(kernel):
        return f"Strassen needs a depth of {_DEPTH_STEP} n"
    match kernel:
        case Matmul() if scheme.variant == "strassen":
            return _strassen_violation(kernel, scheme)
        case Matmul() if kernel.rounded_run:
            return _rounded_violation(kernel, scheme)
        case Matmul() if kernel.has_planar_result:
            return _grouped_planes_violation(kernel, scheme)
        case Matmul():
            return _matmul_violation(kernel, scheme, processor)
        case Attention():
            return _attention_violation(kernel, scheme)
        case Channelwise():
            return _channelwise_violation(kernel, scheme)
        case Rows():
            return _rows_violation(kernel, scheme)


def adds_operands(kernel: Kernel, processor: Processor) -> bool:
    """Whether its inputs, and its weights, can be added to each other before they are multiplied.

    Sums of bytes are no bytes, so the instructions that multiply bytes cannot take them.
    """
    if not isinstance(kernel, Matmul):
        return False
    words = kernel.weights == "i8" and processor.step_depth(kernel) == 2
    return (
        (kernel.weights == "f32" or widens_floats(kernel) or words)
        and (not sums_weights_as_it_runs(kernel) or (kernel.input == "f32" and not kernel.windows))
        and isinstance(kernel.batch, int)
        and kernel.repeats == kernel.taps
        and not (kernel.planar or kernel.epilogue.has("row-sums"))
    )


def suits_winograd(kernel: Kernel, side: int) -> bool:
    if not isinstance(kernel, Matmul):
        return False
    exact = side == 2 and kernel.depth % 2 == 0 and kernel.depth <= _MOST_EXACT_DEPTH
    return kernel.is_plain_3x3 and (kernel.input == "f32" or exact)


def suits_strassen(kernel: Kernel) -> bool:
    return isinstance(kernel, Matmul) and kernel.depth % _DEPTH_STEP == 0


def _strassen_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    whole = strassen_depth(kernel)
    if (depth := scheme.block_depth) and (whole % depth or 2 * depth % _DEPTH_STEP):
        return f"a block of depth {depth} must divide {whole}, in steps of {_DEPTH_STEP // 2}"
    pairs = block_rows(product_rows(kernel, scheme.variant), scheme)
    weights = whole * scheme.tile_columns * sums_weights_as_it_runs(kernel)
    return _too_much(7 * (pairs * (whole + scheme.tile_columns) + weights), scheme)


def _rounded_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    if scheme.block_depth or scheme.unrolled > 1:
        return "rounded inputs take no blocks of the depth, and 1 step"
    return _too_much(block_rows(kernel.sizes[0], scheme) * kernel.depth // 2, scheme)


def _grouped_planes_violation(kernel: Matmul, scheme: KernelScheme) -> str | None:
    if any(scheme.tile_sizes.cache):
        return "a grouped convolution of a channels-first image has no blocks"
    planes = kernel.depth + scheme.tile_rows
    return _too_much(planes * prod(window.padded for window in kernel.windows), scheme)


def _matmul_violation(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> str | None:
    depth, each = scheme.block_depth, processor.step_depth(kernel)
    if depth and scheme.winograd_side:
        return "Winograd has no blocks of the depth"
    if depth and (kernel.depth % depth or depth % each or depth % kernel.weight_block):
        return f"a block of depth {depth} must divide {kernel.depth}, in whole steps"
    rows = block_rows(product_rows(kernel, scheme.variant), scheme)
    points = (scheme.winograd_side + 2) ** 2 if scheme.winograd_side else 0
    waiting = rows * (
        scheme.tile_columns * bool(depth) + points * (kernel.depth + scheme.tile_columns)
    )
    return _too_much(waiting, scheme)


def _attention_violation(kernel: Attention, scheme: KernelScheme) -> str | None:
    if scheme.block_depth:
        return "attention has no blocks of the depth"
    if scheme.block_columns % scheme.tile_columns:
        return f"a block of {scheme.block_columns} queries is no multiple of the vector tile's"
    keys, depth = block_rows(kernel.sizes[0], scheme), kernel.sizes[2]
    copies = (keys + scheme.block_columns) * depth * (scheme.block_columns > scheme.tile_columns)
    return _too_much(keys * scheme.tile_columns + copies, scheme)


def _channelwise_violation(kernel: Channelwise, scheme: KernelScheme) -> str | None:
    if any(scheme.tile_sizes.cache):
        return "a window over single channels has no blocks"
    if kernel.planar:
        fits = scheme.tile_rows <= kernel.windows[0].outputs and scheme.unrolled == 1
        return (
            None if fits else "the vector tile takes no more lines than the result has, and 1 step"
        )
    if scheme.tile_rows > kernel.windows[1].outputs:
        return "the vector tile has more pixels than a line of the result"
    if scheme.unrolled > 1 and kernel.sizes[2] > MAX_UNROLLED_TAPS:
        return f"only windows of up to {MAX_UNROLLED_TAPS} taps are unrolled"
    return None


def _rows_violation(kernel: Rows, scheme: KernelScheme) -> str | None:
    fixed = prod(size for size in kernel.program.loops[:-1] if isinstance(size, int))
    if scheme.unrolled > 1 or any(scheme.tile_sizes.cache) or scheme.tile_columns.bit_count() > 1:
        return "rows take no blocks, and a vector tile of some rows, a power of two, and 1"
    if fixed % scheme.tile_rows:
        return f"the vector tile's {scheme.tile_rows} rows must divide {fixed}"
    return None


def _too_much(elements: int, scheme: KernelScheme) -> str | None:
    if 4 * elements * scheme.workgroups > _MOST_SCRATCH_BYTES:
        return f"its blocks need over {_MOST_SCRATCH_BYTES // 2**20} MiB of scratch memory"
    return None
