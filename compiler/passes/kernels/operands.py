"""A kernel that was found for some layers, and what it is called with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from ....models.kernels.families import Kernel
from ....models.kernels.program import Extent, RunTimeSize
from ...graph.elements import Array
from ...graph.sizes import Size
from ...graph.values import Value
from .axes import Axis, Unsupported, leaves, size_of
from .constants import evaluate
from .kinds import Flow
from .terms import Term

_LARGEST_TYPICAL = 2**31


@dataclass(frozen=True)
class Input:
    """A run-time tensor, which is transposed first if the two orders differ."""

    value: Value
    stored: Sequence[Axis] = ()
    wanted: Sequence[Axis] = ()


@dataclass
class Operands:
    """By the names that the kernel's code uses."""

    flow: Flow
    inputs: dict[str, Input] = field(default_factory=dict[str, Input])
    arrays: dict[str, Array] = field(default_factory=dict[str, Array])
    sizes: dict[Size, RunTimeSize] = field(default_factory=dict[Size, RunTimeSize])

    def extent(self, axes: Sequence[Axis]) -> Extent:
        return self.extent_of(size_of(axes), prod(self.typical(axis.size) for axis in axes))

    def extent_of(self, size: Size, typical: int | None = None) -> Extent:
        return size if isinstance(size, int) else self.run_time_size(size, typical)

    def run_time_size(self, size: Size, typical: int | None = None) -> RunTimeSize:
        usual = min(typical or self.typical(size), _LARGEST_TYPICAL)
        return self.sizes.setdefault(size, RunTimeSize(argument=len(self.sizes), typical=usual))

    def typical(self, size: Size) -> int:
        return max(self.flow.typical(size), 1)

    def add(self, name: str, term: Term, order: list[Axis]) -> None:
        """A constant or a plain read, dense over these axes."""
        if term.is_constant:
            self.arrays[name] = evaluate(term, order)
        elif term.op == "read" and term.tensor and set(stored := leaves(term.axes)) == set(order):
            self.inputs[name] = Input(term.tensor, stored, order)
        else:
            raise Unsupported("an operand is broadcast, or is no plain tensor")

    def add_whole(self, name: str, term: Term) -> Extent:
        """A tensor that is passed as it is stored; gives the number of its elements."""
        if term.tensor is None:
            self.arrays[name] = term.detail
            return term.detail.size
        self.inputs[name] = Input(term.tensor)
        return self.extent([Axis(size) for size in term.tensor.shape])


@dataclass(frozen=True)
class Match:
    kernel: Kernel
    operands: Operands
    order: list[Axis]
    """The axes of its result, as the kernel lays it out."""
