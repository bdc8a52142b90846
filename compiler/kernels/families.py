"""The table of families."""

from typing import Any

from ...models.kernels.families import Kernel
from . import attention, channelwise, matmul, rows
from .family import Family

_FAMILIES: dict[str, Family[Any]] = {
    "attention": attention.FAMILY,
    "channelwise": channelwise.FAMILY,
    "matmul": matmul.FAMILY,
    "rows": rows.FAMILY,
}


def family_of(kernel: Kernel) -> Family[Kernel]:
    return _FAMILIES[kernel.family]
