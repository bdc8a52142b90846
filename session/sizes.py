"""The dynamic sizes of an application's calls: which it sends, and who is faster at each."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
CallSizes = tuple[int, ...]
"""A value for each of a model's `dynamic_axes`."""

LEAST_SPEEDUP = 1.05
_MOST_SAMPLES = 16
_MOST_SAMPLE_BYTES = 256 * 2**20
_MOST_REMEMBERED = 4096


@dataclass(frozen=True)
class SizeVerdict:
    """The result of a race. It holds for calls whose sizes are all within a factor of two."""

    sizes: CallSizes
    speedup: float | None
    """None where our build refused inputs that ONNX Runtime takes."""
    made: float

    @property
    def won(self) -> bool:
        return (self.speedup or 0) >= LEAST_SPEEDUP


def dynamic_axes(inputs: Sequence[dict[str, Any]]) -> list[tuple[int, int]]:
    """The input and the axis at which each dynamic size first appears."""
    first: dict[object, tuple[int, int]] = {}
    for position, value in enumerate(inputs):
        for axis, size in enumerate(value["shape"]):
            if not isinstance(size, int) or size < 0:
                is_name = isinstance(size, str) and size.lower() not in (
                    "",
                    "?",
                    "-1",
                    "none",
                    "unk",
                )
                first.setdefault(size if is_name else (position, axis), (position, axis))
    return list(first.values())


def nearest(sizes: CallSizes, known: Iterable[CallSizes]) -> CallSizes | None:
    """The closest of those that are within a factor of two on every axis."""

    def factor(other: CallSizes) -> float:
        pairs = zip(sizes, other, strict=True)
        return max((max(a, b) / (min(a, b) or 0.25) for a, b in pairs if a != b), default=1)

    best = min(known, key=factor, default=None)
    return best if best is not None and factor(best) <= 2 else None


class SizeVerdicts:
    def __init__(self, verdicts: Iterable[SizeVerdict] = ()) -> None:
        self.all = {verdict.sizes: verdict for verdict in verdicts}
        self._found: dict[CallSizes, SizeVerdict] = {}

    @property
    def best(self) -> SizeVerdict | None:
        return max(self.all.values(), key=lambda verdict: verdict.speedup or 0, default=None)

    def at(self, sizes: CallSizes) -> SizeVerdict | None:
        if (verdict := self._found.get(sizes)) is None:
            if (raced := nearest(sizes, self.all)) is None:
                return None
            if len(self._found) >= _MOST_REMEMBERED:
                self._found.clear()
            verdict = self._found[sizes] = self.all[raced]
        return verdict


class Traffic:
    """The calls that no verdict covers yet, with copies of the inputs of some."""

    def __init__(self) -> None:
        self.samples: dict[CallSizes, Arrays] = {}
        self._seconds: dict[CallSizes, float] = {}

    def note(self, sizes: CallSizes, arrays: Arrays, seconds: float) -> None:
        is_new = sizes not in self._seconds
        if not is_new or len(self._seconds) < _MOST_REMEMBERED:
            self._seconds[sizes] = self._seconds.get(sizes, 0) + seconds
        if not is_new and (sizes in self.samples or len(self.samples) >= _MOST_SAMPLES):
            return
        held = self.samples.copy()
        if len(held) < _MOST_SAMPLES and nearest(sizes, held) is None:
            total = sum(x.nbytes for sample in (arrays, *held.values()) for x in sample)
            if not held or total <= _MOST_SAMPLE_BYTES:
                self.samples[sizes] = [np.array(x, order="C") for x in arrays]

    def typical(self) -> list[CallSizes]:
        """The smallest call, the one at the middle of the time spent, and the largest."""
        seconds = self._seconds.copy()
        ordered = sorted(seconds, key=lambda sizes: math.prod(max(n, 1) for n in sizes))
        totals = list(accumulate(seconds[sizes] for sizes in ordered))
        middle = ordered[bisect_left(totals, totals[-1] / 2)]
        # A build is tuned for the middle one of its cases, or for the later of two.
        if middle == ordered[0]:
            return [middle] if len(ordered) == 1 else [ordered[-1], middle]
        return list(dict.fromkeys([ordered[0], middle, ordered[-1]]))
