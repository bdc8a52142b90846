"""The bodies of the HTTP API, shared by the service and its clients."""

from math import prod
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from .cost import Mode
from .elements import width
from .job import Progress, Report, State
from .platform import Name, PartialPlatform, Platform, Threads
from .roofline import Bound
from .signature import Signature
from .tiles import Pick
from .typical import Typical
from .values import Digest, Json, Record
from .work import Evidence, Outcome, Source, Timing, Work

MAX_BATCH = 1000
MAX_RECIPES = 8
MAX_BUDGET_S = 7 * 24 * 3600
MAX_TRIALS = 10_000
MAX_TENSOR_BYTES = 2**30
MAX_ITERATIONS = 2**38

Text = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$")]
Calls = Annotated[int, Field(ge=1, le=10**9)]


def excess(signature: Signature) -> str | None:
    """Why a dispatch is too large for the service to run."""
    tensors = [operand.bytes for op in signature.ops for operand in op.operands]
    steps = (step for op in signature.ops for step in op.body if step.op == "tensor.extract")
    tables = [prod(step.detail or ()) * width(step.type) for step in steps]
    if (size := max(*tensors, *tables, signature.memory_bytes)) > MAX_TENSOR_BYTES:
        return f"its tensors take {size} bytes; the limit is {MAX_TENSOR_BYTES}"
    if (count := max(op.iterations for op in signature.ops)) > MAX_ITERATIONS:
        return f"its loops have {count} iterations; the limit is {MAX_ITERATIONS}"
    return None


class RequestBody(Record):
    """Its schema is built at once: pydantic warns of FastAPI's aliases on one that is deferred."""

    model_config = ConfigDict(defer_build=False)


class Addressed(RequestBody):
    target: Name = "cpu"
    platform: PartialPlatform | None = Field(
        default=None, description="Without it, the server's own."
    )
    threads: Threads | None = None


class Query(Addressed):
    signature: Signature | None = None
    dispatch: Text | None = Field(default=None, description="A name that spells out its operation.")
    default_scheme: Json | None = Field(
        default=None, description="IREE's choice, as `inspect` shows it."
    )
    mode: Mode = "auto"
    tune_misses: bool = Field(default=False, description="Queue a job for what is not stored.")


class Answer(Pick):
    signature: Digest
    job: str | None = Field(default=None, description="The job that `tune_misses` queued.")
    note: str | None = None


class RecipeQuery(Record):
    recipe: tuple[Name, ...] = Field(default=(), max_length=16)
    signatures: tuple[Signature, ...] = Field(max_length=MAX_BATCH)
    calls: tuple[Calls, ...] | None = Field(default=None, max_length=MAX_BATCH)
    default_schemes: tuple[Json | None, ...] | None = Field(default=None, max_length=MAX_BATCH)


class BatchQuery(Addressed):
    recipes: tuple[RecipeQuery, ...] = Field(
        min_length=1, max_length=MAX_RECIPES, description="The likeliest winner first."
    )
    mode: Mode = "auto"
    tune_misses: bool = False


class RecipeAnswer(Record):
    recipe: tuple[str, ...]
    picks: tuple[Pick, ...] = Field(description="One for each signature, in order.")
    predicted_seconds: float


class BatchAnswer(Record):
    best: tuple[str, ...] = Field(description="The recipe that is predicted to be fastest.")
    recipes: tuple[RecipeAnswer, ...]
    note: str | None = None
    job: str | None = None


class Uploaded(Record):
    id: Digest = Field(description="The same for the same content under the same name.")
    name: str
    size: int


class NewJob(Addressed):
    signatures: tuple[Signature | Text, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_BATCH,
        description="Signatures, or names that spell out their operation.",
    )
    calls: tuple[Calls, ...] | None = Field(default=None, max_length=MAX_BATCH)
    model: Digest | None = Field(default=None, description="The id of an upload.")
    function: Text | None = None
    dims: dict[Text, Annotated[int, Field(ge=1, le=2**31)]] = Field(default={}, max_length=64)
    typical: Typical | None = Field(
        default=None, max_length=64, description="Values to tune for, of sizes that stay dynamic."
    )
    version: Literal[1, 2] = Field(default=2, description="It has no effect.")
    recipe: tuple[Name, ...] | None = Field(default=None, max_length=16)
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="For each dispatch.")
    budget_s: float | None = Field(default=None, gt=0, le=MAX_BUDGET_S)
    seed: int = Field(default=0, ge=0, lt=2**31)
    search_on: bool = False
    exact_only: bool = Field(
        default=False, description="Winners must give the default's very bits."
    )


class JobStatus(Record):
    id: str
    name: str
    state: State
    platform: Platform
    trials: int
    spent_s: float
    budget_s: float | None
    progress: Progress | None
    error: str | None
    report: Report | None
    created: float


class LayerFigures(Record):
    """One row of a report, as the terminal and the dashboard show it. Times cover all calls."""

    dispatch: str
    layers: tuple[str, ...]
    share: float | None = Field(description="Of the time; failing that, of cycles or operations.")
    seconds_before: float | None
    seconds_after: float | None
    of_limit: float | None = Field(description="Estimated. Over 1, the estimate was too low.")
    bound: Bound | None
    seconds_to_win: float | None


class StoredScheme(Record):
    """A winner, with all that another installation needs to use it."""

    platform: Platform
    signature: Signature
    scheme: Json
    source: Source
    evidence: Evidence
    timing: Timing | None = None
    cycles: int | None = Field(default=None, gt=0, lt=2**62)
    exact: bool = False


class SchemeArchive(RequestBody):
    version: Literal[1, 2] = 2
    schemes: tuple[StoredScheme, ...]


class Verdicts(Addressed):
    """What a client's whole-model check showed, by signature key."""

    kept: tuple[Digest, ...] = Field(default=(), max_length=MAX_BATCH)
    taken_back: tuple[Digest, ...] = Field(
        default=(), max_length=MAX_BATCH, description="They stay winners: other models may gain."
    )


class WorkerInfo(RequestBody):
    name: Text
    platform: Platform
    cores: Threads = Field(description="It takes work for any thread count up to this.")
    source: Literal["measured", "simulated"]


class Claim(RequestBody):
    worker: Text


class Claimed(Record):
    job_id: Digest
    work: Work
    outcomes: tuple[Outcome, ...] = Field(description="What earlier workers finished.")
    deaths: int


class Heartbeat(Claim):
    outcomes: tuple[Outcome, ...] | None = Field(
        default=None, description="All so far, if any is new."
    )
    done: bool = False


class Heard(Record):
    go_on: bool = Field(description="False once the batch is another worker's, or cancelled.")


class Problem(Record):
    message: str
    field: str | None = None


class ErrorBody(Record):
    error: Problem
