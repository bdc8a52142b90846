"""Scatters."""

from ....models.kernels.scatter import ScatterKernel
from .. import searching
from ..family import Family
from . import rows

FAMILY = Family[ScatterKernel](
    generate=rows.generate, tiles=searching.tiles, work=rows.work, violation=searching.violation
)
