"""The counters through which a kernel's workgroups take each other's work.

Zeroing a buffer for each dispatch would cost as much as a small kernel. So the dispatches of a body
share one, which is zeroed once, and each tags what it counts with its own number.
"""

from .builder import MlirBuilder, MlirValue


class Counters:
    """Make one for each straight-line body: a function's, a branch's or a loop's.

    Each dispatch updates the buffer in place and hands it on to the next. IREE therefore knows that
    it is written: it keeps those dispatches in order, and zeroes it anew whenever the body runs.
    """

    def __init__(self) -> None:
        self._buffer: MlirValue | None = None
        self._dispatches = 0

    def take(self, build: MlirBuilder, size: int) -> tuple[MlirValue, MlirValue]:
        """The next dispatch's number, and the buffer of so many bytes that it must `hand_on`."""
        if self._buffer is None or self._buffer.shape != (size,):
            self._buffer = build.splat_zeros((size,), "i8")
        self._dispatches += 1
        return build.number("i32", f"arith.constant {self._dispatches} : i32"), self._buffer

    def hand_on(self, updated: MlirValue) -> None:
        self._buffer = updated
