"""Chooses values for the dynamic sizes that the user gave none, so that they make a valid call.

A size first gets what is usual for its role. It then moves as little as the model's conditions ask.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from ..models.size_names import CACHED, is_expression, size_name, value_of
from ..models.typical import Typical
from ..runtime.description import TensorSpec
from .graph.layers import Check, Graph
from .graph.sizes import Size, Substitution, symbols_of

BATCH, LENGTH = (1,), (8, 128)
_IMAGE_SIDE, _CHANNELS, _SAMPLES = (128, 384), (3,), (16000, 64000)
_PAST, _NEW_TOKENS = (128, 0), (1, 128)
"""A decoder's next token, and its prompt."""
_FARTHEST = 2**17


def usual_values(inputs: Sequence[TensorSpec], asked: Typical) -> Typical:
    """By the first input that has the size, and what that looks like."""
    places: dict[str, tuple[TensorSpec, int]] = {}
    for spec in inputs:
        for axis, size in enumerate(spec.shape or ()):
            if not isinstance(size, int):
                places.setdefault(size_name(spec.name, axis, size), (spec, axis))
    pasts = [name for name, (x, axis) in places.items() if _is_past(name, x, axis)]
    usual: Typical = {}
    masks: list[str] = []
    past, new = next((asked[x] for x in pasts if x in asked), _PAST), _NEW_TOKENS
    for name, (spec, axis) in places.items():
        rank, holds_floats = len(spec.shape or ()), "f" in (spec.element or "")
        if name.endswith(CACHED):
            usual[name] = LENGTH
        elif name in pasts:
            usual[name] = _PAST
        elif _is_batch(name, spec, axis):
            usual[name] = BATCH
        elif pasts and not holds_floats:
            usual[name] = _NEW_TOKENS
            if "mask" in spec.name.lower():
                masks.append(name)
            else:
                new = asked.get(name, new)
        elif holds_floats and rank == 4 and not _is_length(name):
            usual[name] = _CHANNELS if axis == 1 and 3 not in (spec.shape or ()) else _IMAGE_SIDE
        else:
            usual[name] = (
                _SAMPLES if holds_floats and rank <= 2 and _is_audio(spec, name) else LENGTH
            )
    cases = range(max(len(past), len(new)))
    total = tuple(sum(x[min(i, len(x) - 1)] for x in (past, new)) for i in cases)
    return usual | dict.fromkeys(masks, total)


class Conditions:
    """Those of a graph that its inputs' sizes alone decide. A branch's come last, and may fail."""

    def __init__(self, graph: Graph) -> None:
        own = symbols_of(*(size for value in graph.inputs for size in value.shape))
        checks = (x for x in chain(graph.layers, graph.walk()) if isinstance(x, Check))
        self._conditions = list(
            {x.condition: None for x in checks if symbols_of(x.condition) <= own}
        )

    def met(self, values: Mapping[str, int], given: Sequence[str]) -> dict[str, int]:
        """The values, with those that were not `given` moved until the conditions hold."""
        values = {
            name: size if name in given or not is_expression(name) else _by_formula(name, values)
            for name, size in values.items()
        }
        held: list[Size] = []
        for condition in self._conditions:
            for attempt in chain([values], self._nearby(condition, values, given)):
                at = Substitution(attempt)
                if at(condition) == 1 and all(at(earlier) == 1 for earlier in held):
                    values = attempt
                    held.append(condition)
                    break
        return values

    def _nearby(
        self, condition: Size, values: dict[str, int], given: Sequence[str]
    ) -> Iterator[dict[str, int]]:
        """One size moved; or all equal ones together, as both sides of an image may have to be."""
        free = [
            name for name in reversed(values) if name in symbols_of(condition) and name not in given
        ]
        for name in free:
            others = sorted(
                {*values.values(), *(a + b for a in values.values() for b in values.values())}
            )
            yield from (values | {name: size} for size in others if _is_plain(condition))
        for name in free:
            alike = [x for x in values if values[x] == values[name] and x not in given]
            for size in _around(values[name]):
                yield from (values | dict.fromkeys(moved, size) for moved in ([name], alike))


def _is_plain(condition: Size) -> bool:
    return len(symbols_of(condition)) > 1


def _around(size: int) -> Iterator[int]:
    """Ever farther sizes: every near one, all small ones, and then those of few binary digits."""
    near = (size + step * sign for step in range(1, 65) for sign in (1, -1))
    round_sizes = (n << shift for shift in range(7, 15) for n in range(8, 16))
    far = sorted({*range(1, 1025), *round_sizes}, key=lambda other: abs(other - size))
    return (other for other in chain(near, far) if 0 < other <= _FARTHEST)


def _by_formula(name: str, values: Mapping[str, int]) -> int:
    """Some exporters call a mask's length `past + 1` whatever the number of new tokens."""
    others = {other: size for other, size in values.items() if other != name}
    found = None if name.replace(" ", "").endswith("+1") else value_of(name, others)
    return values[name] if found is None else found


def _is_past(name: str, spec: TensorSpec, axis: int) -> bool:
    of_cache = "past" in spec.name.lower() and "encoder" not in f"{spec.name} {name}".lower()
    is_sequence = "past" in name.lower() or axis == len(spec.shape or ()) - 2
    return of_cache and is_sequence and "batch" not in name.lower()


def _is_batch(name: str, spec: TensorSpec, axis: int) -> bool:
    """A recurrent state has its layers first."""
    is_state = re.fullmatch(r".*(state|hidden)\w*|[hc]_?[0n]?", spec.name.lower()) is not None
    leads = axis == 0 and len(spec.shape or ()) > 1
    is_unnamed = name == size_name(spec.name, axis, None)
    return "batch" in name.lower() or (
        not _is_length(name) and (leads or (is_state and is_unnamed))
    )


def _is_length(name: str) -> bool:
    return any(word in name.lower() for word in ("seq", "len", "time"))


def _is_audio(spec: TensorSpec, name: str) -> bool:
    words = ("audio", "wav", "sample", "speech", "signal", "pcm", "input_values")
    return any(word in f"{spec.name} {name}".lower() for word in words)
