"""The arithmetic of one step of a register tile. It takes 32 bits of weights for each column."""

from dataclasses import dataclass
from typing import Protocol

from ...models.elements import ElementType
from ...models.kernels.description import InputType
from .functions import fma
from .instructions.instruction_set import InstructionSet
from .registers import Pointer, Register

_SIGN_BITS = 0x80808080 - 2**32


class Multiplier(Protocol):
    @property
    def depth(self) -> int:
        """How many inputs of a row a step takes."""
        ...

    @property
    def sum_type(self) -> ElementType: ...

    @property
    def multiplies_matrices(self) -> bool:
        """Whether a column's weights lie together for two steps, and not for one."""
        ...

    def inputs(self, row: Pointer, count: int, lanes: int) -> Register:
        """The next `count` inputs of a row, in every lane."""
        ...

    def steps(self, row: Pointer, count: int) -> Register:
        """A row's inputs for the next `count` steps, each step in a lane."""
        ...

    def multiply_add(self, sums: Register, inputs: Register, weights: Register) -> Register: ...


class FloatMultiplier:
    depth = 1
    sum_type: ElementType = "f32"
    multiplies_matrices = False

    def inputs(self, row: Pointer, count: int, lanes: int) -> Register:
        return row.load().broadcast(lanes)

    def steps(self, row: Pointer, count: int) -> Register:
        return row.load(count)

    def multiply_add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        is_narrow = weights.element != "f32"
        return fma(inputs, weights.apply("arith.extf", to="f32") if is_narrow else weights, sums)


@dataclass(frozen=True)
class _IntegerMultiplier:
    instructions: InstructionSet
    input: InputType

    @property
    def sum_type(self) -> ElementType:
        return "i32"

    @property
    def multiplies_matrices(self) -> bool:
        return self.instructions.multiplies_matrices

    def steps(self, row: Pointer, count: int) -> Register:
        return row.to("i32").load(count)

    def multiply_add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return self.instructions.multiply_add(sums, inputs, weights.bitcast(inputs.element))


class ByteMultiplier(_IntegerMultiplier):
    depth = 4

    @property
    def input_offset(self) -> int:
        """What is added to each input, to give it the sign that the instruction takes."""
        return {("i8", "u8"): 128, ("u8", "i8"): -128}.get(
            (self.input, self.instructions.inputs), 0
        )

    @property
    def weight_offset(self) -> int:
        """Likewise for each weight."""
        return 128 if self.instructions.weights == "u8" else 0

    def steps(self, row: Pointer, count: int) -> Register:
        words = super().steps(row, count)
        return words.apply("arith.xori", _SIGN_BITS) if self.input_offset else words

    def inputs(self, row: Pointer, count: int, lanes: int) -> Register:
        """Fewer bytes are joined as a scalar. In a vector, LLVM would share their zeros with the
        sums', and keep those to the 16 registers that its blend can name.
        """
        if count == self.depth:
            word = row.to("i32").load()
        else:
            first, *others = (row.at(i).load().apply("arith.extui", to="i32") for i in range(count))
            word = sum((byte * 256**i for i, byte in enumerate(others, 1)), first)
        spread = word.broadcast(lanes).bitcast("i8")
        return spread.apply("arith.xori", -128) if self.input_offset else spread


class WordMultiplier(_IntegerMultiplier):
    """Reads rows that were widened to 16 bits, which costs far less than widening at each step."""

    depth = 2

    def widened(self, inputs: Register) -> Register:
        return inputs.apply("arith.extui" if self.input == "u8" else "arith.extsi", to="i16")

    def inputs(self, row: Pointer, count: int, lanes: int) -> Register:
        """A last, odd step also reads the word after its row. The weight for that one is 0."""
        return row.to("i32").load().broadcast(lanes).bitcast("i16")
