"""Compares our build with ONNX Runtime on one call's inputs: the answers, and the time.

It runs in the application's process, where both have their real threads and priority.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from .sizes import Arrays

_TURN_S = 0.01
_ROUNDS = (2, 6)
_LONGEST_S = 1
_CLEAR_FACTOR = 1.25
_QUIET_WINDOW_S = 0.01
_LONGEST_SPIN_S = 0.2
# The build has passed its check. This looks for faults at other sizes, so it allows more rounding.
_TOLERANCES = {"float64": 1e-6, "float32": 4e-3, "float16": 2e-2}
_NEGLIGIBLE = 1e-6


def speedup(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    """They take turns, and each one's best turn counts, since a disturbance only adds time."""
    best, started = [math.inf, math.inf], time.perf_counter()
    for done in range(1, _ROUNDS[1] + 1):
        for position, contender in enumerate((ours, theirs)):
            is_quiet(_LONGEST_SPIN_S)  # ONNX Runtime's workers spin on after a call.
            best[position] = min(best[position], _turn(contender))
        is_clear = max(best) > _CLEAR_FACTOR * min(best)
        if done >= _ROUNDS[0] and (is_clear or time.perf_counter() - started > _LONGEST_S):
            break
    return best[1] / best[0]


def is_quiet(patience_s: float) -> bool:
    """Waits until the process's other threads are idle, and returns whether they were in time."""
    deadline = time.perf_counter() + patience_s
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_QUIET_WINDOW_S)
        if time.process_time() - used < _QUIET_WINDOW_S / 10:
            return True
    return False


def difference(names: Sequence[str], ours: Arrays, theirs: Arrays, by_value: bool) -> str | None:
    """How the outputs differ by more than rounding, if they do."""
    from ..tuner.reference.closeness import wrong_elements  # It needs only NumPy and the runtime.

    for name, got, expected in zip(names, ours, theirs, strict=True):
        holds_floats = expected.dtype.kind == "f"
        same_shape = got.shape == expected.shape if by_value else got.ndim == expected.ndim
        if got.dtype != expected.dtype or not same_shape:
            return f"{name} is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
        if by_value:
            wrong = wrong_elements(got, expected, _TOLERANCES, _NEGLIGIBLE * holds_floats)
            if wrong.any():
                return f"{np.count_nonzero(wrong)} of the {got.size} values of {name} differ"
        elif holds_floats and np.isfinite(expected).all() and not np.isfinite(got).all():
            return f"{name} is not finite"
    return None


def _turn(contender: Callable[[], object]) -> float:
    seconds: list[float] = []
    total = 0.0
    while total < _TURN_S:
        started = time.perf_counter()
        contender()
        seconds.append(time.perf_counter() - started)
        total += seconds[-1]
    return statistics.median_low(seconds)
