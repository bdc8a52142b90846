"""Shows on stderr that a long command is at work."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from .printing import warn

_LINE_EVERY_S = 30


@contextmanager
def working(what: str) -> Generator[None]:
    """A spinner and a clock on a terminal; elsewhere a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False))
        with Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as spinner:
            spinner.add_task(what, total=None)
            yield
        return
    done, start = threading.Event(), time.monotonic()

    def report() -> None:
        while not done.wait(_LINE_EVERY_S):
            warn(f"still {what}, after {time.monotonic() - start:.0f} s")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()
