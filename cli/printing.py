"""Results for stdout, and progress for stderr."""

import json
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table

from ..models.job import Listener, Progress

# A pipe has no width, and wrapped lines would break what reads it.
_PIPE_WIDTH = 10_000


def warn(message: str) -> None:
    print(f"tiletune: {message}", file=sys.stderr)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


@contextmanager
def progress_bar(shown: set[str] | None = None) -> Generator[Listener]:
    """Shows a bar on a terminal, and elsewhere a line for each phase.

    Warnings are printed at once, and added to `shown`.
    """
    shown = set() if shown is None else shown
    console = Console(stderr=True)
    text, details = (
        TextColumn(x, markup=False) for x in ("{task.description}", "{task.fields[x]}")
    )
    columns = (text, BarColumn(), TimeElapsedColumn(), details)
    options: Any = {"transient": True, "auto_refresh": False, "disable": not console.is_terminal}
    with Bar(*columns, console=console, **options) as bar:
        task = bar.add_task("starting", total=None, x="")

        def listen(progress: Progress, left: float | None) -> None:
            if progress.warning:
                shown.add(progress.warning)
                warn(progress.warning)
                return
            phase = (
                f"waiting for {progress.waiting_for}" if progress.waiting_for else progress.phase
            )
            parts = [f"{left:.0f} s left"] if left is not None else []
            parts += [f"about {progress.gain:.2f}x from tiles so far"] if progress.gain else []
            if not console.is_terminal and phase != bar.tasks[0].description:
                warn(", ".join([phase, *parts]))
            spent = bar.tasks[0].elapsed or 0
            total = None if left is None else spent + left
            bar.update(task, description=phase, completed=spent, total=total, x=", ".join(parts))
            bar.refresh()

        yield listen
