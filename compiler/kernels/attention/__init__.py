"""Attention in one pass."""

from ....models.kernels.attention import Attention
from ..family import Family
from . import schemes, tiled

FAMILY = Family[Attention](
    generate=tiled.generate,
    tiles=schemes.tiles,
    work=schemes.work,
    violation=schemes.violation,
    blocks=schemes.blocks,
    ranked_as=schemes.with_several_queries,
)
