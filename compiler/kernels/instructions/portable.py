"""Any other processor: plain vector arithmetic on pairs of 16-bit words, or on bytes and codes."""

from ..registers import Register
from .instruction_set import InstructionSet


def _multiply_add(sums: Register, inputs: Register, weights: Register) -> Register:
    products = inputs.apply("arith.extsi", to="i32") * weights.apply("arith.extsi", to="i32")
    each = products.lanes // sums.lanes
    parts = (products.shuffle(products, range(x, products.lanes, each)) for x in range(each))
    return sum(parts, sums)


INSTRUCTIONS = InstructionSet("i16", "i16", _multiply_add, _multiply_add, cost=4)
