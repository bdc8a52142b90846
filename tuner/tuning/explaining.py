"""What a report says beyond its result: the steps that led there, and the machine's limits."""

from collections.abc import Sequence

from ...compiler.backend import Backend
from ...models.breakdown import breakdown
from ...models.dispatch import Dispatch
from ...models.job import Report, TuningStep
from ...models.roofline import Rates
from ...models.work import Timing, scaled
from ..measuring.rates import measure_rates
from .final_check import Checked

# The time of a layer with less than this share is too short to prove a rate.
_TELLING_SHARE = 0.02


def with_profiles(report: Report, checked: Checked, dispatches: Sequence[Dispatch]) -> Report:
    """Gives each row its times in the whole model, if that was profiled."""
    timing = checked.outcome.timing
    before, after = (
        scaled(profile, checked.profiled_run, timing and timing.seconds)
        for profile in (checked.before, checked.after)
    )
    # Two profiles of the same code differ only by noise, so one stands for both.
    pairs = zip(report.rows, dispatches, strict=True)
    same = {row.name for row, x in pairs if row.pick.scheme in (None, x.default_scheme)}
    before = before | {name: after[name] for name in same if name in after}
    rows = tuple(
        x.model_copy(
            update={"seconds_before": before.get(x.name), "seconds_after": after.get(x.name)}
        )
        for x in report.rows
    )
    return report.model_copy(update={"rows": rows, "timed_in_model": True}) if after else report


def steps_of(
    checked: Checked, dispatches: Sequence[Dispatch], final: Timing | None
) -> tuple[TuningStep, ...]:
    """The model's time after each step. `final` is its timing under new runtime options.

    A build without the schemes is profiled but not timed, so its time is the tuned build's plus
    what the profiles say that the schemes saved.
    """
    timing, before, after = checked.outcome.timing, checked.before, checked.after
    if timing is None:
        return ()
    last = final or timing
    # Times drift between two timings, and ratios do not.
    tuned = last.baseline_seconds / timing.speedup if final else timing.seconds
    scale = min(1, tuned / sum(after.values())) if any(after.values()) else 1
    saved: dict[str, float] = {}
    for dispatch in dispatches:
        name, default = dispatch.name or "", dispatch.default_scheme or {}
        pick = checked.kept.get(dispatch.signature.key) if dispatch.signature else None
        if pick and pick.scheme and pick.scheme != default:
            step = "tiles" if pick.scheme.get("variant") == default.get("variant") else "variants"
            gain = scale * (before[name] - after[name]) if name in before and name in after else 0
            saved[step] = saved.get(step, 0) + gain
    names = ["recipe"] * bool(checked.recipe) + [x for x in ("variants", "tiles") if x in saved]
    if not before and names:  # Without that profile, nothing tells these steps apart.
        names = [", ".join(names)]
    steps = [TuningStep(name="IREE's default", seconds=last.baseline_seconds, source="measured")]
    for place, name in enumerate(names, 1):
        seconds = tuned + sum(saved[later] for later in names[place:])
        is_timed = place == len(names) and not final
        steps.append(
            TuningStep(name=name, seconds=seconds, source="measured" if is_timed else "derived")
        )
    if final:
        steps.append(TuningStep(name="runtime", seconds=final.seconds, source="measured"))
    return tuple(steps) if len(steps) > 1 else ()


def rates_for(backend: Backend, report: Report, threads: int) -> Rates | None:
    """Measures this machine, if it is a CPU that ran the report's model on so many threads.

    A kernel can outrun the BLAS that is measured, and no limit lies below what a layer reached.
    """
    if backend.processor is None or backend.machine().tools or not report.timed_in_model:
        return None
    weighted = [
        (x, x.demand) for x in breakdown(report).lines if x.demand and x.demand.weight_bytes
    ]
    weights = sum(line.row.calls * demand.weight_bytes for line, demand in weighted)
    rates = measure_rates(backend.processor, threads, weights)
    for line, demand in weighted:
        if rates and line.after and (line.share or 0) >= _TELLING_SHARE:
            rates = rates.at_least(demand, line.after / line.row.calls)
    return rates
