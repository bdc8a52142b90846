"""What a job reports, while it runs and when it has ended."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field

from .dispatch import Dispatch
from .operations import operation_in, operation_text
from .platform import Platform
from .roofline import Demand, Rates
from .runtime_options import RuntimeOptions
from .tiles import Entry, Pick, Tiles
from .typical import Typical
from .values import Digest, Record
from .wording import scheme_text
from .work import Status, Timing

State = Literal["queued", "running", "done", "failed", "cancelled"]
ENDED: tuple[State, ...] = ("done", "failed", "cancelled")


class Progress(Record):
    phase: str = "starting"
    gain: float | None = Field(default=None, description="Estimated from dispatches timed alone.")
    waiting_for: str | None = None
    warning: str | None = Field(default=None, exclude=True, description="To be shown at once.")


Listener = Callable[[Progress, float | None], None]
"""Hears the progress, and the seconds left if the job has a budget."""


class Row(Record):
    """One dispatch of a report. Times are those of all its calls."""

    name: str
    calls: int
    signature: Digest | None = None
    summary: str | None = None
    study: Digest | None = None
    pick: Pick
    trials: int = 0
    seconds_before: float | None = Field(
        default=None, description="Under the recipe, with default tiles."
    )
    seconds_after: float | None = None
    layers: tuple[str, ...] = Field(default=(), description="The model's own names.")
    operation: str | None = Field(default=None, description="With its sizes.")
    demand: Demand | None = None

    @classmethod
    def of(cls, dispatch: Dispatch, number: int, pick: Pick) -> Self:
        """Returns a row with no times. `number` names a dispatch that has no name."""
        signature = dispatch.signature
        if signature and signature.kernel and pick.scheme is None and dispatch.default_scheme:
            # A kernel's default is the cost model's favourite, which a later release may change.
            source = "predicted" if pick.evidence in ("none", "taken-back") else "measured"
            pick = Pick(scheme=dispatch.default_scheme, source=source, evidence=pick.evidence)
        return cls(
            name=dispatch.name or f"signature_{number}",
            calls=dispatch.calls,
            signature=signature.key if signature else None,
            summary=signature.summary if signature else None,
            pick=pick,
            layers=dispatch.layers,
            operation=operation_text(signature) if signature else operation_in(dispatch.name),
            demand=Demand.of(signature) if signature else None,
        )

    @property
    def title(self) -> str:
        """The first layer that it computes; failing that, the dispatch's name."""
        first, *others = self.layers or (self.name,)
        return f"{first} and {len(others)} more" if others else first

    @property
    def scheme_text(self) -> str | None:
        return scheme_text(self.pick.scheme) if self.pick.scheme else None


class SizeResult(Record):
    """The whole model against IREE's default, at some values of its dynamic sizes."""

    sizes: dict[str, int]
    check: Status
    timing: Timing | None = None


class TuningStep(Record):
    """The whole model's time, once a step from IREE's default to the result is taken."""

    name: str
    seconds: float
    source: Literal["measured", "derived"]


class Difference(Record):
    """Of the output that differs most for its size."""

    absolute: float | None = Field(description="None if shapes, infinities or NaNs disagree.")
    relative: float | None = Field(description="As a share of that output's largest value.")

    def __str__(self) -> str:
        if self.absolute is None or self.relative is None:
            return "other shapes, infinities or NaNs"
        if self.absolute == 0:
            return "nothing"
        return f"{self.absolute:.2g} at most ({self.relative:.2g} of the largest value)"


class Verdict(Record):
    """How a build compares with its reference."""

    status: Literal["agrees", "differs", "unchecked"]
    reference: str
    calls: tuple[str, ...] = Field(default=(), description="Those on which they agree.")
    difference: Difference | None = Field(default=None, description="Of the outputs.")
    by_layer: bool = Field(default=False, description="Whether layers had to be compared.")
    layer: str | None = Field(default=None, description="The first that disagrees.")
    detail: str | None = None
    through: str | None = Field(
        default=None, description="The CPU whose build stood in for one that cannot run here."
    )
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        subject = "the build"
        if self.through:
            subject = (
                f"the build cannot run here; this machine's ({self.through}) of the same model"
            )
        if self.status == "unchecked":
            return f"the build was not checked against {self.reference}: {self.detail}"
        if self.status == "differs":
            return f"{subject} disagrees with {self.reference} {self.detail}"
        calls = self.calls[0] if len(self.calls) == 1 else f"in {len(self.calls)} calls"
        how = " layer by layer" if self.by_layer else ""
        cause = "rounding moves its outputs" if self.by_layer else "outputs differ"
        gap = f"; {cause} by {self.difference}" if self.difference else ""
        return f"{subject} agrees with {self.reference}{how} {calls}{gap}"


class Report(Record):
    platform: Platform
    recipe: tuple[str, ...] = ()
    runtime: RuntimeOptions | None = Field(
        default=None, description="The fastest of those that were timed."
    )
    check: Status | None = Field(
        default=None, description="How the whole-model check ended, if it ran."
    )
    timing: Timing | None = Field(
        default=None, description="The whole model against IREE's default."
    )
    baseline: Literal["proposal"] | None = Field(
        default=None, description="What the timings are against, if not IREE's default."
    )
    typical: Typical | None = Field(default=None, description="As given.")
    by_size: tuple[SizeResult, ...] | None = None
    rows: tuple[Row, ...]
    timed_in_model: bool = Field(
        default=False, description="Whether the rows' times are of a model run."
    )
    notes: tuple[str, ...] = ()
    steps: tuple[TuningStep, ...] = ()
    rates: Rates | None = Field(default=None, description="Of the machine that timed the rows.")
    onnx_runtime: Difference | None = Field(
        default=None, description="Of the outputs from ONNX Runtime's."
    )
    verdict: Verdict | None = Field(default=None, description="Of an ONNX model's reference.")

    @property
    def seconds(self) -> float | None:
        """The result's time. An unchanged model has one time, whichever build was timed."""
        if self.timing is None:
            return None
        return self.timing.baseline_seconds if self.is_unchanged else self.timing.seconds

    @property
    def tiles(self) -> Tiles:
        entries = {r.name: Entry(**r.pick.to_json(), signature=r.signature) for r in self.rows}
        return Tiles(
            platform=self.platform.partial,
            recipe=self.recipe,
            runtime=self.runtime,
            typical=self.typical,
            dispatches=entries,
        )

    @property
    def is_unchanged(self) -> bool:
        """Whether the result is IREE's default build, so that any speed-up in it is noise."""
        return not (self.recipe or self.runtime or any(row.pick.scheme for row in self.rows))

    @property
    def searched_share(self) -> float | None:
        """How much of the time is spent in dispatches that were searched."""
        total = sum(row.seconds_after or 0 for row in self.rows)
        decided = (
            r for r in self.rows if r.trials and (r.pick.scheme or r.pick.evidence != "none")
        )
        searched = sum(row.seconds_after or 0 for row in decided)
        return searched / total if total else None
