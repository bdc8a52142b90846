"""AVX-512 VNNI and AVX-VNNI: four products of an unsigned and a signed byte in each lane."""

from ..code import Value
from .instruction_set import InstructionSet


def _multiply_add(sums: Value, inputs: Value, weights: Value) -> Value:
    name = f"x86.avx512.vpdpbusd.{32 * sums.lanes}"
    return sums.code.intrinsic(name, [sums, inputs, weights], like=sums)


INSTRUCTIONS = InstructionSet("u8", "i8", _multiply_add)
