"""A child that stays alive and forks for each task, so that it imports its libraries once.

A task still has a process of its own, whose crash or stray write reaches no other. Its standard
output is a socket, on which each message is one line of JSON:

    parent: the task's folder  ─►  child: the fork's process number, and later its exit code
"""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NoReturn

from . import sandbox
from .children import Exit, Limits, end, spawn_confined, watch


class ForkingChild:
    """It starts with its first task, and anew after any task that failed."""

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._resources = ExitStack()
        self._started: tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]] | None = None

    def run(self, folder: Path, limits: Limits, progressed: Callable[[], bool]) -> Exit:
        """Like `children.run`, for one task."""
        child, channel, log = self._started = self._started or self._start()
        answers, start = list[int | None](), log.tell()

        def has_answered(seconds: float) -> bool:
            if is_ready := bool(select.select([channel], [], [], seconds)[0]):
                answers.append(_receive(channel))
            return is_ready

        code = breach = None
        try:
            with suppress(BrokenPipeError):
                _send(channel, str(folder))
            breach = watch(child.pid, has_answered, limits, progressed)
            if not breach and (fork := answers[0]):
                # A sandbox numbers its processes anew.
                watched = child.pid if sandbox.current() else fork
                breach = watch(watched, has_answered, limits, progressed)
                code = None if breach else answers[1]
            if code is None and not breach:
                child.wait()
            log.seek(start)
            output = log.read()
        finally:
            if code != 0:
                self.close()
        return Exit.of(breach, child.returncode if code is None else code, output)

    def close(self) -> None:
        self._started = None
        self._resources.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]:
        log = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            child = spawn_confined(self._command, self._environment, stdout=theirs, stderr=log)
        self._resources.callback(end, child)
        return child, self._resources.enter_context(_as_file(ours.detach())), log


def serve(task: Callable[[Path], None]) -> NoReturn:
    """The child's whole life. It must have started no thread, as a fork would lack it."""
    channel = _as_file(os.dup(sys.stdout.fileno()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while line := channel.readline():
        if (fork := os.fork()) == 0:
            channel.close()
            _run_to_exit(task, Path(json.loads(line)))
        _send(channel, fork)
        _send(channel, os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    sys.exit()


def _run_to_exit(task: Callable[[Path], None], folder: Path) -> NoReturn:
    """It skips Python's clean-up, which may free a caching allocator before its buffers."""
    code = 1
    try:
        task(folder)
        code = 0
    finally:
        if code:
            traceback.print_exc()
        os._exit(code)


def _as_file(descriptor: int) -> IO[bytes]:
    """Unbuffered, so that `select` sees all that is left to read."""
    return os.fdopen(descriptor, "r+b", buffering=0)


def _send(channel: IO[bytes], message: str | int) -> None:
    channel.write(f"{json.dumps(message)}\n".encode())


def _receive(channel: IO[bytes]) -> int | None:
    """None if the child is gone."""
    with suppress(ConnectionResetError, ValueError):
        return int(channel.readline())
    return None
