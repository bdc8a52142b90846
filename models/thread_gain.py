"""From which size on a call is worth waking the workers for."""

from collections.abc import Sequence
from dataclasses import dataclass

Elements = tuple[int, ...]
"""How many each of a call's inputs has."""

# Round figures for a call and for each dispatch. On a busy machine they can be twice as high.
_WORKERS_S, _TEAM_S = (60e-6, 3e-6), (20e-6, 1e-6)


def cost_of_threads(dispatch_calls: int, has_team: bool) -> float:
    """The seconds that a threaded call is estimated to spend on anything but its work.

    A module without a team of helpers runs on IREE's workers.
    """
    waking, each = _TEAM_S if has_team else _WORKERS_S
    return waking + dispatch_calls * each


@dataclass(frozen=True)
class ThreadGain:
    elements: Elements
    seconds: float
    """What threads would still save in such a call, if they cost twice what they do."""

    @classmethod
    def of(
        cls, elements: Elements, alone_s: float, threaded_s: float, cost_s: float
    ) -> "ThreadGain":
        """`cost_s` is the `cost_of_threads`, which `threaded_s` includes once."""
        return cls(elements, alone_s - threaded_s - cost_s)

    def implies_gain_at(self, elements: Elements) -> bool:
        """Threads that pay for a call also pay for one whose every input is as large."""
        return self.seconds > 0 and all(
            a <= b for a, b in zip(self.elements, elements, strict=True)
        )


def one_thread_elements(gains: Sequence[ThreadGain]) -> Elements:
    """The inputs up to which a call gets one thread. `gains` ascend in size, and one is above 0.

    It covers every call that does not gain, and reaches from the last of them to the break-even.
    """
    losing = [gain for gain in gains if gain.seconds <= 0]
    if not losing:
        return ()
    even = break_even(losing[-1], next(gain for gain in gains if gain.seconds > 0))
    return tuple(map(max, even, *(gain.elements for gain in losing)))


def break_even(losing: ThreadGain, better: ThreadGain) -> Elements:
    """Where the straight line through both crosses 0, between them or beyond."""
    share = losing.seconds / (losing.seconds - better.seconds)
    pairs = zip(losing.elements, better.elements, strict=True)
    return tuple(max(int(start + share * (end - start)), 0) for start, end in pairs)
