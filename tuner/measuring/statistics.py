"""From paired run times to a speed-up and its interval."""

from math import exp, log, sqrt
from statistics import fmean, median, stdev

from ...models.work import Timing

Pair = tuple[float, float]
"""Seconds of the baseline and of the candidate, run one right after the other."""

# Student's t at 97.5%, by degrees of freedom. Importing SciPy would double this process's start.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31)


def speedup(pairs: list[Pair]) -> float:
    return median(baseline / candidate for baseline, candidate in pairs)


def summarize(loads: list[list[Pair]], repeats: int) -> Timing:
    """Returns the speed-up and its 95% interval.

    Runs of one load share its placement in memory, so each load counts as one sample.
    """
    samples = [log(speedup(pairs)) for pairs in loads]
    centre = fmean(samples)
    low = high = None
    if len(samples) > 1:
        margin = _T[min(len(samples) - 1, len(_T)) - 1] * stdev(samples) / sqrt(len(samples))
        low, high = exp(centre - margin), exp(centre + margin)
    baseline = median(pair[0] for pairs in loads for pair in pairs) / repeats
    return Timing(
        seconds=baseline / exp(centre),
        baseline_seconds=baseline,
        speedup=exp(centre),
        low=low,
        high=high,
    )


def spread(pairs: list[Pair]) -> float:
    """Returns how far a typical pair's ratio lies from the median one, as a share of it."""
    centre = speedup(pairs)
    return median(abs(baseline / candidate / centre - 1) for baseline, candidate in pairs)
