"""Non-maximum suppression."""

from ....models.kernels.suppression import SuppressionKernel
from .. import searching
from ..family import Family
from . import rounds

FAMILY = Family[SuppressionKernel](
    generate=rounds.generate, tiles=searching.tiles, work=rounds.work, violation=searching.violation
)
