"""How a scheme cuts a kernel's loops. The generators and the cost model both go by this."""

from math import prod

from ..scheme import ceil_div
from .families import Matmul
from .processor import Processor
from .program import typical
from .scheme import KernelScheme, Variant

MOST_UNSTAGED_ROWS = 3
"""Up to so many rows each read 4-bit weights as they are stored."""
LEAST_PAIRED_ROWS = 32
"""Fewer rows wait for their weights to be read, and gain nothing from fewer multiplications."""
_MOST_PIECES = 32


def pieces_a_share(units: int | None, workgroups: int, threads: int) -> int:
    """Into how many pieces a workgroup's work is cut, for others to take some.

    With more workgroups than threads, IREE hands an idle thread a whole one instead. Units that
    only the run time tells are None.
    """
    if not 1 < workgroups <= threads:
        return 1
    return _MOST_PIECES if units is None else min(ceil_div(units, workgroups), _MOST_PIECES)


def widens_bytes(kernel: Matmul, processor: Processor) -> bool:
    """Whether constant bytes that are multiplied as 16-bit words are still stored as bytes.

    That halves what few rows wait for. Many rows would rather not widen them.
    """
    few = not isinstance(kernel.rows, int) or kernel.rows < LEAST_PAIRED_ROWS
    as_words = kernel.weights == "i8" and processor.step_depth(kernel) == 2
    return as_words and kernel.constant_weights and few and not kernel.windows


def widens_floats(kernel: Matmul) -> bool:
    return kernel.weights in ("f16", "bf16")


def sums_weights_as_it_runs(kernel: Matmul) -> bool:
    """Under Strassen's variant. Stored sums of 16-bit weights would need 32 bits."""
    return not kernel.constant_weights or widens_floats(kernel)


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


def product_rows(kernel: Matmul, variant: Variant) -> int:
    """What the register tiles cover: rows or pixels, Strassen's pairs, or Winograd's squares."""
    if variant.startswith("winograd"):
        squares = (ceil_div(window.outputs, int(variant[-1])) for window in kernel.windows)
        return typical(kernel.rows) * prod(squares)
    return ceil_div(kernel.sizes[0], 2 if variant == "strassen" else 1)


def padded_pixels(kernel: Matmul, scheme: KernelScheme) -> int:
    """What whole tiles cover of a channels-first result, from its first pixel to its last."""
    down, across = kernel.windows
    span = (down.outputs - 1) * across.padded + across.outputs
    return ceil_div(span, scheme.tile_columns) * scheme.tile_columns


def strassen_depth(kernel: Matmul) -> int:
    """The steps of one of the seven products: half the channels of every tap."""
    return kernel.taps * kernel.depth // 2
