"""Helper threads that share a module's kernels with the thread that calls it.

IREE's threaded device leaves the caller asleep, and takes over 100 µs to wake the workers and then
the caller again. A team's module runs on the one-thread device instead. The caller offers each
kernel's workgroups to the helpers, and computes those that they have not taken, so it never waits
for one to wake. Their code is the module's own: see `compiler/iree/team_text.py`.
"""

import ctypes
import sys
from enum import IntEnum
from typing import Any

import numpy as np

from . import topology
from .bindings import iree
from .buffers import aligned_empty, shared_view
from .description import ENLIST
from .device import Options
from .forks import ProcessBound


class Word(IntEnum):
    """The places of a team's 64-bit words. Stored modules rely on them, so none may move.

    Those that different threads write lie two cache lines apart.
    """

    ADDRESS = 0
    """Of the words themselves."""
    SEM_WAIT, SEM_POST, SCHED_YIELD, CLOCK_GETTIME = 1, 2, 3, 4
    """The C library's functions, which a module cannot link to."""
    SPIN_NS, STOP = 5, 6
    SERVE, SHARE = 7, 8
    """The module's functions for a helper, and for a kernel's caller."""
    UNCLAIMED = 16
    """How many workgroups are on offer. Threads that come too late make it negative."""
    BODY, ARGUMENTS, WORKGROUPS, FLOAT_MODE = 17, 18, 19, 20
    FINISHED = 32
    """How many workgroups the helpers have ever computed."""
    SLEEPERS = 48
    SEMAPHORE = 64
    END = 80


_LIBRARY_WORDS = (Word.SEM_WAIT, Word.SEM_POST, Word.SCHED_YIELD, Word.CLOCK_GETTIME)


def suits(module: Any, options: Options) -> bool:
    return options.threads > 1 and sys.platform == "linux" and bool(module.lookup_function(ENLIST))


class Team(ProcessBound):
    """The helpers of one context. They end when this is dropped, and no call may follow that."""

    def __init__(self, context: Any, module: Any, allocator: Any, options: Options) -> None:
        super().__init__()
        self._helpers: list[ctypes.c_void_p] = []
        self._context = context
        """It holds the helpers' code."""
        self._library = library = ctypes.CDLL(None)
        self._words = words = aligned_empty([Word.END], np.dtype(np.int64))
        words[:] = 0
        self._stop = words[Word.STOP :]
        self._semaphore = ctypes.c_void_p(words[Word.SEMAPHORE :].ctypes.data)
        words[Word.ADDRESS], words[Word.SPIN_NS] = words.ctypes.data, options.helper_spin_us * 1000
        for word in _LIBRARY_WORDS:
            words[word] = ctypes.cast(library[word.name.lower()], ctypes.c_void_p).value
        library.sem_init(self._semaphore, 0, 0)
        arguments = iree.VmVariantList(1)
        arguments.push_ref(shared_view(allocator, words))
        context.invoke(module.lookup_function(ENLIST), arguments, iree.VmVariantList(0))
        cpus = frozenset[int]().union(*topology.current().places(options.threads))
        for _ in range(options.threads - 1):
            self._start_helper(cpus)

    def _close(self) -> None:
        self._stop[0] = 1
        for _ in self._helpers:
            self._library.sem_post(self._semaphore)
        for helper in self._helpers:
            self._library.pthread_join(helper, None)

    def _start_helper(self, cpus: frozenset[int]) -> None:
        """It gets no core of its own, since the caller may be on any.

        Where the system allows no more threads, the others have more to do.
        """
        library, helper = self._library, ctypes.c_void_p()
        serve, team = (ctypes.c_void_p(int(self._words[x])) for x in (Word.SERVE, Word.ADDRESS))
        if library.pthread_create(ctypes.byref(helper), None, serve, team) == 0:
            self._helpers.append(helper)
            mask = sum(1 << cpu for cpu in cpus).to_bytes((max(cpus) // 64 + 1) * 8, "little")
            library.pthread_setaffinity_np(helper, ctypes.c_size_t(len(mask)), mask)
            library.pthread_setname_np(helper, b"tiletune-helper")
