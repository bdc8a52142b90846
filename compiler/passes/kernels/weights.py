"""Decides how a product's weights are stored, and computes those that are constant."""

from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from ....models.kernels.description import WeightType
from ....models.kernels.matmul import (
    CODES_A_STEP,
    LARGEST_SMALL_WEIGHT,
    LONGEST_ROUNDED_RUN,
    MIDDLE_CODE,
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
    centred = bool((zeros == MIDDLE_CODE).all())
    scales = match.operands.arrays["weight_scales"].astype(np.float32)
    short = centred and not (scales.view(np.uint32) & 0xFFFF).any()
    rounding = {"rounded_run": run, "centred_codes": centred, "short_scales": short}
    return replace(match, kernel=kernel.model_copy(update=rounding))


def block_diagonal(weights: Array, count: int) -> Array:
    """[group, tap, depth, column] with every `count` groups as one, which is zero between them."""
    groups, taps, depth, columns = weights.shape
    merged = np.zeros((groups // count, taps, count, depth, count, columns), weights.dtype)
    for i in range(count):
        merged[:, :, i, :, i] = weights[i::count]
    return merged


def _add_codes(operands: Operands, term: Term, order: list[Axis], depth: list[Axis]) -> int | None:
    """Stores whole numbers times a scale in 4 bits, if 16 values span each block of the depth.

    The weights are [column, pair of steps], with the first step in a byte's low half. That is how
    a MatMulNBits has them, so its weights are neither read nor copied here.
    """
    if term.op != "arith.mulf" or term.type != "f32" or order[: len(depth)] != depth:
        return None
    scale, whole = sorted(term.args, key=lambda arg: fixed_size(arg.free_axes()))
    within = [axis for axis in depth if axis not in scale.free_axes()]
    block = fixed_size(within)
    if block % 2 or within != depth[len(depth) - len(within) :]:
        return None
    columns, blocks = order[len(depth) :], fixed_size(depth) // block

    def by_block(term: Term) -> Array:
        return evaluate(term, [x for x in order if x not in within]).reshape(blocks, -1)

    codes, zero = _codes_and_zero(whole, set(within))
    zeros = np.float32(0) if zero is None else _as_floats(by_block(zero))
    if (pairs := _packed_bytes(codes, depth[-1])) is not None:
        packed = evaluate(pairs, columns + depth[:-1]).view(np.uint8)
    else:
        values = evaluate(codes, columns + depth).reshape(-1, blocks, block)
        lowest, highest = (x(values, axis=2).astype(np.float32) for x in (np.min, np.max))
        is_whole = values.dtype.kind == "i" or np.array_equal(values, np.rint(values))
        if not (is_whole and (highest - lowest).max() < _CODES):
            return None
        small = (values - lowest.astype(values.dtype)[..., None]).astype(np.uint8)
        packed, zeros = small[..., ::2] | small[..., 1::2] << 4, zeros - lowest.T
    operands.arrays["weights"] = packed.reshape(fixed_size(columns), -1)
    operands.arrays["weight_scales"] = scales = by_block(scale)
    operands.arrays["weight_zero_points"] = np.broadcast_to(zeros, scales.shape)
    return block


def _codes_and_zero(whole: Term, within: set[Axis]) -> tuple[Term, Term | None]:
    """`whole` is the first less the second, which is the same throughout a block.

    The first is as narrow as the model has it, so that no weight need become a float.
    """
    zero = None
    while True:
        is_centred = whole.op in ("arith.subf", "arith.subi") and whole.type in ("f32", "i32")
        if is_centred and zero is None and not whole.args[1].free_axes() & within:
            whole, zero = whole.args
        elif whole.op in ("arith.sitofp", "arith.extsi") or (
            whole.op in ("arith.uitofp", "arith.extui") and _is_masked(whole.args[0])
        ):
            whole = whole.args[0]
        else:
            return whole, zero


def _as_floats(table: Array) -> Array:
    """One number that stands for all takes no memory."""
    return np.asarray(table if any(table.strides) else table.flat[0], np.float32)


def _is_masked(term: Term) -> bool:
    return term.op == "arith.andi" and term.args[1].is_number(_CODES - 1)


def _packed_bytes(codes: Term, side: Axis) -> Term | None:
    """The bytes, if the codes are their low and their high halves, one after the other."""
    if not (_is_masked(codes) and codes.type == "i8" and codes.args[0].op == "arith.shrui"):
        return None
    pairs, shift = codes.args[0].args
    is_by_side = side not in pairs.free_axes() and shift.free_axes() == {side}
    return pairs if is_by_side and evaluate(shift, [side]).tolist() == [0, 4] else None
