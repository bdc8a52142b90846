"""From which size on a call is worth waking the workers for."""

from collections.abc import Sequence
from dataclasses import dataclass

Elements = tuple[int, ...]
"""How many each of a call's inputs has."""

# Round figures for IREE's task system. On a busy machine the true cost can be twice as high.
_WAKING_WORKERS_S = 60e-6
_SHARING_A_DISPATCH_S = 3e-6


def cost_of_threads(dispatch_calls: int) -> float:
    """The seconds that a threaded call is estimated to spend on anything but its work."""
    return _WAKING_WORKERS_S + dispatch_calls * _SHARING_A_DISPATCH_S


@dataclass(frozen=True)
class ThreadGain:
    elements: Elements
    seconds: float
    """What threads would still save in such a call, if they cost twice what they do."""

    @classmethod
    def of(
        cls, elements: Elements, alone_s: float, threaded_s: float, dispatch_calls: int
    ) -> "ThreadGain":
        return cls(elements, alone_s - threaded_s - cost_of_threads(dispatch_calls))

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
