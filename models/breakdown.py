"""A report's rows as the terminal and the dashboard show them: by layer, and adding up."""

from dataclasses import dataclass

from .job import Report, Row
from .roofline import Bound, Demand
from .wording import duration_text

# Scaling by less than this is within the rounding of the figures, and is not worth a sentence.
_NOTABLE_SCALING = 0.98
LIMIT_TOO_LOW = "limit too low"


@dataclass(frozen=True)
class Line:
    """One row of a report, with what follows from it. Times are those of all its calls."""

    row: Row
    before: float | None
    after: float | None
    share: float | None
    demand: Demand | None
    """Of one call, under the variant that won."""
    least: float | None
    bound: Bound | None

    @property
    def of_limit(self) -> float | None:
        """How much of the machine's limit it reaches."""
        return self.least / self.after if self.least and self.after else None

    @property
    def to_win(self) -> float | None:
        return max(self.after - self.least, 0) if self.least and self.after else None

    @property
    def limit_remark(self) -> str | None:
        """What sets the limit; or, for a figure that reads as more than 100%, why it can."""
        if self.of_limit is None:
            return None
        return LIMIT_TOO_LOW if round(self.of_limit, 2) > 1 else self.bound


@dataclass(frozen=True)
class Breakdown:
    lines: list[Line]
    """The largest share first."""
    share_of: str
    total: float | None
    """The whole model's measured time, if the rows are of a run of it."""
    outside: float | None
    """What the rows leave of the total."""
    notes: list[str]
    """How to read the figures."""


def breakdown(report: Report) -> Breakdown:
    rows = report.rows
    profiled = sum(row.seconds_after or 0 for row in rows)
    total = report.seconds if report.timed_in_model and profiled else None
    # A profile is a run of its own, and pays for its clock, so it can come to more than the total.
    scale = min(1, total / profiled) if total else 1
    share_of, amounts = _amounts(report)
    whole = total / scale if total else sum(amounts)
    lines: list[Line] = []
    for amount, row in sorted(zip(amounts, rows, strict=True), key=lambda pair: -pair[0]):
        demand = row.demand and row.demand.under(row.pick.scheme)
        least, bound = report.rates.least_seconds(demand) if report.rates and demand else (0, None)
        before, after = (x and x * scale for x in (row.seconds_before, row.seconds_after))
        share = amount / whole if amount else None
        lines.append(Line(row, before, after, share, demand, least * row.calls or None, bound))
    outside = max(total - profiled, 0) if total else None
    return Breakdown(lines, share_of, total, outside, _notes(report, lines, scale))


def _amounts(report: Report) -> tuple[str, list[float]]:
    """The best measure that the rows have of their cost."""
    rows = report.rows
    if any(row.seconds_after for row in rows):
        return "time", [row.seconds_after or 0 for row in rows]
    if any(row.pick.cycles for row in rows):
        return "cycles", [(row.pick.cycles or 0) * row.calls for row in rows]
    return "work", [row.demand.operations * row.calls if row.demand else 0 for row in rows]


def _notes(report: Report, lines: list[Line], scale: float) -> list[str]:
    notes: list[str] = []
    if report.timed_in_model:
        notes.append("Times are measured in a profile of the whole model, and cover all calls.")
        if report.recipe and any(line.before for line in lines):
            notes.append("Before is under the recipe, with default tiles.")
    elif any(line.after for line in lines):
        notes.append("Before is measured on the dispatch alone; after is derived from its gain.")
    elif any(line.share and not line.row.pick.cycles for line in lines):
        notes.append("Nothing was timed: a share of the work is counted in operations.")
    if scale < _NOTABLE_SCALING:
        notes.append(f"The profile came to {1 / scale:.2f}x the total, and is scaled down to it.")
    if (rates := report.rates) and any(line.of_limit for line in lines):
        left = duration_text(sum(line.to_win or 0 for line in lines))
        notes.append(
            f"Limits are estimates, from rates measured on this machine: "
            f"{2 * rates.multiply_adds / 1e9:.0f} GFLOP/s in f32, "
            f"{rates.weight_bytes / 1e9:.0f} GB/s for weights and "
            f"{rates.cache_bytes / 1e9:.0f} GB/s from the cache. "
            f"With every layer at its limit, the model would take {left} less."
        )
    if any(line.limit_remark == LIMIT_TOO_LOW for line in lines):
        notes.append(
            "A layer over 100% ran faster than those rates allow, so its limit was estimated "
            "too low. It counts as having nothing left to win."
        )
    return notes
