"""The outer loop of the products that prepare their inputs before they multiply them."""

from collections.abc import Callable, Iterator

from ..code import Code, ceil_div, digits
from ..registers import Index
from ..sharing import share_of


def prepared_blocks(
    code: Code, rows: Index, block_rows: int, panels: int, prepare: Callable[[Index, Index], None]
) -> Iterator[tuple[Index, Index, Index]]:
    """A workgroup's share of blocks times panels: each one's first row, count of rows and panel.

    `prepare` gets a block's first row and each row's place in it, once for all the block's panels.
    """
    blocks, prepared = ceil_div(rows, block_rows), code.variable(code.index(-1))
    for unit in share_of(code, blocks * panels):
        block, panel = digits(unit, [blocks, panels])
        first = block * block_rows
        count = code.least(block_rows, rows - first)
        with code.when(prepared.get().compare("!=", block)):
            prepared.set(code.index(block))
            for row in code.range(0, count):
                prepare(first, row)
        yield first, count, panel
