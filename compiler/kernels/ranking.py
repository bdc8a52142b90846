"""Which of a kernel's schemes are legal, what each should cost, and which are worth trying."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, Variant
from ...models.space import Terms
from ...models.values import memoized
from .costs import L2_BYTES_A_CYCLE, shared_cycles
from .families import family_of
from .tiling import MAX_UNROLLED, TileShape, unshared_scheme

_MOST_VECTORS = 64
_WORKGROUPS_A_THREAD = (1, 4)
_FAVOURITES, _FAVOURITES_A_TILE = 24, 4


def violation(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> str | None:
    if scheme.ranges:
        return _ranges_violation(kernel, scheme, processor)
    rows, columns, unrolled = scheme.tile_sizes.vector
    lanes = processor.lanes_for(max(columns, 1))
    if not rows or not columns or not 1 <= unrolled <= MAX_UNROLLED:
        return f"a vector tile needs rows, columns, and 1 to {MAX_UNROLLED} unrolled steps"
    if columns % lanes:
        return f"the vector tile's {columns} columns are no multiple of {lanes} lanes"
    if rows * columns // lanes > _MOST_VECTORS:
        return f"the vector tile has over {_MOST_VECTORS} vectors"
    if scheme.block_rows % rows:
        return f"a block of {scheme.block_rows} rows is no multiple of the vector tile's {rows}"
    family = family_of(kernel)
    if scheme.variant not in family.variants:
        return f"{kernel.name} has no variant {scheme.variant}"
    if scheme.options and not family.options:
        return f"{kernel.name} takes no {min(scheme.options)}"
    return family.violation(kernel, scheme, processor)


def cycles(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> Terms:
    work = family_of(kernel).work(kernel, scheme, processor)
    return shared_cycles(kernel, work, scheme, processor)


def total_cycles(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> float:
    return sum(cycles(kernel, scheme, processor).values())


def least_cycles(kernel: Kernel, processor: Processor) -> Terms:
    """What the arithmetic units and the caches allow at best, for the direct variant."""
    each = processor.lanes * processor.hardware.vector_pipes * processor.threads
    each *= family_of(kernel).products_a_lane(kernel, processor)
    return {
        "arithmetic": prod(kernel.sizes) * kernel.repeats / each,
        "memory": kernel.memory_bytes / L2_BYTES_A_CYCLE / processor.threads,
    }


@memoized(1024)
def ranked(kernel: Kernel, processor: Processor) -> list[KernelScheme]:
    """All candidates, the lowest predicted time first."""
    family = family_of(kernel)
    sized = family.ranked_as(kernel)
    schemes = [
        scheme
        for variant in family.variants
        for tile in family.tiles(sized, variant, processor)
        for scheme in _with_tile(sized, variant, tile, processor)
        if not violation(kernel, scheme, processor)
    ]
    schemes = sorted(
        dict.fromkeys(schemes), key=lambda scheme: total_cycles(sized, scheme, processor)
    )
    return family.shortlist(kernel, schemes, processor)


@memoized(1024)
def unlike_favourites(kernel: Kernel, processor: Processor) -> list[KernelScheme]:
    """The best of `ranked` in its order, less those that differ little from a better one."""
    by_kind, of_tile = dict[object, KernelScheme](), Counter[object]()
    for x in ranked(kernel, processor):
        tile = (x.variant, x.tile_rows, x.tile_columns)
        kind = (tile, x.block_rows.bit_length() // 2, *x.tile_sizes.cache[1:], x.workgroups)
        if kind not in by_kind and of_tile[tile] < _FAVOURITES_A_TILE:
            by_kind[kind] = x
            of_tile[tile] += 1
    return list(by_kind.values())[:_FAVOURITES]


def with_options(kernel: Kernel, processor: Processor) -> list[KernelScheme]:
    """The favourite of each variant, with each of the options that it can take."""
    best = {x.variant: x for x in reversed(ranked(kernel, processor))}.values()
    changed = (x.model_copy(update=y) for x in best for y in family_of(kernel).options)
    return [x for x in changed if not violation(kernel, x, processor)]


def best_with(kernel: Kernel, tile: TileShape, processor: Processor) -> KernelScheme:
    """The direct scheme with this register tile and the best blocks, legal or not."""
    if violation(kernel, plain := unshared_scheme("direct", tile), processor):
        return plain
    schemes = _with_tile(kernel, "direct", tile, processor)
    return min(schemes, key=lambda scheme: total_cycles(kernel, scheme, processor))


def _ranges_violation(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> str | None:
    (first, *others), starts = scheme.by_range, [x.from_rows for x in scheme.ranges or ()]
    if starts != sorted(set(starts)):
        return "each range must start at more rows than the one before it"
    if not all(family_of(kernel).shares_weights(kernel, first, x) for x in others):
        return (
            "ranges need a product with a dynamic count of rows, and share its weights: they must"
            " agree in the tile's columns, the block's depth and the variant"
        )
    return next(filter(None, (violation(kernel, x, processor) for x in (first, *others))), None)


def _with_tile(
    kernel: Kernel, variant: Variant, tile: TileShape, processor: Processor
) -> Iterator[KernelScheme]:
    for block in family_of(kernel).blocks(kernel, variant, tile, processor):
        yield from _shares(kernel, unshared_scheme(variant, tile, block), processor)


def _shares(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> list[KernelScheme]:
    """One workgroup, which wakes no thread, and some for each thread."""
    threads, units = processor.threads, family_of(kernel).work(kernel, scheme, processor).units
    counts = {min(threads * each, units) for each in _WORKGROUPS_A_THREAD if threads > 1}
    if kernel.may_grow:
        counts = {max(count, threads) for count in counts} or {1}
    else:
        counts.add(1)
    return [scheme.model_copy(update={"workgroups": count}) for count in sorted(counts)]
