"""Child processes that cannot hang, eat the memory, or outlive us."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import psutil

from . import sandbox
from .operating_system import require_posix
from .stopping import Stopped, stopping

GIB = 2**30
Breach = Literal["timeout", "out-of-memory"]
_POLL_S = 0.1
# The child leads a process group with a watcher, which kills the group when our end of its
# standard input closes. The kernel closes it even if we die by SIGKILL.
_LIFELINE = 'exec 3<&0; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: float = float("inf")


@dataclass(frozen=True)
class Exit:
    status: Literal["ok", "failed"] | Breach
    code: int
    output: str

    @classmethod
    def of(cls, breach: Breach | None, code: int, output: bytes) -> Self:
        return cls(breach or ("failed" if code else "ok"), code, output.decode(errors="replace"))

    @property
    def cause(self) -> str:
        """The line of the output that says what went wrong."""
        if self.status in ("timeout", "out-of-memory"):
            return f"it passed its {'time' if self.status == 'timeout' else 'memory'} limit"
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        errors = [line for line in lines if "error:" in line.lower()]
        if self.code < 0 and not errors:
            return f"it died of {signal.Signals(-self.code).name}"
        return (errors or lines[-1:] or [f"it exited with {self.code}"])[0][:400]


def spawn(command: Sequence[str | Path], **options: object) -> subprocess.Popen[bytes]:
    """Starts a child that dies, with all of its own children, when we close its `stdin`.

    It stays in our session: Linux shares the cores evenly among sessions, however nice they are.
    """
    require_posix()
    wrapped = ["/bin/sh", "-c", _LIFELINE, "sh", *command]
    return subprocess.Popen(wrapped, stdin=subprocess.PIPE, process_group=0, **options)  # pyright: ignore


def spawn_confined(
    command: Sequence[str | Path],
    environment: Mapping[str, str] | None,
    folder: Path | None = None,
    **options: object,
) -> subprocess.Popen[bytes]:
    """Like `spawn`, in the current sandbox if there is one."""
    if confinement := sandbox.current():
        command = confinement.wrap(command, environment, folder)
    return spawn(command, cwd=folder, env={**os.environ, **(environment or {})}, **options)


def end(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.communicate()


def run(
    command: Sequence[str | Path],
    limits: Limits,
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Exit:
    """Runs a command to its end."""
    with tempfile.TemporaryFile() as log:
        child = spawn_confined(command, environment, folder, stdout=log, stderr=log)
        waiter = threading.Thread(target=child.wait, daemon=True)
        waiter.start()

        def has_ended(seconds: float) -> bool:
            waiter.join(seconds)
            return not waiter.is_alive()

        try:
            breach = watch(child.pid, has_ended, limits, progressed=lambda: False)
        finally:
            end(child)
        log.seek(0)
        return Exit.of(breach, child.returncode, log.read())


def watch(
    pid: int, has_ended: Callable[[float], bool], limits: Limits, progressed: Callable[[], bool]
) -> Breach | None:
    """Waits until a process ends or passes a limit. `has_ended` waits up to so many seconds.

    The time limit starts again whenever `progressed` says so.
    """
    deadline = time.monotonic() + limits.seconds
    while True:
        ended = has_ended(_POLL_S)
        if stopping.is_set():
            raise Stopped
        if ended:
            return None
        if progressed():
            deadline = time.monotonic() + limits.seconds
        if time.monotonic() > deadline:
            return "timeout"
        if _resident_bytes(pid) > limits.memory_bytes:
            return "out-of-memory"


def _resident_bytes(pid: int) -> int:
    """Watching works on macOS too, where no resource limit binds memory."""
    try:
        child = psutil.Process(pid)
        # In a sandbox, the program is a descendant of the child.
        inside = child.children(recursive=True) if sandbox.current() else []
        return sum(process.memory_info().rss for process in (child, *inside))
    except psutil.Error:
        return 0
