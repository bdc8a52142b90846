"""NEON's products of bytes. `sdot` and `udot` need the feature dotprod, and the others i8mm.

A dot product adds four products to each lane, and can take its inputs from one lane of a register.
A matrix product adds eight.
"""

from dataclasses import replace

from ..registers import Register
from .instruction_set import InstructionSet, MultiplyAdd


def _instruction(name: str) -> MultiplyAdd:
    def multiply_add(sums: Register, inputs: Register, weights: Register) -> Register:
        return sums.code.intrinsic(f"aarch64.neon.{name}", [sums, inputs, weights], like=sums)

    return multiply_add


def _commuted(name: str) -> MultiplyAdd:
    """LLVM takes only the last operand from a lane."""
    return lambda sums, inputs, weights: _instruction(name)(sums, weights, inputs)


SDOT = InstructionSet("i8", "i8", _commuted("sdot"), _commuted("sdot"), spare_registers=1)
UDOT = replace(SDOT, inputs="u8", weights="u8", multiply_add=_commuted("udot"))
USDOT = replace(SDOT, inputs="u8", multiply_add=_instruction("usdot"))
SMMLA = replace(SDOT, multiply_add=_instruction("smmla"), multiplies_matrices=True, cost=0.5)
USMMLA = replace(SMMLA, inputs="u8", multiply_add=_instruction("usmmla"))
