"""The positions of true elements."""

from ....models.kernels.compaction import CompactionKernel
from .. import searching
from ..family import Family
from . import positions

FAMILY = Family[CompactionKernel](
    generate=positions.generate,
    tiles=searching.tiles,
    work=positions.work,
    violation=searching.violation,
)
