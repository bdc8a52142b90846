"""What a kernel must know to multiply bytes with one instruction set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..code import Register


@dataclass(frozen=True)
class InstructionSet:
    inputs: Literal["u8", "i8", "i16"]
    """What the instruction takes from the image. Bytes of the other sign are moved by 128."""
    weights: Literal["i8", "i16"]
    multiply_add: Callable[[Register, Register, Register], Register]
    """To each i32 lane of the sums, adds the products of the inputs and weights in that lane."""
    add_code_products: Callable[[Register, Register, Register], Register]
    """Likewise for signed bytes and 4-bit codes, up to eight times before `code_sums`."""
    code_sums: Callable[[Register], Register] = lambda sums: sums
