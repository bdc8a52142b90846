"""A chain's legal schemes, those worth trying, and what each should cost."""

from ....models.kernels.chain import Chain
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme, Variant
from ....models.scheme import ceil_div
from ..costs import L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, Work
from ..tiling import TileShape, too_much_scratch
from .stages import (
    alone,
    band_lines,
    band_rows,
    depths_of,
    family_of_stage,
    lines_read,
    stage_schemes,
    tiles_of,
)

_BAND_ROWS, _BAND_LINES = (24, 48, 96, 192, 384, 768), (1, 2, 4, 8, 16)
_TURN = 150
"""Cycles to find a stage's band, and to start its loops."""


def violation(chain: Chain, scheme: KernelScheme, processor: Processor) -> str | None:
    if not scheme.block_rows or scheme.block_columns:
        return "a chain's block is a band of some rows, and of 0 columns"
    if why := too_much_scratch(_middle_bytes(chain, scheme.block_rows) // 4, scheme):
        return why
    lead, own = chain.stages[chain.lead], stage_schemes(chain, scheme, processor)[chain.lead]
    family = family_of_stage(lead)
    if scheme.variant not in family.variants:
        return f"its {lead.name} has no variant {scheme.variant}"
    if lead.family == "rows" and scheme.tile_rows > 1:
        return f"its {lead.name} takes a vector tile of one row"
    return family.violation(lead, own, alone(processor))


def tiles(chain: Chain, variant: Variant, processor: Processor) -> list[TileShape]:
    return tiles_of(chain.stages[chain.lead], variant, processor)


def blocks(
    chain: Chain, variant: Variant, tile: TileShape, processor: Processor
) -> list[TileShape]:
    bands = _BAND_ROWS
    if sliding := chain.sliding:
        down, across = sliding.windows
        bands = {min(x, down.typical_outputs) * across.typical_outputs for x in _BAND_LINES}
    depths = depths_of(chain.stages[chain.lead], variant, tile, processor)
    return [(ceil_div(x, tile[0]) * tile[0], 0, depth) for x in sorted(bands) for depth in depths]


def work(chain: Chain, scheme: KernelScheme, processor: Processor) -> Work:
    """That of its stages, less the middles' way to the third cache and back."""
    pairs = zip(chain.stages, stage_schemes(chain, scheme, processor), strict=True)
    works = [family_of_stage(x).work(x, own, alone(processor)) for x, own in pairs]
    band, bands, halo = scheme.block_rows, _bands(chain, scheme.block_rows), 0.0
    kept = min(1, processor.hardware.l2_bytes / 2 / _middle_bytes(chain, band))
    saved = 2 * sum(x.bytes for x in chain.middles) * (2 * kept - 1) / L3_BYTES_A_CYCLE
    again = 0.0
    if (sliding := chain.sliding) and (before := chain.stages.index(sliding)):
        down = sliding.windows[0]
        share = max(lines_read(sliding, 1) - down.stride, 0) / down.typical_inputs
        share /= typical(sliding.images)
        copies = bands - typical(sliding.images)
        halo = copies * share * chain.middles[before - 1].bytes * 2 / L2_BYTES_A_CYCLE
        again = share * sum(x.arithmetic + x.fused for x in works[:before])
    return Work(
        arithmetic=sum(x.arithmetic for x in works) + bands * len(works) * _TURN + halo,
        fused=sum(x.fused for x in works),
        memory=max(sum(x.memory for x in works) - saved, 0),
        units=bands,
        each_workgroup=again * (scheme.workgroups > 1),
    )


def _bands(chain: Chain, band: int) -> int:
    if sliding := chain.sliding:
        lines = sliding.windows[0].typical_outputs
        return typical(sliding.images) * ceil_div(lines, band_lines(sliding, band))
    return ceil_div(chain.sizes[0], band)


def _middle_bytes(chain: Chain, band: int) -> int:
    """Of one band, with the lines that a window reads beyond it."""
    counts = band_rows(chain, band)
    if (sliding := chain.sliding) and (before := chain.stages.index(sliding)):
        read = lines_read(sliding, band_lines(sliding, band))
        counts[:before] = [read * sliding.windows[1].typical_inputs] * before
    pairs = zip(chain.middles, counts, strict=False)
    return sum(x.bytes * count // typical(*x.extents[:-1]) for x, count in pairs)
