"""Any other processor: plain vector arithmetic on pairs of 16-bit words."""

from ..code import Value
from .instruction_set import InstructionSet


def _multiply_add(sums: Value, inputs: Value, weights: Value) -> Value:
    products = inputs.apply("arith.extsi", to="i32") * weights.apply("arith.extsi", to="i32")
    even, odd = (products.shuffle(products, range(first, products.lanes, 2)) for first in (0, 1))
    return sums + even + odd


INSTRUCTIONS = InstructionSet("i16", "i16", _multiply_add)
