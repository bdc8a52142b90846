"""The table of families."""

from typing import Any

from ...models.kernels.families import Kernel
from . import (
    append,
    attention,
    chain,
    channelwise,
    columns,
    compaction,
    concatenation,
    cumulative,
    matmul,
    padding,
    recurrence,
    rows,
    scatter,
    suppression,
    top,
    transposition,
)
from .family import Family

_FAMILIES: dict[str, Family[Any]] = {
    "append": append.FAMILY,
    "attention": attention.FAMILY,
    "chain": chain.FAMILY,
    "channelwise": channelwise.FAMILY,
    "columns": columns.FAMILY,
    "compaction": compaction.FAMILY,
    "concatenation": concatenation.FAMILY,
    "cumulative": cumulative.FAMILY,
    "matmul": matmul.FAMILY,
    "padding": padding.FAMILY,
    "recurrence": recurrence.FAMILY,
    "rows": rows.FAMILY,
    "scatter": scatter.FAMILY,
    "suppression": suppression.FAMILY,
    "top": top.FAMILY,
    "transposition": transposition.FAMILY,
}


def family_of(kernel: Kernel) -> Family[Kernel]:
    return _FAMILIES[kernel.family]
