"""Wraps a command in bubblewrap, for compiling and running models that others sent.

The command sees the system's programs, this installation, one writable folder and the files named
for it. It has no network, no variable but those given, and no view of other processes. It runs
natively, so its timings are those of any process. Its caller limits its time and its memory.
"""

import errno
import os
import platform
import shutil
import site
import struct
import subprocess
import sys
import tempfile
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .settings import Settings

MOST_THREADS = 4096
OUTER_PROC = "/run/proc"
"""Where a command finds the `stat` files of the machine and of `Sandbox.observed`."""

_PRIVATE_TMP_BYTES = 2**30
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_HARDWARE = (
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/devices/cpu_core",
    "/sys/kernel/mm",
)
_SOURCE = Path(__file__).parents[1]
# By architecture: its audit number, and its calls that make links, pipes or an io_uring.
_REFUSED_CALLS = {
    "x86_64": (0xC000003E, (88, 266, 133, 259, 425)),
    "aarch64": (0xC00000B7, (36, 33, 425)),
}
# Feeds bubblewrap the filter. It reports a signal as 128 and its number, so that is raised again.
_LAUNCHER = """ulimit -c 0; filter=$1; shift; printf "$filter" | "$@" 9<&0 </dev/null; code=$?
[ $code -gt 128 ] && [ $code -lt 160 ] && kill -$((code - 128)) $$; exit $code"""


@dataclass(frozen=True)
class Sandbox:
    folder: Path
    """The only place to which a command can write for good."""
    readable: tuple[Path, ...] = ()
    observed: int | None = None
    """A process outside, whose use of the processor a command may read."""

    def wrap(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> list[str]:
        """Returns the command that runs `command` inside, and ends as that does."""
        folder = str(self.folder.absolute())
        # TMPDIR stays unset, because IREE hands that path to a shell without quoting it.
        variables = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp"}
        variables |= {"TILETUNE_PROC": OUTER_PROC, **_python_path(), **(environment or {})}
        variables |= {"TILETUNE_SERVICE_PID": str(self.observed)} if self.observed else {}
        options = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        options += ["--seccomp", "9", "--proc", "/proc", "--dev", "/dev"]
        options += self._private_tmp()
        for path in (*_SYSTEM, *_HARDWARE, *_installation(), *map(Path.absolute, self.readable)):
            options += ["--ro-bind-try", str(path), str(path)]
        for name in ("stat", f"{self.observed}/stat") if self.observed else ():
            options += ["--ro-bind-try", f"/proc/{name}", f"{OUTER_PROC}/{name}"]
        options += ["--bind", folder, folder, "--chdir", str(cwd.absolute()) if cwd else folder]
        for path in ("/proc", "/dev", "/"):
            options += ["--remount-ro", path]
        # Cleared before bubblewrap starts, since its own variables can be read from inside.
        cleared = ["/usr/bin/env", "-i", *(f"{name}={text}" for name, text in variables.items())]
        launcher = ["/bin/sh", "-c", _LAUNCHER, "sh", _call_filter()]
        limited = ["prlimit", f"--nproc={MOST_THREADS}", "--", *map(str, command)]
        return [*launcher, *cleared, shutil.which("bwrap") or "bwrap", *options, "--", *limited]

    def _private_tmp(self) -> list[str]:
        """Before 0.7, bubblewrap cannot limit a folder in memory, so it gets one on disk."""
        if _can_limit_tmpfs(shutil.which("bwrap") or "bwrap"):
            return ["--size", str(_PRIVATE_TMP_BYTES), "--tmpfs", "/tmp"]
        (on_disk := self.folder.absolute() / "tmp").mkdir(exist_ok=True)
        return ["--bind", str(on_disk), "/tmp"]


_current: Sandbox | None = None


def current() -> Sandbox | None:
    """The sandbox in which this process must start its children, if there is one."""
    return _current


@contextmanager
def confining(sandbox: Sandbox) -> Generator[None]:
    """Makes `sandbox` the current one for all threads, and puts temporary files in its folder."""
    global _current
    # The lock lies in the temporary folder by default, and must not move with it.
    os.environ["TILETUNE_LOCK"] = str(Settings().lock)
    sandbox.folder.mkdir(parents=True, exist_ok=True)
    before = _current, tempfile.tempdir
    _current, tempfile.tempdir = sandbox, str(sandbox.folder.absolute())
    try:
        yield
    finally:
        _current, tempfile.tempdir = before


@cache
def obstacle() -> str | None:
    """Why no sandbox works on this machine, or None if one does. It is found by trying one."""
    if sys.platform != "linux" or platform.machine() not in _REFUSED_CALLS:
        return "it needs Linux on x86-64 or AArch64"
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        trial = Sandbox(Path(folder)).wrap([sys.executable, "-P", "-c", f"import {__package__}"])
        ended = subprocess.run(trial, capture_output=True, text=True, errors="replace")
    cause = ended.stderr.strip().rpartition("\n")[2]
    if "mount proc" in cause:
        cause += "; in a container, /proc must be unmasked (see docs/fleet.md)"
    return f"bubblewrap fails here: {cause}" if ended.returncode else None


@cache
def _can_limit_tmpfs(program: str) -> bool:
    return b"--size " in subprocess.run([program, "--help"], capture_output=True).stdout


def _python_path() -> dict[str, str]:
    """Python finds this installation by itself, unless PYTHONPATH is what leads to it."""
    named = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    leads_here = _SOURCE.parent in [Path(folder).absolute() for folder in named if folder]
    return {"PYTHONPATH": str(_SOURCE.parent)} if leads_here else {}


def _installation() -> list[Path]:
    """Python and the packages. Not the folders around them, which may hold a store or secrets."""
    parts = ("bin", "lib", "lib64", "pyvenv.cfg")
    python = [Path(prefix, part) for prefix in (sys.base_prefix, sys.prefix) for part in parts]
    packages = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    folders = ("compiler", "db", "models", "runtime", "service", "session", "system", "tuner")
    ours = [_SOURCE / name for name in folders]
    paths = dict.fromkeys([*python, *packages, *ours])
    return [path for path in paths if not any(map(path.is_relative_to, _SYSTEM))]


def _call_filter() -> str:
    """A seccomp program, as escapes for `printf`, that refuses to make links and named pipes.

    The caller reads the folder from outside, where a link could lead it to any of its own files.
    """
    load, jump_if_equal, jump_if_at_least, end = 0x20, 0x15, 0x35, 0x06
    allow, refuse, x32_calls = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x40000000
    architecture, calls = _REFUSED_CALLS[platform.machine()]
    program = [
        (load, 0, 0, 4),
        (jump_if_equal, 0, len(calls) + 3, architecture),
        (load, 0, 0, 0),
        (jump_if_at_least, len(calls) + 1, 0, x32_calls),
        *((jump_if_equal, len(calls) - n, 0, call) for n, call in enumerate(calls)),
        (end, 0, 0, allow),
        (end, 0, 0, refuse),
    ]
    return "".join(f"\\{byte:03o}" for step in program for byte in struct.pack("HBBI", *step))
