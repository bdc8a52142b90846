"""Powers of two that bring a matrix's weights near 1, and whether any can.

`winograd-inner` adds inputs to weights, so a sum keeps the bits of both only if they are of a size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_CHUNK = 2**16
_MOST_EXPONENT = 60
"""The product of two scales is then a normal f32."""
_SMALL, _MOST_SMALL_SHARE = 1 / 64, 1 / 3


@dataclass(frozen=True)
class Balance:
    """weights[k, n] / (depth[k] * columns[n]) is about 1 in size. A scale of 0 stands for zeros."""

    depth: Floats
    columns: Floats


def balance_of(weights: NDArray[Any]) -> Balance:
    depth, totals = list[Floats](), np.zeros(weights.shape[1], np.float32)
    for _, sizes in _sizes(weights):
        depth.append(_power_above(sizes.mean(axis=1)))
        totals += inverse(depth[-1]) @ sizes
    return Balance(np.concatenate(depth), _power_above(totals / len(weights)))


def inverse(scales: Floats) -> Floats:
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)


def is_structured(weights: NDArray[Any]) -> bool:
    """Whether they look designed and not trained: whole numbers, or many zeros in some line.

    A filter bank must keep a loud input out of a quiet output, and a table must stay exact.
    """
    if all((x == np.rint(x)).all() for _, x in _sizes(weights)):
        return True
    with np.errstate(all="ignore"):
        balance, least = balance_of(weights), 2.0**-_MOST_EXPONENT
    live_depth, live_columns = balance.depth > least, balance.columns > least
    by_column = np.zeros(len(live_columns), np.int64)
    for rows, sizes in _sizes(weights):
        small = sizes < np.outer(balance.depth[rows] * live_depth[rows], _SMALL * balance.columns)
        small &= live_columns
        by_column += small.sum(axis=0, dtype=np.int32)
        is_sparse = small.sum(axis=1, dtype=np.int32).max() > _MOST_SMALL_SHARE * live_columns.sum()
        if is_sparse or not np.isfinite(sizes.max()):
            return True
    return bool(by_column.max() > _MOST_SMALL_SHARE * live_depth.sum())


def chunks(weights: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
    """A multiple of 32 rows at a time, as f32, so that a large matrix takes little memory."""
    step = 32 * max(_CHUNK // weights.shape[1] // 32, 1)
    for rows in (slice(x, x + step) for x in range(0, len(weights), step)):
        yield rows, weights[rows].astype(np.float32, copy=False)


def _sizes(weights: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
    return ((rows, np.abs(floats)) for rows, floats in chunks(weights))


def _power_above(means: NDArray[Any]) -> Floats:
    exponents = np.frexp(means)[1].clip(-_MOST_EXPONENT, _MOST_EXPONENT)
    return np.ldexp((means != 0).astype(np.float32), exponents)
