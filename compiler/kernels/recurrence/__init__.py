"""LSTM, GRU and plain recurrent cells."""

from ....models.kernels.recurrence import RecurrenceKernel
from ..family import Family
from . import products, schemes, steps

FAMILY = Family[RecurrenceKernel](
    generate=steps.generate,
    tiles=schemes.tiles,
    work=schemes.work,
    violation=schemes.violation,
    blocks=schemes.blocks,
    pack=products.pack,
)
