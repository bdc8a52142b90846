"""How Winograd's F(2, r) cuts the last axis of a filter into runs of r taps."""

from dataclasses import dataclass

from .windows import Window

# Longer runs save little more, and round worse.
_LONGEST_RUN = 7


@dataclass(frozen=True)
class TapRuns:
    """A run's taps lie a stride apart, so the second output of a pair shares all but one input."""

    length: int
    firsts: tuple[int, ...]
    """Each run's first tap."""
    spare: tuple[int, ...]
    """The taps of no run. They are multiplied directly, once for each output."""

    @property
    def points(self) -> int:
        return self.length + 1

    @property
    def products(self) -> int:
        """For a pair of outputs, where the direct way takes two a tap."""
        return self.points * len(self.firsts) + 2 * len(self.spare)


def tap_runs(window: Window) -> TapRuns:
    """The cut with the fewest products. It has no runs if the filter is too short for any."""

    def cut(length: int) -> TapRuns:
        firsts, spare = list[int](), list[int]()
        for start in range(min(window.stride, window.taps)):
            taps = range(start, window.taps, window.stride)
            whole = len(taps) // length * length
            firsts += taps[:whole:length]
            spare += taps[whole:]
        return TapRuns(length, tuple(firsts), tuple(spare))

    return min(map(cut, range(2, _LONGEST_RUN + 1)), key=lambda runs: runs.products)
