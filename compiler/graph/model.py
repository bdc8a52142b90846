"""A whole model as a graph, with what its callers see of it."""

from dataclasses import dataclass, field

from ...models.typical import DynamicSizes
from ...runtime.description import Interface
from .layers import Graph


@dataclass(frozen=True)
class ModelGraph:
    function: str
    graph: Graph
    interface: Interface
    allows_rounding: bool = False
    """Whether the inputs of its 4-bit layers may be rounded to bytes."""
    sizes: DynamicSizes = field(default_factory=DynamicSizes)
