"""From the runtime's record of dispatches to the time that each takes of one run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...models.work import ProfiledRun

_SHORTEST_S = 1e-9


@dataclass(frozen=True, order=True)
class TimedEvent:
    start: float
    end: float
    name: str


@dataclass(frozen=True)
class Profile:
    seconds: dict[str, float]
    """By dispatch, for all its calls."""
    run: ProfiledRun


def profiles_of(events: Sequence[TimedEvent], runs: int) -> list[Profile]:
    """One for each run but the first, which pays for page faults.

    Dispatches that run side by side share their time, so the sum never passes the run's own.
    """
    ordered, calls = sorted(events), len(events) // runs
    found: list[Profile] = []
    for first in range(calls, calls * runs, calls) if calls else ():
        before, run = ordered[first - calls : first], ordered[first : first + calls]
        ends = np.maximum.accumulate([run[0].start, *(event.end for event in run)]).tolist()
        seconds = defaultdict[str, float](float)
        for event, done in zip(run, ends, strict=False):
            seconds[event.name] += max(event.end - max(event.start, done), _SHORTEST_S)
        least = max(ends[-1] - run[0].start, _SHORTEST_S)
        most = max(ends[-1] - max(event.end for event in before), least)
        found.append(Profile(dict(seconds), ProfiledRun(least_seconds=least, most_seconds=most)))
    return found


def usual_profile(profiles: Sequence[Profile]) -> Profile | None:
    """Each dispatch's median, and the median of what a run spends between and around them."""
    if not profiles:
        return None
    names = profiles[0].seconds
    seconds = {x: float(np.median([y.seconds.get(x, 0) for y in profiles])) for x in names}
    sums = np.array([sum(profile.seconds.values()) for profile in profiles])
    spans = np.array([(x.run.least_seconds, x.run.most_seconds) for x in profiles])
    least, most = sum(seconds.values()) + np.median(spans - sums[:, None], axis=0).clip(0)
    return Profile(seconds, ProfiledRun(least_seconds=least, most_seconds=most))
