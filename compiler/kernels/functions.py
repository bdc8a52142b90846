"""Arithmetic on vectors that MLIR lacks, or that IREE lowers to more instructions than it needs."""

from collections.abc import Sequence
from functools import reduce
from math import log, nan
from typing import Any

from numpy.typing import NDArray

from .registers import Register

# erf(x) = x P(x^2) / Q(x^2) up to the point where f32 rounds it to 1: a minimax fit of the relative
# error, highest power first. Evaluated in f32, it lies within 5e-7 of erf.
SATURATION = 3.92
NUMERATOR = (2.05008622e-6, 2.8488344e-4, 3.76563939e-3, 5.27487931e-2, 0.190406961, 1.12837915)
DENOMINATOR = (3.80917414e-5, 1.16254134e-3, 1.49692614e-2, 0.11410932, 0.502076516, 1.0)

# The same kind of fit for tanh, which it gives within 3e-7 of its value.
_TANH_SATURATION = 9.0
_TANH_NUMERATOR = (1.34195419e-8, 2.06610621e-5, 3.49898404e-3, 0.133839697, 1.0)
_TANH_DENOMINATOR = (7.80461562e-7, 3.29101866e-4, 2.58901604e-2, 0.467172921, 1.0)

# Adding this leaves a whole number n in the low bits of an f32, as the exponent field of 2^n.
_ROUNDER = 1.5 * 2**23 + 127
_MANTISSA_BITS = 23
# From here down, that exponent field is 0 and so is the result.
_UNDERFLOW = -88.0
# e^r up to ln(2) / 2, within 1e-7: a minimax fit of the relative error, highest power first.
_EXP_POLYNOMIAL = (8.29030667e-3, 4.18979749e-2, 0.166676372, 0.499991506, 0.999999702, 1.0)


def fma(a: Register, b: Register | float, c: Register | float) -> Register:
    return a.apply("math.fma", b, c)


def larger(x: Register, bound: Register | float) -> Register:
    """One instruction. It keeps a NaN in `x`, and ignores one in `bound`."""
    return x.compare("<", bound).select(x.like(bound), x)


def smaller(x: Register, bound: Register | float) -> Register:
    return x.compare(">", bound).select(x.like(bound), x)


def maximum(a: Register, b: Register) -> Register:
    """NaN if either is. `arith.maximumf` also orders the two zeros, at twice the cost."""
    return _unless_nan(b, larger(a, b))


def minimum(a: Register, b: Register) -> Register:
    return _unless_nan(b, smaller(a, b))


def _unless_nan(x: Register, result: Register) -> Register:
    """Its NaN is a constant. With `x` for that, LLVM makes three instructions of a maximum."""
    return x.compare("unordered", x).select(x.like(nan), result)


def erf(x: Register) -> Register:
    x = larger(smaller(x, SATURATION), -SATURATION)
    square = x * x
    return x * _polynomial(square, NUMERATOR) / _polynomial(square, DENOMINATOR)


def tanh(x: Register) -> Register:
    x = larger(smaller(x, _TANH_SATURATION), -_TANH_SATURATION)
    return x * _tanh_ratio(x * x)


def sigmoid(x: Register) -> Register:
    """(1 + tanh(x / 2)) / 2. Its error is 2e-7 at most, however small the result."""
    x = larger(smaller(x, 2 * _TANH_SATURATION), -2 * _TANH_SATURATION)
    return fma(x * 0.25, _tanh_ratio(x * 0.25 * x), 0.5)


def _tanh_ratio(square: Register) -> Register:
    return _polynomial(square, _TANH_NUMERATOR) / _polynomial(square, _TANH_DENOMINATOR)


def exp_nonpositive(x: Register) -> Register:
    """e^x = 2^n e^r with |r| <= ln(2) / 2. Softmax needs no guard against overflow."""
    x = larger(x, _UNDERFLOW)
    shifted = fma(x, 1 / log(2), _ROUNDER)
    rest = fma(shifted - _ROUNDER, -log(2), x)
    power = shifted.bitcast("i32").apply("arith.shli", _MANTISSA_BITS).bitcast("f32")
    return _polynomial(rest, _EXP_POLYNOMIAL) * power


def transposed(rows: Sequence[Register]) -> list[Register]:
    """The columns of a square of vectors, by log2(lanes) rounds of interleaving."""
    lanes, found = len(rows), list(rows)
    pairs = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(lanes.bit_length() - 1):
        halves = zip(found[: lanes // 2], found[lanes // 2 :], strict=True)
        found = [a.shuffle(b, x) for a, b in halves for x in (pairs[:lanes], pairs[lanes:])]
    return found


def combinations(matrix: NDArray[Any], vector: Sequence[Register]) -> list[Register]:
    """A constant matrix times the values. Its zeros cost nothing and ones no multiplication."""
    found: list[Register] = []
    for row in matrix.tolist():
        terms = sorted(
            ((c, x) for c, x in zip(row, vector, strict=True) if c), key=lambda t: t[0] != 1
        )
        total = terms[0][1] * terms[0][0]
        for factor, x in terms[1:]:
            total = (
                total + x if factor == 1 else total - x if factor == -1 else fma(x, factor, total)
            )
        found.append(total)
    return found


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    first = fma(x, coefficients[0], coefficients[1])
    return reduce(lambda total, next_one: fma(total, x, next_one), coefficients[2:], first)
