"""The error function as one ratio of polynomials, for the GELU in every transformer layer.

IREE's version picks among three such ratios, and takes three times the instructions.
"""

from functools import reduce

from ...kernels.functions import DENOMINATOR, NUMERATOR, SATURATION
from ..builder import Tensor
from .rewriting import Match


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
