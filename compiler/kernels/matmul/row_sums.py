"""The sum of a row's inputs, which weights need that have a zero point or were moved by 128."""

from collections.abc import Iterable

from ....models.kernels.matmul import Matmul
from ..code import Code
from ..fused import across, reduced
from ..multipliers import ByteMultiplier
from ..registers import Index, Pointer, Register

_VECTORS_A_TURN = 8


def row_sum(code: Code, kernel: Matmul, taps: Iterable[Pointer], lanes: int) -> Register:
    """`taps` is the code of a loop, which gives each tap's inputs."""
    widen = "arith.extui" if kernel.input == "u8" else "arith.extsi"
    total = code.variable(code.constant(0, "i32"))
    for inputs in taps:

        def terms(at: Index, lanes: int, inputs: Pointer = inputs) -> list[Register]:
            return [inputs.at(at).load(lanes).apply(widen, to="i32")]

        [part] = reduced(code, ["sum"], kernel.fixed_depth, 2 * lanes, terms, "i32")
        total.set(total.get() + part)
    return total.get()


def row_sum_by_products(
    code: Code, kernel: Matmul, taps: Iterable[Pointer], lanes: int, multiplier: ByteMultiplier
) -> Register:
    """The same as a dot product with ones, for a depth of whole vectors."""
    totals = [code.variable(code.constant(0, "i32", lanes)) for _ in range(_VECTORS_A_TURN)]
    ones, each = code.constant(0x01010101, "i32", lanes), 4 * lanes
    turns, rest = divmod(kernel.fixed_depth // each, _VECTORS_A_TURN)

    def add(start: Pointer, vectors: int) -> None:
        for i, total in enumerate(totals[:vectors]):
            total.set(multiplier.multiply_add(total.get(), start.at(i * each).load(each), ones))

    for inputs in taps:
        for turn in code.range(0, turns):
            add(inputs.at(turn * (_VECTORS_A_TURN * each)), _VECTORS_A_TURN)
        add(inputs.at(turns * _VECTORS_A_TURN * each), rest)
    first, *others = (total.get() for total in totals)
    return across(sum(others, first), Register.__add__)
