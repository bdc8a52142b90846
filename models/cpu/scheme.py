"""A CPU scheme, and the rules that it must keep. IREE checks almost none of them."""

from math import lcm, prod
from typing import Literal

from pydantic import Field

from ..fusion import fully_linked
from ..scheme import Scheme, TileList, spans, wrong_shape
from ..signature import Signature
from ..values import Hyphenated

# Compile time grows with the unrolled tile, to hours for large ones.
MAX_VECTOR_ELEMENTS = 8192


class TileSizes(Hyphenated):
    distribution: TileList = Field(description="One thread's share at a time.")
    cache: TileList | None = Field(default=None, description="Blocks within that share.")
    vector: TileList | None = Field(
        default=None, description="The unrolled tile; absent keeps IREE's."
    )
    fused: TileList | None = Field(
        default=None, description="The unrolled tile of the ops after the root."
    )


class CpuScheme(Scheme):
    tile_sizes: TileSizes
    loop_order: TileList | None = Field(
        default=None, description="The loops over vector tiles, outermost first."
    )
    remainder: Literal["peel", "mask"] = "peel"

    def levels(self) -> dict[str, tuple[int, ...]]:
        return {level: tiles for level, tiles in self.tile_sizes if tiles is not None}

    @property
    def main_tiles(self) -> tuple[int, ...]:
        return self.tile_sizes.vector or self.tile_sizes.distribution

    def switches(self) -> dict[str, str]:
        order = {"loop-order": f"order {list(self.loop_order)}"} if self.loop_order else {}
        return {**order, "remainder": self.remainder}


def vector_spans(signature: Signature, tiles: TileSizes) -> tuple[int, ...]:
    """The unrolled tile as it acts: a loop or an outer tile that is shorter unrolls fully."""
    covered = spans(tiles.distribution, signature.sizes)
    for inner in (tiles.cache, tiles.vector):
        covered = spans(inner, covered) if inner else covered
    return covered


def has_free_vectors(signature: Signature) -> bool:
    """Packed layouts fix the vector tile, and a reshape hides how fused ops would share one."""
    return fully_linked(signature) and "mmt4d" not in signature.kind


def distribution_step(signature: Signature) -> int:
    """A fused pack or unpack can only be cut between its tiles."""
    if signature.kind == "pack" or "mmt4d" in signature.kind:
        return 1
    return lcm(*(tile for op in signature.ops if op.packing for tile in op.packing.tiles))


def violation(signature: Signature, scheme: CpuScheme) -> str | None:
    return (
        wrong_shape(signature, scheme)
        or _distribution_violation(signature, scheme.tile_sizes)
        or _order_violation(signature, scheme)
        or _vector_violation(signature, scheme.tile_sizes)
    )


def _distribution_violation(signature: Signature, tiles: TileSizes) -> str | None:
    step = distribution_step(signature)
    outer = spans(tiles.distribution, signature.sizes)
    for loop, (tile, size) in enumerate(zip(tiles.distribution, signature.sizes, strict=True)):
        if tile and loop in signature.reductions:
            return f"loop {loop} is a reduction, which cannot be distributed"
        if tile > size:
            return f"distribution tile {tile} exceeds the {size} iterations of loop {loop}"
        if tile % step and tile != size:
            return f"distribution tile {tile} cuts through packed tiles of {step}"
        if tile and "mmt4d" in signature.kind and loop >= len(signature.loops) - 3:
            return f"loop {loop} lies inside a packed tile, which cannot be distributed"
        if tiles.cache and tiles.cache[loop] and loop in signature.reductions:
            return f"loop {loop} is a reduction, whose cache tiles IREE cannot vectorize"
        if tiles.cache and tiles.cache[loop] > outer[loop]:
            return f"cache tile {tiles.cache[loop]} exceeds the tile around it on loop {loop}"
    return None


def _order_violation(signature: Signature, scheme: CpuScheme) -> str | None:
    order = scheme.loop_order
    if order is None:
        return None
    if sorted(order) != list(range(len(signature.loops))):
        return f"loop-order must name each of the {len(signature.loops)} loops once"
    if any(order[loop] != loop for loop in signature.reductions):
        return "loop-order moves a reduction loop, which carries a dependence"
    runs = _ascending_runs(signature, order)
    if len(runs) > 2:
        return "loop-order can move one group of loops outward, each group keeping its order"
    tiles = scheme.tile_sizes
    if len(runs) == 2 and (tiles.cache or tiles.vector is None or signature.windows):
        return "loop-order needs a vector tile, and goes with no cache tile and no convolution"
    return None


def _ascending_runs(signature: Signature, order: tuple[int, ...]) -> list[list[int]]:
    runs: list[list[int]] = []
    for loop in (loop for loop in order if loop in signature.parallel):
        if not runs or loop < runs[-1][-1]:
            runs.append([])
        runs[-1].append(loop)
    return runs


def cache_tiles(signature: Signature, scheme: CpuScheme) -> tuple[int, ...] | None:
    """IREE accepts a loop interchange and ignores it. One vector tile as a cache tile moves a
    loop outward instead."""
    runs = _ascending_runs(signature, scheme.loop_order or ())
    if len(runs) < 2:
        return scheme.tile_sizes.cache
    vector = vector_spans(signature, scheme.tile_sizes)
    return tuple(tile if loop in runs[0] else 0 for loop, tile in enumerate(vector))


def _vector_violation(signature: Signature, tiles: TileSizes) -> str | None:
    if tiles.vector is None:
        return "cache and fused tiles need a vector tile" if tiles.cache or tiles.fused else None
    if not has_free_vectors(signature):
        return "this dispatch's layout fixes its vector tile; give a distribution tile only"
    vector = vector_spans(signature, tiles)
    for loop, (tile, size) in enumerate(zip(tiles.vector, signature.sizes, strict=True)):
        if min(tile, size) > vector[loop]:
            return f"vector tile {tile} exceeds the tile around it on loop {loop}"
    if prod(vector) > MAX_VECTOR_ELEMENTS:
        return (
            f"the vector tile unrolls {prod(vector)} elements; the limit is {MAX_VECTOR_ELEMENTS}"
        )
    if tiles.fused and any(fused > root for fused, root in zip(tiles.fused, vector, strict=True)):
        return "the fused tile exceeds the vector tile"
    if sum(vector[loop] > 1 for loop in signature.windows) > 1:
        return "the vector tile must leave a 1-D convolution: unroll one filter loop at most"
    if signature.windows and (tiles.cache or tiles.fused):
        return "IREE's convolution pipeline has no cache or fused level"
    return None
