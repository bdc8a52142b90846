"""Seeded inputs that make a valid call, by what a model does with each and by what it calls it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...models.size_names import size_name
from ...models.typical import Case
from ...runtime import TensorSpec
from ...runtime.buffers import Array
from .stepping import Stepper

WAYS = ("by role", "positive", "ones", "zeros")
"""The later ones are for models that refuse the first, or give NaN for it."""
_KEEP_VALUES = frozenset(
    "Cast Concat Expand Flatten Identity Reshape Slice Squeeze Tile Transpose Unsqueeze".split()
)
_KEEP_TABLES = ("DequantizeLinear", "Cast", "Identity")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MOST_CHOICES = 3
_MOST_SETTINGS = 4
"""An input of floats with no more elements holds speeds, scales or thresholds."""
_SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Role:
    table: int | None = None
    """The length of the shortest table that the input's values index."""
    choices: tuple[int, ...] = ()
    """For a single number, values that take each branch."""


class Feeds:
    def __init__(self, stepper: Stepper, specs: Sequence[TensorSpec], seed: int) -> None:
        self._specs, self._seed, uses = specs, seed, _Uses(stepper)
        self._roles = {spec.name: uses.role(spec) for spec in specs}

    def choices(self, given: Mapping[str, Array]) -> int:
        """How many calls it takes to go through the values of the flags that are not given."""
        return max([1, *(len(x.choices) for name, x in self._roles.items() if name not in given)])

    def flags(self, feed: Mapping[str, Array]) -> list[str]:
        return [f"{name}={feed[name].item()}" for name, x in self._roles.items() if x.choices]

    def feed(
        self, case: Case, way: str, choice: int, given: Mapping[str, Array]
    ) -> dict[str, Array]:
        """All inputs. The sizes of those that are given come before the case's."""
        sizes = case.by_name | {
            size_name(spec.name, axis, declared): given[spec.name].shape[axis]
            for spec in self._specs
            for axis, declared in enumerate(spec.shape or ())
            if spec.name in given and not isinstance(declared, int)
        }
        shapes = {
            spec.name: tuple(
                n if isinstance(n, int) else sizes[size_name(spec.name, axis, n)]
                for axis, n in enumerate(spec.shape or ())
            )
            for spec in self._specs
        }
        random, feed = np.random.default_rng([self._seed, choice]), dict[str, Array]()
        for spec in self._specs:
            values = given.get(spec.name)
            if values is None:
                values = self._values(spec, shapes, way, choice, random)
            feed[spec.name] = np.array(
                np.broadcast_to(values, shapes[spec.name]), spec.dtype, order="C"
            )
        return feed

    def _values(
        self,
        spec: TensorSpec,
        shapes: Mapping[str, tuple[int, ...]],
        way: str,
        choice: int,
        random: np.random.Generator,
    ) -> Any:
        assert spec.dtype is not None
        name, shape, role = spec.name.lower(), shapes[spec.name], self._roles[spec.name]
        if role.choices:
            return role.choices[choice % len(role.choices)]
        if "mask" in name and way in WAYS[:2]:
            return 1
        if "float" in spec.dtype.name:
            is_setting = _is_fixed(spec) and np.prod(shape) <= _MOST_SETTINGS and len(shape) < 2
            if way == "by role" and not is_setting:
                return random.standard_normal(shape, np.float32)
            return random.uniform(0.5, 1, shape) * (0.1 if way == "zeros" else 1)
        if way in ("ones", "zeros"):
            return way == "ones"
        if way == "positive" or spec.dtype.kind == "b":
            return random.integers(0, 2, shape)
        if "position" in name and shape:
            masks = (x[-1] for other, x in shapes.items() if "mask" in other.lower() and x)
            return np.arange(shape[-1]) + max(next(masks, 0) - shape[-1], 0)
        if role.table:
            return random.integers(0, min(role.table, np.iinfo(spec.dtype).max), shape)
        if re.search(r"len(gth)?s?($|_)", name) and len(shape) < 2:
            return self._length(shapes)
        if re.fullmatch(r"sr|.*rate", name):
            return _SAMPLE_RATE
        return random.integers(*((0, 256) if spec.dtype.itemsize == 1 else (0, 8)), shape)

    def _length(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        """That of the first batch of sequences: its last dynamic axis, or else its second."""
        for spec in (x for x in self._specs if len(x.shape or ()) > 1):
            dynamic = [i for i, n in enumerate(spec.shape or ()) if not isinstance(n, int)]
            return shapes[spec.name][dynamic[-1] if dynamic else 1]
        return 1


class _Uses:
    """Follows an input to the nodes that look its values up, or compare them."""

    def __init__(self, stepper: Stepper) -> None:
        self._weights, nodes = stepper.weights, list(stepper.nodes())
        graphs = [stepper.model.graph, *(x.g for node in nodes for x in node.attribute)]
        self._constants = {x.name: x for graph in graphs for x in graph.initializer}
        self._readers = defaultdict[str, list[tuple[Any, int]]](list)
        for node in nodes:
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type in _KEEP_TABLES and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]

    def role(self, spec: TensorSpec) -> Role:
        is_single = all(size == 1 for size in spec.shape or ())
        if spec.dtype is None or spec.dtype.kind not in "biu":
            return Role()
        if spec.dtype.kind == "b":
            return Role(choices=(1, 0) if is_single else ())
        tables, compared = list[int](), list[int]()
        for node, position in self._uses(spec.name):
            other = (
                self._constants.get(node.input[1 - position])
                if node.input[1:] and position < 2
                else None
            )
            if other is None:
                continue
            if node.op_type in ("Gather", "GatherBlockQuantized") and position == 1:
                axis = next((x.i for x in node.attribute if x.name in ("axis", "gather_axis")), 0)
                tables.append(other.dims[axis])
            elif is_single and node.op_type in _COMPARISONS and np.prod(other.dims) == 1:
                compared.append(int(np.nan_to_num(self._weights.array(other)).item()))
        if tables or not compared:
            return Role(table=min(tables, default=None))
        others = [max(compared) + 1, min(compared) // 2]
        values = dict.fromkeys([*compared, *(others[::-1] if min(compared) > 1 else others)])
        limits = np.iinfo(spec.dtype)
        return Role(
            choices=tuple(x for x in values if limits.min <= x <= limits.max)[:_MOST_CHOICES]
        )

    def _uses(self, name: str) -> Iterator[tuple[Any, int]]:
        pending, seen = [name], {name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                yield node, position
                passes_on = node.op_type in _KEEP_VALUES and (
                    not position or node.op_type == "Concat"
                )
                if passes_on and node.output[0] not in seen:
                    seen.add(node.output[0])
                    pending.append(node.output[0])


def _is_fixed(spec: TensorSpec) -> bool:
    return all(isinstance(size, int) for size in spec.shape or ())
