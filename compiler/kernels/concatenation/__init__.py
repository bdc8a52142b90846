"""Concatenations."""

from ....models.kernels.concatenation import Concatenation
from .. import copies
from ..family import Family
from . import blocks

FAMILY = Family[Concatenation](
    generate=blocks.generate, tiles=copies.tiles, work=copies.work, violation=copies.violation
)
