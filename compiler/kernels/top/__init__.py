"""The best elements of rows, and sorts."""

from ....models.kernels.top import TopKernel
from .. import searching
from ..family import Family
from . import best

FAMILY = Family[TopKernel](
    generate=best.generate, tiles=searching.tiles, work=best.work, violation=searching.violation
)
