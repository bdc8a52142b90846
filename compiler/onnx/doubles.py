"""Transcendental functions of f64 scalars, good to about 1e-15.

A compiled module has no libm, and the compiler's own approximations exist for f32 only.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ..graph.values import Scalar, apply, clamp, minimum, select

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
# The first part of log(2) is short, so its product with any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = [1 / math.factorial(n) for n in range(14)]
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)
]
_ERF_IS_ONE = 6.0


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """By Horner's rule. The constant coefficient comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def exp(x: Scalar) -> Scalar:
    """`2^n * exp(rest)`. The power comes in two halves, so it may overflow or be denormal."""
    bounded = clamp(x, -750, 750)
    n = apply("math.roundeven", select(x.is_nan(), 0, bounded) * (1 / math.log(2)))
    rest, whole = bounded - n * _LOG2_HIGH - n * _LOG2_LOW, n.to("i32")
    half = whole >> 1
    return polynomial(rest, _EXP_SERIES) * _power_of_two(half) * _power_of_two(whole - half)


def expm1(x: Scalar) -> Scalar:
    return select(abs(x) < 0.3, x * polynomial(x, _EXP_SERIES[1:]), exp(x) - 1)


def log(x: Scalar) -> Scalar:
    """For `x = 2^n * m` with `m` near 1, `log(m)` is `2 * atanh((m - 1) / (m + 1))`."""
    is_tiny = x < 2.0**-1000
    word = select(is_tiny, x * 2.0**100, x).bitcast("i64")
    exponent = (word - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> _MANTISSA_BITS
    m = (word - (exponent << _MANTISSA_BITS)).bitcast("f64")
    n, ratio = exponent.to("i32").to("f64") - is_tiny.to("f64") * 100, (m - 1) / (m + 1)
    series = ratio * polynomial(ratio * ratio, [2 / (2 * i + 1) for i in range(11)])
    finite = n * _LOG2_HIGH + (series + n * _LOG2_LOW)
    positive = select(x.equals(math.inf), x, finite)
    return select(x.equals(0), -math.inf, select(x > 0, positive, math.nan))


def log1p(x: Scalar) -> Scalar:
    """The quotient makes up for the rounding of `1 + x`."""
    rounded = x + 1
    return select(rounded.equals(1) | x.equals(math.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: Scalar) -> Scalar:
    grown = expm1(minimum(x, 20) * 2)
    return grown / (grown + 2)


def atan(x: Scalar) -> Scalar:
    """Halves the angle twice, after which its series is short."""
    is_steep = abs(x) > 1
    slope = select(is_steep, 1 / x, x)
    for _ in range(2):
        slope = slope / (apply("math.sqrt", slope * slope + 1) + 1)
    angle = slope * polynomial(slope * slope, [4 * (-1) ** i / (2 * i + 1) for i in range(12)])
    return select(is_steep, select(x > 0, math.pi / 2 - angle, -math.pi / 2 - angle), angle)


def erf(x: Scalar) -> Scalar:
    size = minimum(abs(x), _ERF_IS_ONE)
    tail = 1 - exp(-size * size) * polynomial((12 / size - 7) / 5, _scaled_erfc())
    return select(size < 1, x * polynomial(x * x, _ERF_SERIES), select(x < 0, -tail, tail))


@cache
def _scaled_erfc() -> list[float]:
    """`erfc(x) * exp(x * x)` for `x` from 1 to 6, as a polynomial in `(12 / x - 7) / 5`."""
    degree = 24
    points = np.polynomial.chebyshev.chebpts1(degree + 1)
    values = [math.erfc(x) * math.exp(x * x) for x in 12 / (5 * points + 7)]
    fitted = np.polynomial.chebyshev.chebfit(points, values, degree)
    return list(map(float, np.polynomial.chebyshev.cheb2poly(fitted)))


def _power_of_two(n: Scalar) -> Scalar:
    return ((n + _EXPONENT_BIAS).to("i64") << _MANTISSA_BITS).bitcast("f64")
