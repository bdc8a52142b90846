"""Transposes."""

from ....models.kernels.transposition import Transposition
from .. import copies
from ..family import Family
from . import blocks

FAMILY = Family[Transposition](
    generate=blocks.generate, tiles=copies.tiles, work=copies.work, violation=copies.violation
)
