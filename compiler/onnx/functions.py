"""Mathematical functions of f32 and f64 scalars.

In f32, `exp`, `erf` and `tanh` stay single operations, which kernels recognise.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from ..graph.elements import Type, is_floating, is_unsigned
from ..graph.values import Operand, Scalar, apply, clamp, lift, select
from . import doubles

Function = Callable[[Scalar], Scalar]

_PI = Fraction("3.14159265358979323846264338327950288419716939937510")
_HALF_PRECISION: dict[Type, int] = {"f32": 12, "f64": 26}
"""Two numbers of so many significant bits have an exact product."""
_SINE_TERMS: dict[Type, int] = {"f32": 7, "f64": 11}
_MULTIPLIED_EXPONENT_BITS = 7
_REMAINDER_STEPS = 6
LARGEST_QUOTIENT = 2.0**127
"""`remainder` is exact where the quotient is no larger."""


def _operation(name: str, in_f64: Function | None = None) -> Function:
    def function(x: Scalar) -> Scalar:
        assert is_floating(x.type), f"{name} takes no {x.type}"
        return in_f64(x) if in_f64 and x.type == "f64" else apply(f"math.{name}", x)

    return function


sqrt = _operation("sqrt")
floor = _operation("floor")
ceil = _operation("ceil", lambda x: -floor(-x))  # IREE links no `ceil` for CPUs that lack one.
round_even = _operation("roundeven")
exp = _operation("exp", doubles.exp)
expm1 = _operation("expm1", doubles.expm1)
log = _operation("log", doubles.log)
log1p = _operation("log1p", doubles.log1p)
tanh = _operation("tanh", doubles.tanh)
atan = _operation("atan", doubles.atan)
erf = _operation("erf", doubles.erf)


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


def sin(x: Scalar) -> Scalar:
    return _wave(x, is_cosine=False)


def cos(x: Scalar) -> Scalar:
    return _wave(x, is_cosine=True)


def tan(x: Scalar) -> Scalar:
    return sin(x) / cos(x)


def asin(x: Scalar) -> Scalar:
    return atan(x / (sqrt((1 - x) * (1 + x)) + 1)) * 2


def acos(x: Scalar) -> Scalar:
    return atan(sqrt((1 - x) / (1 + x))) * 2


def sinh(x: Scalar) -> Scalar:
    grown = expm1(x)
    return select(abs(x) < 1, (grown + grown / (grown + 1)) * 0.5, _hyperbola(x, -1))


def cosh(x: Scalar) -> Scalar:
    return _hyperbola(x, 1)


def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    near = log1p(size + square / (sqrt(square + 1) + 1))
    angle = select(size > 2**28, log(size) + math.log(2), near)
    return select(x < 0, -angle, angle)


def acosh(x: Scalar) -> Scalar:
    near = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return select(x > 2**28, log(x) + math.log(2), near)


def atanh(x: Scalar) -> Scalar:
    return (log1p(x) - log1p(-x)) * 0.5


def power(base: Scalar, exponent: Operand) -> Scalar:
    """As C's `pow`. Small whole exponents multiply, so that `2^10` is exactly 1024."""
    if not is_floating(base.type):
        return _integer_power(base, lift(exponent, base.type))
    y, limit = lift(exponent, base.type), 2**_MULTIPLIED_EXPONENT_BITS
    if y.is_number(0.5) or y.is_number(-0.5):
        return sqrt(base) if y.is_number(0.5) else 1 / sqrt(base)
    is_whole, size = _is_whole(y), abs(base)
    is_odd = is_whole & ~_is_whole(y * 0.5)
    general = select(size.equals(1), 1, exp(y * log(size)))
    general = select(is_odd & is_negative(base), -general, general)
    general = select(~is_whole & (base < 0) & (size < math.inf), math.nan, general)
    is_small = is_whole & (abs(y) < limit)
    count = select(is_small, abs(y), 0).to("i32")
    multiplied = _by_squaring(base, count)
    return select(is_small, select(y < 0, 1 / multiplied, multiplied), general)


