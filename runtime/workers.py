"""Finds, places and watches a device's threads through Linux's /proc. IREE has no call for it."""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from . import topology

_START_S = 2
_LONGEST_WORK_S = 60
_POLL_S = 0.001


def thread_ids() -> set[int]:
    """Empty on other systems."""
    return {int(task.name) for task in Path("/proc/self/task").glob("*")}


def place(new_threads: Collection[int], count: int) -> None:
    """IREE's flag that names CPUs cannot be unset, so the workers are moved once they run.

    A worker widens its own affinity as it starts, so it is moved only after it first sleeps.
    """
    if sys.platform != "linux" or not new_threads:
        return
    deadline = time.monotonic() + _START_S
    while len(workers := [t for t in sorted(new_threads) if _is_idle_worker(t)]) < count:
        if len(new_threads) < count or time.monotonic() > deadline:
            break
        time.sleep(_POLL_S)
    for worker, cpus in zip(workers, topology.current().places(count), strict=False):
        with suppress(OSError):
            os.sched_setaffinity(worker, cpus)


def wait_until_idle(threads: Collection[int]) -> bool:
    """Returns whether IREE's threads among these were seen to have no work left.

    They hand work to each other, so all must be asleep at once: in two readings, with no waking
    between them.
    """
    deadline, earlier = time.monotonic() + _LONGEST_WORK_S, None
    while time.monotonic() < deadline:
        statuses = [x for x in map(_status, threads) if x.get("Name", "").startswith("iree-")]
        if not statuses:
            break
        sleeps = [status.get("voluntary_ctxt_switches") for status in statuses]
        if not all(status["State"].startswith("S") for status in statuses):
            earlier = None
            time.sleep(_POLL_S)
        elif sleeps == earlier:
            return True
        else:
            earlier = sleeps
    return False


def _is_idle_worker(thread: int) -> bool:
    status = _status(thread)
    return status.get("Name", "").startswith("iree-worker") and status["State"].startswith("S")


def _status(thread: int) -> dict[str, str]:
    try:
        text = Path(f"/proc/self/task/{thread}/status").read_text(errors="replace")
    except OSError:
        return {}
    lines = (line.partition(":\t") for line in text.splitlines())
    return {name: value for name, _, value in lines}
