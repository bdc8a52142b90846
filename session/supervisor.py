"""Runs the builder at low priority, and clears up after it: `python -m … LIFELINE DRAFT`.

The lifeline is a pipe that closes when the application ends, even by SIGKILL. The builder is then
killed. All its temporary files, which may hold the application's inputs, lie in one private folder.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_NICENESS = 10
_POLL_S = 0.05
_PREFIX = "tiletune-session-"


def supervise(lifeline: int, draft: Path) -> None:
    _clear(draft)  # What a build left that was killed together with its supervisor.
    try:
        draft.mkdir()
        (draft / "scratch").symlink_to(scratch := tempfile.mkdtemp(prefix=_PREFIX))
        builder = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.builder", draft],
            env=os.environ | {"TMPDIR": scratch},
            process_group=0,
        )
        try:
            _wait(builder, lifeline)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(builder.pid, signal.SIGKILL)
        if (code := builder.wait()) < 0:
            print(f"the builder died of {signal.Signals(-code).name}")
    finally:
        _clear(draft)


def _wait(builder: subprocess.Popen[bytes], lifeline: int) -> None:
    with suppress(OSError):
        own = os.getpriority(os.PRIO_PROCESS, 0)
        os.setpriority(os.PRIO_PGRP, builder.pid, max(own, _NICENESS))
    watched = select.poll()
    watched.register(lifeline)
    while builder.poll() is None and not watched.poll(1000 * _POLL_S):
        pass


def _clear(draft: Path) -> None:
    scratch = Path(os.path.realpath(draft / "scratch"))
    for folder in [scratch] * scratch.name.startswith(_PREFIX) + [draft]:
        for _ in range(20):  # The builder's own children die a moment after it.
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                break
            time.sleep(_POLL_S)


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The application may ignore it.
    try:
        supervise(int(sys.argv[1]), Path(sys.argv[2]))
    except (OSError, KeyboardInterrupt) as error:
        print(str(error) or "the builder was stopped")
