"""Matches the arguments of a call to a model's inputs, and checks them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .buffers import Array
from .description import TensorSpec
from .errors import CallError


class Binder:
    def __init__(self, inputs: Sequence[TensorSpec]) -> None:
        self._inputs = inputs
        self._names = tuple(spec.name for spec in inputs)
        self._dtypes = [spec.dtype for spec in inputs]
        self._positions = {f"arg{i}": i for i in range(len(inputs))}
        self._positions |= {spec.name: i for i, spec in enumerate(inputs)}

    def bind(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> list[Array]:
        """The arrays in the model's order, and of its types."""
        values = (*by_position, *by_name.values())
        if len(values) != len(self._inputs) or not self.are_in_order(by_name):
            values = self._ordered(by_position, by_name)
        return [
            value if type(value) is np.ndarray and value.dtype is dtype else _converted(value, spec)
            for value, spec, dtype in zip(values, self._inputs, self._dtypes, strict=True)
        ]

    def are_in_order(self, names: Collection[str]) -> bool:
        """Whether they are those of the model's last inputs."""
        return tuple(names) == self._names[len(self._names) - len(names) :]

    def check_shapes(self, arrays: Sequence[Array]) -> None:
        sizes: dict[str, tuple[int, str]] = {}
        checked: set[object] = set()
        for array, spec in zip(arrays, self._inputs, strict=True):
            # A decoder's many caches have one shape, which is checked once.
            if array.shape != spec.shape and (shapes := (array.shape, spec.shape)) not in checked:
                checked.add(shapes)
                _check_shape(array, spec, sizes)

    def _ordered(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        if len(by_position) > len(self._inputs):
            raise CallError(f"{len(by_position)} inputs were given; {self._offer()}")
        values = dict(enumerate(by_position))
        for name, value in by_name.items():
            if (position := self._positions.get(name)) is None:
                raise CallError(f"there is no input {name!r}; {self._offer()}")
            if position in values:
                raise CallError(f"the input {name!r} was given twice")
            values[position] = value
        if len(values) < len(self._inputs):
            missing = (spec.name for i, spec in enumerate(self._inputs) if i not in values)
            raise CallError(f"nothing was given for {', '.join(missing)}; {self._offer()}")
        return [values[position] for position in range(len(values))]

    def _offer(self) -> str:
        return f"the model takes {'; '.join(map(str, self._inputs)) or 'no inputs'}"


def _converted(value: Any, spec: TensorSpec) -> Array:
    """Python's numbers and lists take the model's type. An array must have it already."""
    try:
        array, dtype = np.asarray(value), spec.dtype
        if dtype is None and spec.element:
            raise CallError(f"NumPy has no type for {spec}")
        if dtype is None or array.dtype == dtype:
            return array
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            if array.dtype.kind in ("biu" if dtype.kind in "iu" else "biuf"):
                return np.array(value, dtype)
        elif spec.element == f"i{8 * array.itemsize}" and array.dtype == f"u{array.itemsize}":
            return array  # MLIR's plain integers have no sign.
    except (OverflowError, TypeError, ValueError) as error:
        raise CallError(f"{spec.name}: {error}") from None
    raise CallError(f"{spec.name} holds {array.dtype}, but the model takes {spec}")


def _check_shape(array: Array, spec: TensorSpec, sizes: dict[str, tuple[int, str]]) -> None:
    """`sizes` gathers each named size, with the input that first gave it."""
    if spec.shape is None:
        return
    pairs = list(zip(spec.shape, array.shape, strict=False))
    if array.ndim != len(spec.shape) or any(type(n) is int and n != m for n, m in pairs):
        raise CallError(f"{spec.name} has the shape {array.shape}, but the model takes {spec}")
    for name, size in pairs:
        if isinstance(name, str):
            first, source = sizes.setdefault(name, (size, spec.name))
            if first != size:
                raise CallError(f"{name} is {first} in {source}, but {size} in {spec.name}")
