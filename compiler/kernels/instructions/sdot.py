"""NEON with the dot-product extension: four products of signed bytes in each lane."""

from ..code import Register
from .instruction_set import InstructionSet


def _multiply_add(sums: Register, inputs: Register, weights: Register) -> Register:
    return sums.code.intrinsic("aarch64.neon.sdot", [sums, inputs, weights], like=sums)


INSTRUCTIONS = InstructionSet("i8", "i8", _multiply_add, _multiply_add)
