"""The table of families."""

from typing import Any

from ...models.kernels.families import Kernel
from . import attention, channelwise, columns, concatenation, matmul, padding, rows, transposition
from .family import Family

_FAMILIES: dict[str, Family[Any]] = {
    "attention": attention.FAMILY,
    "channelwise": channelwise.FAMILY,
    "columns": columns.FAMILY,
    "concatenation": concatenation.FAMILY,
    "matmul": matmul.FAMILY,
    "padding": padding.FAMILY,
    "rows": rows.FAMILY,
    "transposition": transposition.FAMILY,
}


def family_of(kernel: Kernel) -> Family[Kernel]:
    return _FAMILIES[kernel.family]
