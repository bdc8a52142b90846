"""A single row times constant weights, which waits for memory.

It takes a panel from each quarter of the weights at once. Four long sequences that are left to the
hardware's prefetcher arrive faster than one, and faster than any that the code asks for.
"""

from collections.abc import Callable, Iterator, Sequence

from ....models.kernels.processor import Processor
from ..code import Code
from ..fused import Fused
from ..register_tile import multiply_together
from ..registers import Index, Pointer
from ..sharing import share_of
from .panels import PanelReader, Panels, panel_widths

SEQUENCES = 4
_SPARE_REGISTERS = 3


def cases(code: Code, rows: Index) -> Iterator[bool]:
    """Code for a single row and for more, as far as each can occur."""
    return iter([rows == 1]) if isinstance(rows, int) else code.either(rows.compare("==", 1))


def write(
    code: Code,
    epilogue: Fused,
    columns: tuple[int, int],
    sequences: int,
    multiply: Callable[[Sequence[Index], Pointer], None],
) -> None:
    """`columns` are the layer's and a panel's. `multiply` stores some panels' sums side by side."""
    (total, width), sums = columns, code.scratch(sequences * columns[1], "f32")
    panels = -(-total // width)
    apart = -(-panels // sequences)
    for first in share_of(code, apart):
        multiply([code.least(first + i * apart, panels - 1) for i in range(sequences)], sums)
        for panel in code.range(first, panels, apart):
            for lanes in panel_widths(code, total, width, panel):
                found = sums.at(panel // apart * width).load(lanes)
                epilogue.store(0, panel * width, lanes, {"sums": found})


def suits_floats(panels: Panels) -> bool:
    """With few panels, most sequences would repeat the last."""
    return panels.kernel.is_one_float_matrix and panels.count >= 2 * SEQUENCES


def write_floats(
    code: Code, epilogue: Fused, panels: Panels, weights: PanelReader, processor: Processor
) -> None:
    kernel, width, lanes = panels.kernel, panels.columns, processor.lanes_for(panels.columns)
    fitting = (processor.hardware.registers - _SPARE_REGISTERS) // (width // lanes)

    def multiply(numbers: Sequence[Index], sums: Pointer) -> None:
        operands = [(code.input("image", "f32"), weights.as_stored(0, x)) for x in numbers]
        depth = kernel.fixed_depth
        tiles = multiply_together(code, panels.multiplier, operands, depth, width, lanes)
        for i, tile in enumerate(tiles):
            tile.store(sums.at(i * width))

    write(code, epilogue, (kernel.fixed_columns, width), max(min(SEQUENCES, fitting), 1), multiply)
