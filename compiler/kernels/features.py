"""What `sflt` counts of a kernel's scheme, and what `svrcyc` learns from."""

from math import log, log2
from typing import get_args

from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, Variant
from ...models.roofline import over_direct, run_share
from ...models.scheme import ceil_div
from .costs import tile_vectors
from .ranking import cycles
from .tiling import block_rows

_FAMILIES = ("matmul", "attention", "channelwise")


def counts(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> tuple[float, ...]:
    """A thread's multiplications, the loads for each, and how badly a block fits the cache."""
    rows, columns, depth = kernel.sizes
    height, vectors = scheme.tile_rows, tile_vectors(scheme, processor)
    covered = ceil_div(columns, scheme.tile_columns) * scheme.tile_columns
    covered = columns if scheme.variant == "dots" else covered  # Its vectors run along the depth.
    share, _ = over_direct(scheme.variant, run_share(kernel))
    busy = min(scheme.workgroups, processor.threads)
    block_bytes = 4 * min(block_rows(rows, scheme), rows) * depth
    return (
        covered * share / busy,
        (height + vectors) / (height * vectors),
        abs(log(block_bytes / (processor.hardware.l2_bytes / 4))),
    )


def features(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> list[float]:
    """Sizes are in bytes, not in shares of a cache: the caches' sizes may be what is wrong."""
    rows, columns, depth = kernel.sizes
    terms = cycles(kernel, scheme, processor)
    block, steps = min(block_rows(rows, scheme), rows), scheme.block_depth or depth
    return [
        *(term / sum(terms.values()) for term in terms.values()),
        *(float(kernel.family == family) for family in _FAMILIES),
        *(float(scheme.variant == variant) for variant in get_args(Variant)),
        float(kernel.element == "f32"),
        scheme.tile_rows,
        tile_vectors(scheme, processor),
        scheme.tile_rows * tile_vectors(scheme, processor),
        float(scheme.block_depth > 0),
        log2(scheme.unrolled),
        log2(scheme.workgroups),
        log2(4 * block * depth),
        log2(4 * block * columns),
        log2(4 * steps * scheme.tile_columns),
        log2(ceil_div(rows, block)),
    ]
