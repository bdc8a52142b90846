"""What a job reports, while it runs and when it has ended."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field

from .dispatch import Dispatch
from .platform import Platform
from .runtime_options import RuntimeOptions
from .tiles import Entry, Pick, Tiles, version_for
from .typical import Typical
from .values import Digest, Value, is_none
from .wording import scheme_text
from .work import Status, Timing

State = Literal["queued", "running", "done", "failed", "cancelled"]
ENDED: tuple[State, ...] = ("done", "failed", "cancelled")


class Progress(Value):
    phase: str = "starting"
    gain: float | None = Field(default=None, description="Estimated from dispatches timed alone.")
    waiting_for: str | None = None
    warning: str | None = Field(default=None, exclude=True, description="To be shown at once.")


Listener = Callable[[Progress, float | None], None]
"""Hears the progress, and the seconds left if the job has a budget."""


class Row(Value):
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
        )

    @property
    def scheme_text(self) -> str | None:
        return scheme_text(self.pick.scheme) if self.pick.scheme else None


class SizeResult(Value):
    """The whole model against IREE's default, at some values of its dynamic sizes."""

    sizes: dict[str, int]
    check: Status
    timing: Timing | None = None


class Report(Value):
    platform: Platform
    recipe: tuple[str, ...] = ()
    runtime: RuntimeOptions | None = Field(
        default=None, exclude_if=is_none, description="The fastest of those that were timed."
    )
    check: Status | None = Field(
        default=None, description="How the whole-model check ended, if it ran."
    )
    timing: Timing | None = Field(
        default=None, description="The whole model against IREE's default."
    )
    typical: Typical | None = Field(default=None, exclude_if=is_none, description="As given.")
    by_size: tuple[SizeResult, ...] | None = Field(default=None, exclude_if=is_none)
    rows: tuple[Row, ...]
    timed_in_model: bool = Field(
        default=False, description="Whether the rows' times are of a model run."
    )
    notes: tuple[str, ...] = ()

    @property
    def tiles(self) -> Tiles:
        entries = {r.name: Entry(**r.pick.to_json(), signature=r.signature) for r in self.rows}
        return Tiles(
            version=version_for(self.recipe, self.runtime, self.typical),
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
