"""The operators that tiletune reads, by `Conv` or `com.microsoft.Attention`."""

from . import (
    control,
    convolutions,
    gathers,
    parts,
    pools,
    products,
    resizing,
    shapes,
)
from .node import Operator

_FAMILIES = (
    control,
    convolutions,
    gathers,
    parts,
    pools,
    products,
    resizing,
    shapes,
)
OPERATORS: dict[str, Operator] = {
    name: operator for family in _FAMILIES for name, operator in family.OPERATORS.items()
}
