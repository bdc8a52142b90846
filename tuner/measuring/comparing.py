"""Runs a comparison in child processes, so that a hang or a crash costs one candidate."""

import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...system.children import Limits
from ...system.faults import raise_machine_fault
from ...system.forking import ForkingChild
from .comparison import Comparison, Result

# NumPy's thread pool would spin beside the kernel that is being timed.
NO_NUMPY_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.timing_process")
_kept: dict[Path, ForkingChild] = {}


@contextmanager
def kept_alive(scratch: Path) -> Generator[ForkingChild]:
    """Within this block, all comparisons in this folder share one timing process.

    They take turns by the machine's lock. The block must lie inside that of any sandbox.
    """
    if scratch in _kept:
        yield _kept[scratch]
        return
    process = _kept[scratch] = ForkingChild(_COMMAND, NO_NUMPY_THREADS)
    try:
        yield process
    finally:
        _kept.pop(scratch).close()


def compare(comparison: Comparison, limits: Limits, scratch: Path) -> Iterator[Result]:
    """Yields a result for each candidate, in order. The time limit holds for each."""
    left = comparison.candidates
    while left:
        rest = comparison.model_copy(update={"candidates": left})
        results, reference_ran = _attempt(rest, limits, scratch)
        if not reference_ran:
            detail = f"the untuned build does not run: {results[0].detail}"
            results = [Result(status="unchecked", detail=detail)] * len(left)
        yield from results[: len(left)]
        left = left[len(results) :]


def _attempt(comparison: Comparison, limits: Limits, scratch: Path) -> tuple[list[Result], bool]:
    """Returns the results that one process reached, and whether the reference ran in it."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name).absolute()
        (folder / "comparison.json").write_text(comparison.model_dump_json())
        record = folder / "results"
        size = -1

        def progressed() -> bool:
            nonlocal size
            before, size = size, record.stat().st_size if record.exists() else -1
            return size > before

        with kept_alive(scratch) as process:
            ending = process.run(folder, limits, progressed)
        if ending.status == "failed":
            raise_machine_fault("the timing process", ending.code, ending.output, [folder])
        lines = record.read_text().splitlines() if record.exists() else []
        results = [Result.model_validate_json(line) for line in lines]
        if ending.status != "ok":
            status = "crash" if ending.status == "failed" else ending.status
            results.append(Result(status=status, detail=ending.cause))
        return results, record.exists()
