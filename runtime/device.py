"""Opens IREE's CPU device with given options, and schedules the thread that calls it."""

import operator
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import workers
from .bindings import iree
from .flags import flags_set
from .forks import opening

# IREE's cache serves only buffers of the very size asked for, so sizes that vary would fill an
# unbounded one. This one keeps up to 64 free buffers, while all buffers take under 1 GiB.
_CACHING = "caching:*=*;1gib;64"
_LARGEST_REUSED_BYTES = 2**25 - 2**16
# In place of what the host program may have chosen for devices of its own.
_NEUTRAL_FLAGS = ("--task_topology_group_count=0", "--task_topology_nodes=current")


@dataclass(frozen=True)
class Options:
    threads: int
    allocator: Literal["heap", "caching"] = "caching"
    worker_spin_us: int = 10
    caller_yields: bool = True
    one_thread_elements: tuple[int, ...] = ()
    """A call gets one thread if no input has more elements than its number here."""
    helper_spin_us: int = 500
    """How long an idle helper of a team polls. It gives way to any thread that wants its core."""

    def threads_for(self, elements: Iterable[int]) -> int:
        limits = self.one_thread_elements
        return 1 if limits and all(map(operator.le, elements, limits)) else self.threads


def open_device(options: Options) -> Any:
    """A new `HalDevice` with its own workers and its own cache, which end when it is dropped.

    Its buffers must be dropped first: IREE's caching allocator is not kept alive by them.
    """
    # Once glibc has freed a block, it reuses its memory for all smaller ones. Until then, a result
    # that grows with each call, as a decoder's cache does, gets new pages every time.
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)
    allocators = [_CACHING] if options.allocator == "caching" else None
    driver = _task_driver(options) if options.threads > 1 else _driver("local-sync")
    return driver.create_default_device(allocators=allocators)


def calling(options: Options) -> AbstractContextManager[None]:
    """Wraps a call, so that the waiting thread does not take a core from a worker.

    A thread that IREE wakes polls for the result. Under SCHED_BATCH, waking does not preempt.
    """
    if sys.platform == "linux" and options.caller_yields and options.threads > 1:
        return _Yielding()
    return nullcontext()


def c_flags(options: Options) -> list[str]:
    """The same options for `iree-run-module` and other programs that parse IREE's flags.

    No flag stands for `caller_yields`: such a program sets SCHED_BATCH on its calling thread.
    """
    allocator = [f"--device_allocator={_CACHING}"] if options.allocator == "caching" else []
    if options.threads == 1:
        return ["--device=local-sync", *allocator]
    return ["--device=local-task", *_worker_flags(options), *allocator]


def _worker_flags(options: Options) -> list[str]:
    """A plain count gives one pool. IREE's own choice of cores stops at one NUMA node."""
    cores = [f"--task_topology_group_count={options.threads}"]
    if sys.platform == "darwin":
        # Threads cannot be pinned there, but IREE can ask for the fast cores.
        cores = [
            f"--task_topology_max_group_count={options.threads}",
            "--task_topology_performance_level=high",
        ]
    return [*cores, f"--task_worker_spin_us={options.worker_spin_us}"]


def _driver(name: str) -> Any:
    return iree.create_hal_driver(name)


def _task_driver(options: Options) -> Any:
    """A driver reads the process-wide flags once, as it starts its workers.

    Workers inherit the scheduling policy of this thread, so this must not run inside `calling`.
    """
    with opening:
        before = workers.thread_ids()
        with flags_set(*_NEUTRAL_FLAGS, *_worker_flags(options)):
            driver = _driver("local-task")
        workers.place(workers.thread_ids() - before, options.threads)
    return driver


class _Yielding:
    """Leaves a thread alone if its owner chose a policy, or if a sandbox forbids the change."""

    __slots__ = ("_changed",)

    def __enter__(self) -> None:
        self._changed = False
        try:
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                self._changed = True
        except OSError:
            pass

    def __exit__(self, *_: object) -> None:
        if self._changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
