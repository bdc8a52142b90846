"""How many cache lines a loop nest moves into each level of cache.

Going outward through the nest, data is reused for as long as one iteration's footprint fits the
cache. From the first loop at which it does not, every iteration loads its footprint again.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod

from ..elements import width
from ..scheme import ceil_div
from ..signature import Operand, Signature, strides_of
from .hardware import CpuHardware
from .kernel import Events, Tile

LINE_BYTES = 64
# Caches are taken to be 8-way, so addresses an eighth of the cache apart compete for one set.
_WAYS = 8
_PAGE_BYTES = 4096


def traffic_events(signature: Signature, hardware: CpuHardware, levels: Sequence[Tile]) -> Events:
    """`levels` holds the iterations that a tile covers, from the vector tile outward."""
    operands = [x for x in signature.inputs if x.in_memory] + [signature.result]
    moved = {"l2": (0.0, 0.0), "memory": (0.0, 0.0)}
    capacities = {"l2": hardware.l1_bytes, "memory": hardware.l2_bytes}
    inner_fits = dict.fromkeys(moved, True)
    for covered in _growing_tiles(signature, levels):
        prints = [_footprint(operand, covered) for operand in operands]
        times = prod(size / tile for size, tile in zip(signature.sizes, covered, strict=True))
        for source, capacity in capacities.items():
            if inner_fits[source]:
                lines = sum(runs * length for runs, length, _ in prints)
                # Hardware prefetch follows a run of lines, and starts anew at the next.
                jumps = sum(runs for runs, _, stride in prints if stride >= _PAGE_BYTES // 4)
                moved[source] = (lines * times, jumps * times)
                inner_fits[source] = sum(_occupied(*p, capacity) for p in prints) <= capacity
        if not inner_fits["memory"]:
            break
    return {
        "l2_line": moved["l2"][0],
        "l2_jump": moved["l2"][1],
        "memory_line": moved["memory"][0],
        "memory_jump": moved["memory"][1],
        "cold_jump": _cold_jumps(signature, levels[0]),
    }


def _growing_tiles(signature: Signature, levels: Sequence[Tile]) -> Iterator[Tile]:
    """What is covered after each loop of the nest, innermost first."""
    covered = list(levels[0])
    yield tuple(covered)
    steps = [(loop, signature.sizes[loop]) for loop in reversed(signature.reductions)]
    for level in (*levels[1:], signature.sizes):
        steps += [(loop, level[loop]) for loop in reversed(signature.parallel)]
    for loop, size in steps:
        if size > covered[loop]:
            covered[loop] = size
            yield tuple(covered)


def _footprint(operand: Operand, covered: Tile) -> tuple[int, int, int]:
    """The number of contiguous runs, the lines in each, and the bytes from one to the next."""
    run, runs, stride, pitch = width(operand.type), 1, 0, width(operand.type)
    for size, index in zip(reversed(operand.shape), reversed(operand.map), strict=True):
        extent = min(
            size, 1 + sum((covered[i] - 1) * step for i, step in strides_of(index).items())
        )
        if run == pitch:
            run *= extent
        elif extent > 1:
            runs, stride = runs * extent, stride or pitch
        pitch *= size
    return runs, ceil_div(run, LINE_BYTES), stride


def _occupied(runs: int, lines: int, stride: int, capacity: int) -> int:
    """Runs that lie a power of two apart crowd into few sets, as if they were that long."""
    crowding = gcd(stride, min(capacity // _WAYS, _PAGE_BYTES)) if runs > _WAYS else 0
    return runs * max(lines * LINE_BYTES, crowding)


def _cold_jumps(signature: Signature, vector: Tile) -> float:
    """The first pass over an operand waits for memory wherever the prefetcher cannot follow."""
    sweep = tuple(
        size if i in signature.reductions else vector[i] for i, size in enumerate(signature.sizes)
    )
    jumps = 0.0
    for operand in (x for x in signature.inputs if x.in_memory):
        runs, lines, _ = _footprint(operand, sweep)
        jumps += operand.bytes / LINE_BYTES / lines if runs > 2 * _WAYS else 0
    return jumps
