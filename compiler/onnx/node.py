"""One node of an ONNX graph, as the function that reads its operator sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..graph.builder import Builder
from ..graph.elements import Array
from ..graph.sizes import Size
from ..graph.values import Value
from .tensors import Refused, Tensor, TensorList

_REQUIRED: Any = object()

Result = Value | Tensor | TensorList | None
Operator = Callable[["Node"], Result | Sequence[Result]]
"""Gives a node's outputs. A bare value has the ONNX type of the first input that is held alike."""
BodyReader = Callable[[Any, Builder, Sequence[Tensor]], list[Tensor]]


@dataclass
class Node:
    """It notes which attributes and inputs were asked for. A node with others is refused."""

    build: Builder
    op: str
    opset: int
    """That of the operator's domain."""
    tensors: list[Tensor | None]
    attributes: dict[str, Any]
    """Numbers, text, lists of those, arrays, or graphs."""
    wanted: list[bool]
    """For each output that the node lists, whether anything uses it."""
    read_body: BodyReader
    """Reads a graph among the attributes into a builder, for these inputs."""
    first_sequence: TensorList | None = None
    """The first input, if that is a sequence."""
    asked: set[str | int] = field(default_factory=set[str | int])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.asked.add(name)
        self.require(name in self.attributes or default is not _REQUIRED, f"it lacks {name}")
        return self.attributes.get(name, default)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute with one of these values, of which the first is its default."""
        if (given := self.attribute(name, allowed[0])) not in allowed:
            raise Refused(f"with {name}={given}")
        return given

    def without_effect(self, *names: str | int) -> None:
        """For attributes, or inputs by position, that cannot change what inference gives."""
        self.asked.update(names)

    def optional(self, position: int) -> Value | None:
        self.asked.add(position)
        tensor = self.tensors[position] if position < len(self.tensors) else None
        return tensor and tensor.value

    def input(self, position: int = 0) -> Value:
        value = self.optional(position)
        self.require(value is not None, f"it lacks its input {position}")
        assert value is not None
        return value

    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.tensors))]

    def tensor(self, position: int) -> Tensor:
        return Tensor(self.input(position), self.dtype(position))

    def sequence(self) -> tuple[Tensor, ...]:
        self.require(self.first_sequence is not None, "its first input is no sequence")
        assert self.first_sequence
        return self.first_sequence.items

    def dtype(self, position: int) -> np.dtype[Any]:
        """An input's type in the model. The graph may hold it in a wider one."""
        self.input(position)
        tensor = self.tensors[position]
        assert tensor
        return tensor.dtype

    def constant(self, position: int, what: str) -> Array:
        if (array := self.build.array(self.input(position))) is None:
            raise Refused(f"whose {what} is no constant")
        return array

    def integers(self, position: int, attribute: str = "") -> list[Size] | None:
        """A short list from an input, or from the attribute that older opsets have for it."""
        if attribute in self.attributes:
            given: Any = self.attribute(attribute)
            return [given] if isinstance(given, int) else list(given)
        if (value := self.optional(position)) is None:
            return None
        if not isinstance(value.count, int):
            raise Refused(f"whose input {position} has a length that only a call tells")
        return self.build.sizes_of(value)

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank, f"the axis {axis} does not exist among {rank}")
        return axis % rank

    def fixed(self, size: Size, what: str) -> int:
        if not isinstance(size, int):
            raise Refused(f"whose {what} only a call tells")
        return size

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def require(self, condition: Size | bool, message: str) -> None:
        """What makes the node valid. A model in which it can never hold is refused."""
        self.build.require(int(condition) if isinstance(condition, bool) else condition, message)
