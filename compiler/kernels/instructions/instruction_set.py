"""What a kernel must know to multiply bytes with one instruction set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..registers import Register

MultiplyAdd = Callable[[Register, Register, Register], Register]
"""From the sums, the inputs and the weights to the new sums."""


@dataclass(frozen=True)
class InstructionSet:
    inputs: Literal["u8", "i8", "i16"]
    """What the instruction takes from the image. Bytes of the other sign are moved by 128."""
    weights: Literal["u8", "i8", "i16"]
    """Likewise."""
    multiply_add: MultiplyAdd
    """To each i32 lane of the sums, adds the products of the inputs and weights in that lane."""
    add_code_products: MultiplyAdd
    """Likewise for signed bytes and 4-bit codes, up to eight times before `code_sums`."""
    code_sums: Callable[[Register], Register] = lambda sums: sums
    multiplies_matrices: bool = False
    """Whether `multiply_add` instead takes 8 bytes of 2 rows and 2 columns, for 2x2 sums."""
    cost: float = 1
    """The instructions that take one vector of sums through one step."""
    spare_registers: int = 2
    """What a tile needs besides its sums and its operands: for constants, and for a product."""
