"""Notices when the service that started a job competes with its timings."""

import os
import time

import psutil

SERVICE_PID = "TILETUNE_SERVICE_PID"
_BUSY_SHARE = 0.25
# Process times advance in clock ticks, so a single tick says nothing.
_TICK_S = 0.01
# A sandbox hides other processes, and names a folder that shows the service alone.
psutil.PROCFS_PATH = os.environ.get("TILETUNE_PROC", "/proc")


class ServiceLoad:
    """The service's use of the processor since this object was made."""

    def __init__(self) -> None:
        self._start, self._used = time.monotonic(), _service_seconds()

    def was_busy(self) -> bool:
        used = _service_seconds() - self._used - _TICK_S
        return used > _BUSY_SHARE * (time.monotonic() - self._start)


def _service_seconds() -> float:
    try:
        times = psutil.Process(int(os.environ[SERVICE_PID])).cpu_times()
    except (KeyError, psutil.Error):
        return 0
    return times.user + times.system
