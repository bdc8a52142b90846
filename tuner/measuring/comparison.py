"""The request that the timing process gets, and the results that it returns."""

from math import prod
from pathlib import Path

from ...models.elements import ElementType, width
from ...models.runtime_options import RuntimeOptions
from ...models.values import Record
from ...models.work import ProfiledRun, Status, Timing
from ...system.machine import Machine


class InputTensor(Record):
    """An input: the contents of a .npy file, or seeded values in a valid range."""

    shape: tuple[int, ...]
    type: ElementType
    low: int = 0
    high: int = 2
    scale: float = 1
    may_multiply: bool = False
    """Whether it may hold fixed-point multipliers, which are near 2^30."""
    file: Path | None = None
    weights: bool = False
    written: bool = False

    @property
    def bytes(self) -> int:
        return prod(self.shape) * width(self.type)


class Tolerance(Record):
    relative: float
    rounded_share: float = 0
    """The share of integer results that may be off by one, because they were floats before."""
    overall: float = 0
    """Failing that, how large the difference may be as a share of the result, both by norm."""


class Runnable(Record):
    """A compiled module, and the options under which a CPU runs it."""

    module: Path
    suffix: str = ""
    """Of its functions' names, where several builds share a module."""
    runtime: RuntimeOptions | None = None
    tolerance: Tolerance | None = None
    """In place of the comparison's."""
    vouched: bool = False
    """Whether it is known to be right, so that its calls need only agree with each other."""


class Comparison(Record):
    """Check each candidate against `reference`, and time it against `baseline`."""

    machine: Machine
    reference_machine: Machine
    reference: Runnable
    """The untuned build whose results count as right."""
    baseline: Runnable
    candidates: tuple[Runnable, ...]
    check_function: str
    time_function: str
    inputs: tuple[InputTensor, ...]
    results: int
    tolerance: Tolerance
    seed: int
    as_bytes: bool = False
    """Whether the functions take and return raw buffers, as a probe's do."""
    stateful: bool = False
    threaded_calls: int = 1
    """How many calls are checked, at most, of a candidate that runs on several threads."""
    repeats: int = 1
    loads: int = 1
    rounds: int = 6
    """Pairs of runs in each load. With none, candidates are only checked."""
    give_up_below: float = 0
    """The speed-up under which a load's timing ends early."""
    profile: bool = False


class Result(Record):
    """How one candidate of a comparison did."""

    status: Status
    detail: str | None = None
    exact: bool = False
    timing: Timing | None = None
    profile: dict[str, float] = {}
    """Seconds that one run spends in each dispatch."""
    profiled_run: ProfiledRun | None = None
