"""How a scheme cuts a kernel's loops. The generators and the cost model both go by this."""

from math import prod

from ..scheme import ceil_div
from .families import Matmul
from .program import typical
from .scheme import KernelScheme


def block_rows(rows: int, scheme: KernelScheme) -> int:
    """The rows of one block, which is a whole number of register tiles."""
    return scheme.block_rows or ceil_div(rows, scheme.tile_rows) * scheme.tile_rows


def tile_heights(rows: int | None, full: int) -> list[int]:
    """The heights of register tile that a loop needs code for, the lowest first.

    With rows known only at run time (None), a single row still runs as a matrix-vector product.
    """
    if rows is None:
        return sorted({1, ceil_div(full, 2), full})
    return sorted({rows % full, full * (rows >= full)} - {0})


def winograd_squares(kernel: Matmul, side: int) -> int:
    """How many squares of that side cover the output."""
    return typical(kernel.rows) * prod(ceil_div(w.outputs, side) for w in kernel.windows)


def product_rows(kernel: Matmul, scheme: KernelScheme) -> int:
    """The rows that the register tiles cover: pixels, or Winograd's squares."""
    side = scheme.winograd_side
    return winograd_squares(kernel, side) if side else kernel.sizes[0]
