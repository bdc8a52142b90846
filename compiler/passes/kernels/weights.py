"""Decides how a product's weights are stored, and computes those that are constant."""

from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from ....models.kernels.description import WeightType
from ....models.kernels.matmul import (
    CODES_A_STEP,
    LARGEST_SMALL_WEIGHT,
    LONGEST_ROUNDED_RUN,
    Matmul,
)
from ...graph.elements import Array
from .axes import Axis, Unsupported, fixed_size
from .constants import evaluate
from .operands import Match, Operands
from .quantized import Factor
from .terms import Term, Terms

_CODES = 16


@dataclass(frozen=True)
class KernelWeights:
    """The kernel multiplies by `stored`. The model's weights are (stored - zero) * scale."""

    kind: WeightType
    constant: bool
    zero: Term | None = None
    scale: Term | None = None
    block: int = 1
    small: bool = False


def float_weights(
    operands: Operands, term: Term, order: list[Axis], depth: list[Axis]
) -> KernelWeights:
    """Constants keep the fewer bits that the model gives them."""
    if term.is_constant and term.op == "arith.extf" and term.args[0].type in ("f16", "bf16"):
        operands.add("weights", term.args[0], order)
        return KernelWeights("f16" if term.args[0].type == "f16" else "bf16", True)
    if term.is_constant and (block := _add_codes(operands, term, order, depth)):
        return KernelWeights("u4", True, block=block)
    if term.type != "f32":
        raise Unsupported
    operands.add("weights", term, order)
    return KernelWeights("f32", term.is_constant)


def byte_weights(
    operands: Operands, terms: Terms, factor: Factor, order: list[Axis]
) -> KernelWeights:
    """As signed bytes. A constant zero point is subtracted now, if the result still fits."""
    unsigned = factor.kind == "u8"
    if factor.kind not in ("i8", "u8") or factor.fill:
        raise Unsupported
    moved = terms.binary("sub", factor.zero, 128 * unsigned)
    if not factor.stored.is_constant:
        operands.add("weights", factor.stored, order)
        return KernelWeights(factor.kind, False, moved, factor.scale)
    stored = evaluate(factor.stored, order)
    values = (stored.view(np.uint8) if unsigned else stored).astype(np.int16)
    values, zero = values - 128 * unsigned, moved
    if moved.is_constant:
        centred = values - evaluate(moved, order)
        if centred.min() >= -128 and centred.max() <= 127:
            values, zero = centred, None
    operands.arrays["weights"] = values.astype(np.int8)
    small = bool(np.abs(values).max() <= LARGEST_SMALL_WEIGHT)
    return KernelWeights("i8", True, zero, factor.scale, small=small)


def with_rounded_inputs(match: Match) -> Match:
    """The kernel with its inputs rounded to bytes, if it has 4-bit weights that can take those."""
    kernel = match.kernel
    if not isinstance(kernel, Matmul) or kernel.weights != "u4" or kernel.windows:
        return match
    run = gcd(kernel.weight_block, LONGEST_ROUNDED_RUN)
    zeros = match.operands.arrays["weight_zero_points"]
    if run < CODES_A_STEP or not np.array_equal(zeros, zeros.round().clip(-128, 127)):
        return match
    return replace(match, kernel=kernel.model_copy(update={"rounded_run": run}))


def block_diagonal(weights: Array, count: int) -> Array:
    """[group, tap, depth, column] with every `count` groups as one, which is zero between them."""
    groups, taps, depth, columns = weights.shape
    merged = np.zeros((groups // count, taps, count, depth, count, columns), weights.dtype)
    for i in range(count):
        merged[:, :, i, :, i] = weights[i::count]
    return merged


def _add_codes(operands: Operands, term: Term, order: list[Axis], depth: list[Axis]) -> int | None:
    """Stores whole numbers times a scale in 4 bits, if 16 values span each block of the depth."""
    if term.op != "arith.mulf" or term.type != "f32" or order[: len(depth)] != depth:
        return None
    scale, whole = sorted(term.args, key=lambda arg: fixed_size(arg.free_axes()))
    within = [axis for axis in depth if axis not in scale.free_axes()]
    block = fixed_size(within)
    if block % 2 or within != depth[len(depth) - len(within) :]:
        return None
    shape = (fixed_size(depth) // block, block, -1)
    values = evaluate(whole, order).reshape(shape)
    codes = values - (lowest := values.min(axis=1, keepdims=True))
    if codes.max() >= _CODES or not np.array_equal(codes, np.rint(codes)):
        return None
    operands.arrays["weights"] = codes.astype(np.uint8)
    operands.arrays["weight_scales"] = evaluate(
        scale, [x for x in order if x not in within]
    ).reshape(shape[0], -1)
    operands.arrays["weight_zero_points"] = -lowest[:, 0]
    return block
