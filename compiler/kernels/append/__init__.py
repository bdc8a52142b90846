"""Appending to a decoder's cache."""

from ....models.kernels.append import AppendKernel
from .. import copies
from ..family import Family
from . import slots

FAMILY = Family[AppendKernel](
    generate=slots.generate, tiles=copies.tiles, work=copies.work, violation=copies.violation
)
