"""The error function as one ratio of polynomials, for the GELU in every transformer layer.

IREE's version picks among three such ratios, and takes three times the instructions.
"""

from functools import reduce

from ..ir.builder import Tensor
from .rewriting import Match

# erf(x) = x P(x^2) / Q(x^2) up to the point where f32 rounds it to 1: a minimax fit of the relative
# error, highest power first. Evaluated in f32, it lies within 5e-7 of erf.
SATURATION = 3.92
NUMERATOR = (2.05008622e-6, 2.8488344e-4, 3.76563939e-3, 5.27487931e-2, 0.190406961, 1.12837915)
DENOMINATOR = (3.80917414e-5, 1.16254134e-3, 1.49692614e-2, 0.11410932, 0.502076516, 1.0)


def rational_erf(match: Match) -> Tensor | None:
    if match.op.name != "math.erf" or match.operands[0].type != "f32":
        return None
    op, x = match.build.scalar, match.operands[0]
    # An ordered comparison lets NaN through, and compiles to a single min or max.
    x = op("arith.select", op("arith.cmpf olt,", SATURATION, x), SATURATION, x)
    x = op("arith.select", op("arith.cmpf ogt,", -SATURATION, x), -SATURATION, x)
    square = op("arith.mulf", x, x)

    def polynomial(coefficients: tuple[float, ...]) -> Tensor:
        first = op("math.fma", square, *coefficients[:2])
        return reduce(lambda total, c: op("math.fma", total, square, c), coefficients[2:], first)

    return op("arith.divf", op("arith.mulf", x, polynomial(NUMERATOR)), polynomial(DENOMINATOR))
