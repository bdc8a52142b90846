"""Work for a runner and its outcomes, as plain data."""

from typing import Literal

from pydantic import Field

from .platform import Platform
from .runtime_options import RuntimeOptions
from .signature import Signature
from .typical import Case
from .values import Digest, Json, Record

Source = Literal["measured", "simulated", "predicted", "imported", "default"]
Evidence = Literal["none", "stand-in", "dispatch", "model", "taken-back"]
Status = Literal[
    "ok",
    "unchecked",  # it ran, but the reference output proves nothing
    "duplicate",  # its binary is that of an earlier candidate
    "illegal",
    "compile-error",
    "timeout",
    "out-of-memory",
    "crash",
    "wrong-output",
    "disturbed",  # never stored: the candidate is timed again
]
Stage = Literal["search", "final"]

# Two loads of one binary can differ by a little for as long as they stay loaded.
LEAST_GAIN = 1.02


class Timing(Record):
    """A candidate against its baseline, usually the untuned build, timed in turn with it."""

    seconds: float = Field(gt=0)
    baseline_seconds: float = Field(gt=0)
    speedup: float = Field(gt=0)
    low: float | None = Field(default=None, description="The 95% interval of the speed-up.")
    high: float | None = None

    @property
    def beats_noise(self) -> bool:
        return self.speedup >= LEAST_GAIN and self.low is not None and self.low > 1


class Candidate(Record):
    trial: Digest
    scheme: Json | None = Field(default=None, description="None is the compiler's default.")


class DispatchWork(Record):
    """Compile, check and time some schemes of one dispatch."""

    kind: Literal["dispatch"] = "dispatch"
    platform: Platform
    signature: Signature
    name: str | None = None
    module: Digest | None = Field(
        default=None, description="The probe; without one, a stand-in is built."
    )
    candidates: tuple[Candidate, ...]
    stage: Stage = "search"
    seed: int = 0
    best_speedup: float = 1
    known_binaries: tuple[Digest, ...] = ()
    rounds: int = Field(
        default=6, description="Pairs of timed runs; with none, it is only checked."
    )


class Build(Record):
    """One way to compile a whole model."""

    trial: Digest
    recipe: tuple[str, ...] = ()
    schemes: dict[str, Json] = Field(default={}, description="By signature key.")
    runtime: RuntimeOptions | None = Field(
        default=None, description="None is the platform's default."
    )


class ModelWork(Record):
    """Build a whole model in some ways, check each against the untuned build, and time it."""

    kind: Literal["model"] = "model"
    platform: Platform
    module: Digest
    function: str | None = None
    inputs: dict[int, Digest] = Field(
        default={}, description="As .npy files, by argument position."
    )
    candidates: tuple[Build, ...]
    baseline: Build | None = Field(
        default=None, description="What to time against, if not the untuned."
    )
    untuned: Build | None = Field(
        default=None, description="What stands in for IREE's default build, if that cannot serve."
    )
    vouched: tuple[tuple[str, ...], ...] | None = Field(
        default=None,
        description="The recipes that an outside reference found right, whatever the untuned build "
        "gives. None if no such reference can run the builds.",
    )
    most_seconds: float | None = Field(default=None, description="For the runs of one load.")
    sizes: Case | None = Field(
        default=None, description="For dynamic sizes; None is the tuned case."
    )
    loads: int = 1
    rounds: int = 2
    profile: bool = False
    seed: int = 0


Work = DispatchWork | ModelWork


class ProfiledRun(Record):
    """How long the run of a profile took, which lies between these two."""

    least_seconds: float = Field(gt=0, description="From its first dispatch to its last.")
    most_seconds: float = Field(gt=0, description="To the next run, with the profiler's own work.")


def scaled(
    profile: dict[str, float], run: ProfiledRun | None, seconds: float | None
) -> dict[str, float]:
    """The profile of a run of so many seconds. A machine's speed drifts, and shares do not."""
    if run is None or seconds is None:
        return profile
    factor = seconds / min(max(seconds, run.least_seconds), run.most_seconds)
    return {name: factor * own for name, own in profile.items()}


class Outcome(Record):
    trial: Digest
    status: Status
    source: Literal["measured", "simulated"] = "measured"
    detail: str | None = Field(default=None, max_length=2000)
    exact: bool = Field(
        default=False, description="Whether the output had the very bits of the reference."
    )
    timing: Timing | None = None
    cycles: int | None = Field(
        default=None, gt=0, description="In place of a timing, where they are counted."
    )
    binary: Digest | None = None
    default_scheme: Json | None = None
    profile: dict[str, float] = Field(
        default={}, description="Seconds in each dispatch of a model's run."
    )
    profiled_run: ProfiledRun | None = None
