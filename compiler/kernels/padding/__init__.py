"""Paddings."""

from ....models.kernels.padding import Padding
from .. import copies
from ..family import Family
from . import blocks

FAMILY = Family[Padding](
    generate=blocks.generate, tiles=copies.tiles, work=copies.work, violation=copies.violation
)
