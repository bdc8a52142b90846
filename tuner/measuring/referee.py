"""Runs a contest in child processes, so that a hang or a crash costs one entrant."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..system.children import Limits, run
from .contest import Contest, Lap

# NumPy's thread pool would spin beside the kernel that is being timed.
_QUIET = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def hold(contest: Contest, limits: Limits) -> Iterator[Lap]:
    """One lap for each entrant, in order. The time limit holds for each."""
    entrants = contest.entrants
    while entrants:
        laps, reference_ran = _attempt(contest.model_copy(update={"entrants": entrants}), limits)
        if not reference_ran:
            detail = f"the untuned build does not run: {laps[0].detail}"
            laps = [Lap(status="unchecked", detail=detail)] * len(entrants)
        yield from laps[: len(entrants)]
        entrants = entrants[len(laps) :]


def _attempt(contest: Contest, limits: Limits) -> tuple[list[Lap], bool]:
    with tempfile.TemporaryDirectory(prefix="tiletune-") as name:
        folder = Path(name)
        (folder / "contest.json").write_text(contest.model_dump_json())
        record = folder / "laps"
        size = -1

        def progressed() -> bool:
            nonlocal size
            before, size = size, record.stat().st_size if record.exists() else -1
            return size > before

        command = [sys.executable, "-P", "-m", f"{__package__}.stopwatch", folder]
        ending = run(command, limits, environment=_QUIET, progressed=progressed)
        lines = record.read_text().splitlines() if record.exists() else []
        laps = [Lap.model_validate_json(line) for line in lines]
        if ending.status != "ok":
            status = "crash" if ending.status == "failed" else ending.status
            laps.append(Lap(status=status, detail=ending.cause))
        return laps, record.exists()
