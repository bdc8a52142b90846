"""A SPIR-V scheme, and the rules that it must keep. IREE checks only its shared memory."""

from math import prod
from typing import Literal

from pydantic import Field

from ..elements import width
from ..fusion import links
from ..scheme import Scheme, TileList, ceil_div, spans, wrong_shape
from ..signature import Signature
from ..values import Hyphenated
from .hardware import GpuHardware

Pipeline = Literal["vectorize", "promote", "subgroup-reduce", "distribute"]
# Compile time grows with the unrolled tile.
MAX_UNROLLED = 1024
GRID_AXES = 3


class GpuTileSizes(Hyphenated):
    workgroup: TileList
    thread: TileList = Field(description="What one thread unrolls.")
    reduction: TileList = Field(description="One step of the reduction loops.")


class GpuScheme(Scheme):
    tile_sizes: GpuTileSizes
    workgroup_size: TileList = Field(
        min_length=3, max_length=3, description="Threads in x, y and z."
    )
    pipeline: Pipeline = Field(
        default="vectorize", description="`promote` goes through shared memory."
    )

    def levels(self) -> dict[str, tuple[int, ...]]:
        return dict(self.tile_sizes)

    @property
    def main_tiles(self) -> tuple[int, ...]:
        return tuple(map(max, self.tile_sizes.thread, self.tile_sizes.reduction))

    def switches(self) -> dict[str, str]:
        return {"pipeline": self.pipeline}

    @property
    def threads(self) -> int:
        return prod(self.workgroup_size)


def threads_for(
    signature: Signature, workgroup: tuple[int, ...], thread: tuple[int, ...]
) -> tuple[int, ...]:
    """x runs along the last parallel loop, y and z along those before it."""
    counts = [workgroup[loop] // thread[loop] for loop in reversed(signature.parallel)]
    return (*counts, 1, 1, 1)[:GRID_AXES]


def workgroups(signature: Signature, scheme: GpuScheme) -> list[int]:
    """Along each parallel loop."""
    tile = spans(scheme.tile_sizes.workgroup, signature.sizes)
    return [ceil_div(signature.sizes[loop], tile[loop]) for loop in signature.parallel]


def shared_bytes(signature: Signature, scheme: GpuScheme) -> int:
    if scheme.pipeline != "promote":
        return 0
    tile = spans(
        tuple(map(max, scheme.tile_sizes.workgroup, scheme.tile_sizes.reduction)), signature.sizes
    )
    return sum(prod(tile[loop] for loop in x.loops) * width(x.type) for x in signature.inputs)


def threads_own_results(signature: Signature) -> bool:
    """IREE tiles the last op by position, so its loops must be the root's parallel ones."""
    leading = tuple(range(len(signature.parallel)))
    after = links(signature)[len(signature.before) + 1 :]
    simple = all(op.kind == "fill" for op in signature.before) and not signature.packing
    return simple and bool(leading) and signature.parallel == leading and set(after) <= {leading}


def is_matmul(signature: Signature) -> bool:
    ranks = len(signature.parallel) in (2, 3) and len(signature.reductions) == 1
    return ranks and signature.is_contraction and not signature.windows


def violation(signature: Signature, hardware: GpuHardware, scheme: GpuScheme) -> str | None:
    rules = _subgroup_violation if scheme.pipeline == "subgroup-reduce" else _thread_violation
    return (
        wrong_shape(signature, scheme)
        or _level_violation(signature, scheme.tile_sizes)
        or _hardware_violation(signature, hardware, scheme)
        or rules(signature, hardware, scheme)
    )


def _level_violation(signature: Signature, tiles: GpuTileSizes) -> str | None:
    for loop, size in enumerate(signature.sizes):
        if loop in signature.reductions and (tiles.workgroup[loop] or tiles.thread[loop]):
            return f"loop {loop} is a reduction, which cannot be distributed"
        if loop in signature.parallel and tiles.reduction[loop]:
            return f"loop {loop} is parallel, and has no reduction tile"
        tile = tiles.workgroup[loop] or tiles.reduction[loop]
        if tile == 0 or size % tile:
            return f"tile {tile} does not divide the {size} iterations of loop {loop}"
    return None


def _hardware_violation(
    signature: Signature, hardware: GpuHardware, scheme: GpuScheme
) -> str | None:
    if not 0 < scheme.threads <= hardware.most_threads:
        return f"a workgroup has {scheme.threads} threads; the limit is {hardware.most_threads}"
    if (used := shared_bytes(signature, scheme)) > hardware.shared_bytes:
        return f"it needs {used} bytes of shared memory; the limit is {hardware.shared_bytes}"
    counts = [count for count in workgroups(signature, scheme) if count > 1]
    if max([prod(counts[: 1 - GRID_AXES]), *counts]) > hardware.most_workgroups:
        return f"the grid has over {hardware.most_workgroups} workgroups along an axis"
    if scheme.threads % hardware.simd_width and (
        scheme.pipeline != "vectorize" or scheme.threads > hardware.simd_width
    ):
        return f"{scheme.threads} threads do not make whole SIMD groups of {hardware.simd_width}"
    return None


def _thread_violation(signature: Signature, hardware: GpuHardware, scheme: GpuScheme) -> str | None:
    tiles = scheme.tile_sizes
    if not threads_own_results(signature):
        return "its fused ops have other loops than its root, so a thread cannot own a tile"
    for loop in signature.parallel:
        if not tiles.thread[loop] or tiles.workgroup[loop] % tiles.thread[loop]:
            return f"the thread tile does not divide the workgroup tile on loop {loop}"
        if loop not in signature.parallel[-GRID_AXES:] and tiles.workgroup[loop] > 1:
            return f"threads run along the last {GRID_AXES} parallel loops only, not loop {loop}"
    if scheme.workgroup_size != (wanted := threads_for(signature, tiles.workgroup, tiles.thread)):
        return f"the tiles need the workgroup size {list(wanted)}"
    if any(tiles.reduction[loop] > 1 for loop in signature.windows):
        return "a filter loop takes one step at a time"
    if scheme.pipeline == "promote":
        if not is_matmul(signature):
            return "only a matmul can go through shared memory"
        if (
            any(count & (count - 1) for count in scheme.workgroup_size)
            or scheme.workgroup_size[2] > 1
        ):
            return "a promoted matmul needs a power of two of threads in x and y, and one in z"
    unrolled = prod(
        tiles.thread[loop] or tiles.reduction[loop] for loop in range(len(tiles.thread))
    )
    return (
        f"a thread unrolls {unrolled} elements; the limit is {MAX_UNROLLED}"
        if unrolled > MAX_UNROLLED
        else None
    )


def _subgroup_violation(
    signature: Signature, hardware: GpuHardware, scheme: GpuScheme
) -> str | None:
    tiles = scheme.tile_sizes
    if signature.reductions != (len(signature.loops) - 1,) or signature.windows:
        return "a SIMD group can reduce one last loop only"
    if any(tiles.workgroup[loop] != 1 for loop in signature.parallel) or any(tiles.thread):
        return "a reducing workgroup takes one row and no thread tile: with more, IREE may hang"
    if scheme.workgroup_size[0] != scheme.threads or tiles.reduction[-1] % scheme.threads:
        return "the threads lie along x, and share a step of the reduction evenly"
    return None
