"""Sums up a core's loops: which touch the stack, and how near the peak the main ones come.

A kernel's main loop is that of its full register tile. Lower tiles serve the last few rows, and
borders. A kernel that is unrolled over its whole depth has none.
"""

from collections import defaultdict
from statistics import median

from benchmarks.tables import print_table

_PRODUCTS = ("matmul", "attention", "channelwise", "recurrence")
_LEAST_SIDES = 3, 8
"""With fewer rows or columns, a load serves too few products for any code to reach the peak."""


def kind_of(kernel):
    if kernel.family != "matmul":
        return kernel.name
    rows, columns, _ = kernel.sizes
    is_tiled_for_them = kernel.has_fixed_rows or kernel.windows
    is_thin = (is_tiled_for_them and rows < _LEAST_SIDES[0]) or columns < _LEAST_SIDES[1]
    return "under 3 rows or 8 columns" if is_thin else "matmul or convolution"


def main_loops(found):
    """Each kernel's, with its simulation."""
    main = {}
    for _, kernel, scheme, loop, simulated in found:
        # One row of a product may be summed in several parts, to as many sums as a full tile's.
        is_tile = kernel.family != "matmul" or not _is_one_row(scheme, loop)
        size = loop.carried_sums, loop.products / len(loop.lines)
        if is_tile and size > main.get(kernel, [(0, 0)])[0]:
            main[kernel] = size, simulated
    return {kernel: simulated for kernel, (_, simulated) in main.items()}


def _is_one_row(scheme, loop):
    """Such a loop takes one step of each sum a turn, where a full tile's unrolls several."""
    return scheme.tile_rows > 1 < scheme.unrolled and len(loop.multiplications) == loop.carried_sums


def print_summary(found):
    shares = defaultdict(list)
    products = [x for x in found if x[1].family in _PRODUCTS and x[3].carried_sums]
    for kernel, simulated in main_loops(products).items():
        shares[kind_of(kernel)].append(simulated.share_of_peak)
    rows = (
        [kind, len(x), *(f"{pick(x):.0%}" for pick in (min, median)), sum(y < 0.895 for y in x)]
        for kind, x in sorted(shares.items())
    )
    print_table(["main loops, simulated", "kernels", "lowest", "median", "under 90%"], rows)
    summing, in_all = (sum(x[3].stack_accesses > 0 for x in loops) for loops in (products, found))
    print(f"Of {len(products)} loops that sum products, {summing} touch the stack.")
    others = len(found) - len(products)
    print(f"Of {others} others, which evaluate functions or transforms, {in_all - summing} do.\n")
