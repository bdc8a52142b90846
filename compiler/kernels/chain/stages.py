"""What a chain's scheme means for each of its stages.

The scheme's variant, tile and depth are the lead's, and its block's rows are a band of the chain's
result. Each other stage takes what its cost model favours for such a band.
"""

from dataclasses import replace
from typing import Any

from ....models.kernels.chain import Chain, Stage
from ....models.kernels.channelwise import Channelwise
from ....models.kernels.matmul import Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ....models.values import memoized
from .. import channelwise, matmul, rows
from ..costs import shared_cycles
from ..family import Arrays, Family
from ..tiling import TileShape, unshared_scheme

VARIANTS: tuple[Variant, ...] = ("direct", "winograd-inner")
_FAMILIES: dict[str, Family[Any]] = {
    "channelwise": channelwise.FAMILY,
    "matmul": matmul.FAMILY,
    "rows": rows.FAMILY,
}


def family_of_stage(stage: Stage) -> Family[Stage]:
    return _FAMILIES[stage.family]


def alone(processor: Processor) -> Processor:
    """A workgroup computes all stages of its bands by itself."""
    return replace(processor, threads=1)


def band_lines(sliding: Channelwise, band: int) -> int:
    """A band of so many pixels, in typical lines of the result."""
    down, across = sliding.windows
    return min(max(band // across.typical_outputs, 1), down.typical_outputs)


def lines_read(sliding: Channelwise, lines: int) -> int:
    down = sliding.windows[0]
    return (lines - 1) * down.stride + (down.taps - 1) * down.dilation + 1


def band_rows(chain: Chain, band: int) -> list[int]:
    """For each stage, the typical rows that it computes in a turn."""
    if (sliding := chain.sliding) is None:
        return [band] * len(chain.stages)
    (down, across), lines = sliding.windows, band_lines(sliding, band)
    before = chain.stages.index(sliding)
    return [lines * down.stride * across.typical_inputs] * before + [
        lines * across.typical_outputs
    ] * (len(chain.stages) - before)


@memoized(1024)
def tiles_of(stage: Stage, variant: Variant, processor: Processor) -> list[TileShape]:
    """A band may end at any row, which a tile of several rows of a norm cannot."""
    family = family_of_stage(stage)
    if variant not in family.variants:
        return []
    tiles = family.tiles(stage, variant, alone(processor))
    return [x for x in tiles if x[0] == 1 or stage.family != "rows"]


@memoized(1024)
def depths_of(stage: Stage, variant: Variant, tile: TileShape, processor: Processor) -> list[int]:
    blocks = family_of_stage(stage).blocks(stage, variant, tile, alone(processor))
    return sorted({depth for _, _, depth in blocks})


def stage_schemes(chain: Chain, scheme: KernelScheme, processor: Processor) -> list[KernelScheme]:
    turns = zip(chain.stages, band_rows(chain, scheme.block_rows), strict=True)
    return [
        _in_band(stage, count, scheme.variant, scheme.tile_sizes.vector, scheme.block_depth)
        if i == chain.lead
        else _favourite(stage, count, processor)
        for i, (stage, count) in enumerate(turns)
    ]


def pack(arrays: Arrays, chain: Chain, scheme: KernelScheme, processor: Processor) -> Arrays:
    packed, schemes = Arrays(), stage_schemes(chain, scheme, processor)
    for i, (stage, own) in enumerate(zip(chain.stages, schemes, strict=True)):
        prefix = chain.prefix(i)
        given = {x.removeprefix(prefix): y for x, y in arrays.items() if x.startswith(prefix)}
        laid_out = family_of_stage(stage).pack(given, stage, own, alone(processor))
        packed |= {prefix + name: x for name, x in laid_out.items()}
    return packed


def _in_band(
    stage: Stage, count: int, variant: Variant, tile: TileShape, depth: int
) -> KernelScheme:
    """A product takes its rows of a turn as one block."""
    block = ceil_div(count, tile[0]) * tile[0] * isinstance(stage, Matmul)
    return unshared_scheme(variant, tile, (block, 0, depth))


@memoized(4096)
def _favourite(stage: Stage, count: int, processor: Processor) -> KernelScheme:
    family, single = family_of_stage(stage), alone(processor)

    def cost(scheme: KernelScheme) -> float:
        work = family.work(stage, scheme, single)
        return sum(shared_cycles(stage, work, scheme, single).values())

    schemes = (
        _in_band(stage, count, variant, tile, depth)
        for variant in VARIANTS
        for tile in tiles_of(stage, variant, processor)
        for depth in depths_of(stage, variant, tile, processor)
    )
    return min((x for x in schemes if not family.violation(stage, x, single)), key=cost)
