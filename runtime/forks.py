"""What a forked child needs, since it inherits IREE's objects but not their threads."""

import ctypes
import os
import sys
import threading

from .bindings import iree

opening = threading.RLock()
"""Held while a device is opened. A fork waits for it, so no child inherits half a device."""

if sys.platform != "win32":
    os.register_at_fork(
        before=opening.acquire, after_in_parent=opening.release, after_in_child=opening.release
    )


class ProcessBound:
    """The base of what holds objects of IREE's, which only the process that made them may free.

    Freeing one in a child would wait for a thread that is not there, or for a lock that it held.
    """

    __slots__ = ("process",)

    # Python may empty this module before the last of these objects goes.
    _getpid = staticmethod(os.getpid)
    _keep_forever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
    _silence_leak_warnings = staticmethod(iree.disable_leak_checker)

    def __init__(self) -> None:
        self.process = os.getpid()

    def _close(self) -> None:
        """Runs when the object is dropped, in the process that made it."""

    def __del__(self) -> None:
        if self.process == self._getpid():
            self._close()
        else:
            self._keep_forever(self)
            self._silence_leak_warnings()
