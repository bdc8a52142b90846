"""Norms, softmax, quantization and elementwise steps."""

from ....models.kernels.rows import Rows
from ..family import Family
from . import passes, schemes

FAMILY = Family[Rows](
    generate=passes.generate, tiles=schemes.tiles, work=schemes.work, violation=schemes.violation
)
