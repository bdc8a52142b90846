"""The operators that tiletune reads, by `Conv` or `com.microsoft.Attention`."""

from . import (
    activations,
    arithmetic,
    casts,
    control,
    convolutions,
    gathers,
    losses,
    normalization,
    parts,
    pools,
    products,
    randomness,
    reductions,
    resizing,
    shapes,
)
from .node import Operator

_FAMILIES = (
    activations,
    arithmetic,
    casts,
    control,
    convolutions,
    gathers,
    losses,
    normalization,
    parts,
    pools,
    products,
    randomness,
    reductions,
    resizing,
    shapes,
)
OPERATORS: dict[str, Operator] = {
    name: operator for family in _FAMILIES for name, operator in family.OPERATORS.items()
}
