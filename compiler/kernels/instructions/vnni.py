"""AVX-512 VNNI and AVX-VNNI: four products of an unsigned and a signed byte in each lane."""

from ..registers import Register
from .instruction_set import InstructionSet


def _multiply_add(sums: Register, inputs: Register, weights: Register) -> Register:
    name = f"x86.avx512.vpdpbusd.{32 * sums.lanes}"
    return sums.code.intrinsic(name, [sums, inputs, weights], like=sums)


def _add_code_products(sums: Register, inputs: Register, codes: Register) -> Register:
    """The codes are the unsigned operand."""
    return _multiply_add(sums, codes, inputs)


INSTRUCTIONS = InstructionSet("u8", "i8", _multiply_add, _add_code_products)
