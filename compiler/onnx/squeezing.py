"""Squeeze with no axes, whose result has a rank that only a call tells.

The graph keeps the dynamic axes. Where only elementwise operators lie between the Squeeze and an
output, the runtime drops those that turn out to be 1. Any other use requires that none is.
"""

from dataclasses import replace

from ..graph import sizes
from ..graph.builder import Builder
from . import activations, arithmetic
from .node import Node
from .tensors import Tensor

_ELEMENTWISE = {*arithmetic.OPERATORS, *activations.OPERATORS, "Cast", "Identity"}


def stays_squeezed(node: Node) -> bool:
    """Whether the node's results are squeezed as its inputs are. If not, it settles the inputs."""
    shaped = [x for x in node.tensors if x and x.value.rank]
    alike = len({(x.squeezed, x.value.shape) for x in shaped}) == 1
    if node.op in _ELEMENTWISE and alike and shaped[0].squeezed:
        return True
    node.tensors = [x and settled(node.build, x) for x in node.tensors]
    return False


def settled(build: Builder, tensor: Tensor) -> Tensor:
    """With the rank that the graph gives it."""
    if not tensor.squeezed:
        return tensor
    for size in tensor.value.shape:
        message = f"it follows a Squeeze that names no axes, and {size} is 1"
        build.require(1 - sizes.equal(size, 1), message)
    return replace(tensor, squeezed=False)
