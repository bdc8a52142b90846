"""Gives a scheme other tiles for the larger sizes at which its own are predicted to lose."""

from collections.abc import Sequence
from math import isqrt

from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import MAX_RANGES, KernelScheme, RowRange
from .families import family_of
from .ranking import ranked, total_cycles, violation

_LEAST_GAIN = 1.05
"""A range has code of its own, which takes as long to compile as another kernel."""


def with_ranges(
    kernel: Kernel, scheme: KernelScheme, larger: Sequence[Kernel], processor: Processor
) -> KernelScheme:
    """`larger` holds the kernel at other sizes. A range starts halfway to its size, by ratio."""
    if scheme.ranges is not None or not family_of(kernel).shares_weights(kernel, scheme, scheme):
        return scheme
    ranges, current, rows = list[RowRange](), scheme, kernel.sizes[0]
    for sized in sorted(larger, key=lambda x: x.sizes[0]):
        if sized.sizes[0] <= rows:
            continue
        start, rows = isqrt(rows * sized.sizes[0]) + 1, sized.sizes[0]
        best = _best_range(kernel, scheme, sized, start, processor)
        if best is None or len(ranges) == MAX_RANGES:
            continue
        before, after = (
            total_cycles(sized, x, processor) for x in (current, scheme.in_range(best))
        )
        if before > _LEAST_GAIN * after:
            ranges, current = [*ranges, best], scheme.in_range(best)
    return KernelScheme.model_validate(scheme.to_json() | {"ranges": ranges or None})


def _best_range(
    kernel: Kernel, scheme: KernelScheme, sized: Kernel, start: int, processor: Processor
) -> RowRange | None:
    alike = (
        RowRange(from_rows=start, variant=x.variant, tile_sizes=x.tile_sizes)
        for x in ranked(sized, processor)
        if family_of(kernel).shares_weights(kernel, scheme, x)
    )
    return next((x for x in alike if not violation(kernel, scheme.in_range(x), processor)), None)
