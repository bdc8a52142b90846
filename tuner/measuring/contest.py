"""What the timing process is asked, and what it answers."""

from pathlib import Path

from ...models.elements import ElementType
from ...models.values import Value
from ...models.work import Status, Timing


class Machine(Value):
    """How to run a compiled module."""

    driver: str
    flags: tuple[str, ...] = ()
    tools: Path | None = None
    """The folder of IREE's command-line tools, where the Python runtime will not do."""
    launcher: tuple[str, ...] = ()
    emulated: bool = False


class Tensor(Value):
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


class Tolerance(Value):
    relative: float
    rounded_share: float = 0
    """The share of integer results that may be off by one, because they were floats before."""


class Contest(Value):
    machine: Machine
    reference_machine: Machine
    reference: Path
    """The untuned build whose results count as right."""
    baseline: Path
    """The untuned build to beat."""
    entrants: tuple[Path, ...]
    check_function: str
    time_function: str
    inputs: tuple[Tensor, ...]
    results: int
    tolerance: Tolerance
    seed: int
    as_bytes: bool = False
    """Whether the functions take and return raw buffers, as a probe's do."""
    stateful: bool = False
    repeats: int = 1
    loads: int = 1
    rounds: int = 6
    """Pairs of runs in each load. With none, entrants are only checked."""
    give_up_below: float = 0
    """The speed-up under which an entrant is a clear loser."""
    profile: bool = False


class Lap(Value):
    status: Status
    detail: str | None = None
    exact: bool = False
    timing: Timing | None = None
    profile: dict[str, float] = {}
    """Seconds that one run spends in each dispatch."""
