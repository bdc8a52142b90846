"""The one rule by which a recipe is preferred to another, for measured and predicted times."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

MEASURED_MARGIN = 1.04
"""One quick timing is this noisy."""
PREDICTED_MARGIN = 1.25
"""Predictions across recipes are this rough."""


def best_first(times: Mapping[T, float], margin: float) -> list[T]:
    """Ranks recipes that are listed with the likeliest winner first.

    A recipe passes one that is listed before it only if it is faster by more than `margin`.
    """
    left, ranked = list(times), list[T]()
    while left:
        best = left[0]
        for recipe in left:
            best = recipe if times[recipe] * margin < times[best] else best
        left.remove(best)
        ranked.append(best)
    return ranked
