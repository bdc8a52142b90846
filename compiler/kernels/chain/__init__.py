"""Layers fused into one kernel, whose stages are written by their own families."""

from ....models.kernels.chain import Chain
from ..family import Family
from . import bands, schemes, stages

FAMILY = Family[Chain](
    generate=bands.generate,
    tiles=schemes.tiles,
    work=schemes.work,
    violation=schemes.violation,
    variants=stages.VARIANTS,
    blocks=schemes.blocks,
    pack=stages.pack,
)
