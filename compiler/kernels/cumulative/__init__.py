"""Running sums and products."""

from ....models.kernels.cumulative import CumulativeKernel
from .. import searching
from ..family import Family
from . import totals

FAMILY = Family[CumulativeKernel](
    generate=totals.generate, tiles=searching.tiles, work=totals.work, violation=searching.violation
)