def remainder(x: Scalar, divisor: Scalar) -> Scalar:
    """As C's `fmod`. Each step takes off, exactly, as much of the quotient as a float holds."""
    rest, size = abs(x), abs(divisor)
    for _ in range(_REMAINDER_STEPS):
        quotient = round_even(rest / size)
        if x.type == "f32":
            rest = apply("math.fma", -quotient, size, rest)
        else:
            quotient, high = _upper_half(quotient), _upper_half(size)
            rest = rest - quotient * high - quotient * (size - high)
    rest = select(rest < 0, rest + size, rest)
    return select(abs(x) < size, x, select(x < 0, -rest, rest))


def is_negative(x: Scalar) -> Scalar:
    """Whether a float's sign is set, as that of -0 is."""
    return x.bitcast("i32" if x.type == "f32" else "i64") < 0


def _upper_half(x: Scalar) -> Scalar:
    return (x.bitcast("i64") & -(2 ** (_HALF_PRECISION["f64"] + 1))).bitcast("f64")


def _is_whole(x: Scalar) -> Scalar:
    """LLVM would turn a test for equality into `trunc`, which old x86 CPUs take from libm."""
    return floor(x) >= x


def _hyperbola(x: Scalar, sign: int) -> Scalar:
    """`(exp(x) + sign * exp(-x)) / 2`, which stays finite a little longer than `exp(x)`."""
    up, down = exp(x * 0.5), exp(x * -0.5)
    return up * 0.5 * up + down * (0.5 * sign) * down


def _by_squaring(base: Scalar, count: Scalar) -> Scalar:
    total = lift(1, base.type)
    for bit in range(_MULTIPLIED_EXPONENT_BITS):
        total, base = select((count & 1 << bit).equals(0), total, total * base), base * base
    return total


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Only -1, 0 and 1 have large powers that fit, and for those the exponent's parity decides."""
    is_large = (exponent < 0) | (exponent > 64)
    result = _by_squaring(base, select(is_large, (exponent & 1) + 64, exponent))
    if is_unsigned(base.type):
        return result
    return select((exponent < 0) & ~abs(base).equals(1), 0, result)


def _wave(x: Scalar, is_cosine: bool) -> Scalar:
    """Takes a multiple of pi off `x`, and sums the sine's series for the rest.

    The multiple comes in a coarse and a fine part, and pi in pieces, all so short that their
    products are exact. That holds to 1e10 in f32 and to 1e15 in f64, where neighbouring floats
    are far apart in phase. Beyond, the result only stays between -1 and 1.
    """

    def less(rest: Scalar, multiple: Scalar, piece: float) -> Scalar:
        if x.type == "f32":
            return apply("math.fma", multiple, lift(-piece, "f32"), rest)
        return rest - multiple * piece

    bits = _HALF_PRECISION[x.type]
    first, second, third, *others = pieces = _pieces_of_pi(bits)
    coarse = round_even(x * (2.0**-bits / math.pi)) * 2**bits
    rest = less(less(x, coarse, first), coarse, second)
    half_turns = less(rest, coarse, third + sum(others)) * (1 / math.pi)
    whole = floor(half_turns) + 1 if is_cosine else round_even(half_turns)
    fine = whole - 0.5 * is_cosine
    for for_fine, for_coarse in zip(pieces, (third, *others), strict=False):
        rest = less(less(rest, fine, for_fine), coarse, for_coarse)
    rest = less(rest, fine, sum(others))
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(_SINE_TERMS[x.type])]
    sine = clamp(rest * doubles.polynomial(rest * rest, series), -1, 1)
    return select(_is_whole(whole * 0.5), sine, -sine)


@cache
def _pieces_of_pi(bits: int) -> list[float]:
    """Four numbers of so many bits, and what is then left of pi."""
    pieces, rest = list[float](), _PI
    for count in range(1, 5):
        scale = 2 ** (bits * count - 2)
        pieces.append(round(rest * scale) / scale)
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]
