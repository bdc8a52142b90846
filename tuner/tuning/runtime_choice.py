"""Chooses the runtime's options, by timing the finished model under a few of them."""

from typing import Protocol, runtime_checkable

from ...models.runtime_options import RuntimeOptions
from ...models.thread_gain import ThreadGain, cost_of_threads, one_thread_elements
from ...models.typical import DynamicSizes
from ...models.values import Json
from ...models.work import Outcome
from ..targets.target import Target
from ..variants.recipes import Recipe
from .whole_model import ModelTimer, Picks, build_of


@runtime_checkable
class HasRuntimeOptions(Protocol):
    """A target whose modules run on the CPU's threads."""

    @property
    def default_runtime(self) -> RuntimeOptions: ...


def default_runtime(target: Target) -> RuntimeOptions | None:
    return target.default_runtime if isinstance(target, HasRuntimeOptions) else None


def alternatives(default: RuntimeOptions) -> list[RuntimeOptions]:
    """Returns options that each differ from the default in one field, one thread first."""
    changes: list[Json] = []
    if default.threads > 1:
        changes += [{"threads": 1}]
        changes += [{"threads": default.threads // 2}] if default.threads >= 4 else []
        changes += [{"worker_spin_us": 100}, {"caller_yields": False}]
    return [default.model_copy(update=change) for change in (*changes, {"allocator": "heap"})]


def choose_runtime(
    timer: ModelTimer,
    recipe: Recipe,
    picks: Picks,
    default: RuntimeOptions,
    seconds: float,
    dispatch_calls: int = 1,
) -> RuntimeOptions:
    """Returns the fastest options. Nothing is compiled, as all share one module.

    If `seconds` do not suffice for all, only one thread is tried, since a model must never be
    slower than that.
    """
    options = alternatives(default)
    if seconds < timer.seconds_to_compare(len(options)):
        options = [other for other in options if other.threads == 1 < default.threads]
    if not options:
        return default
    builds = [build_of(recipe, picks, other) for other in options]
    outcomes = timer.compare(builds, baseline=build_of(recipe, picks))
    gains = [
        _gain(outcome, dispatch_calls, is_alone=other.threads == 1 < default.threads)
        for other, outcome in zip(options, outcomes, strict=True)
    ]
    return options[gains.index(max(gains))] if max(gains) else default


def choose_threads_by_size(
    timer: ModelTimer,
    recipe: Recipe,
    picks: Picks,
    threaded: RuntimeOptions,
    sizes: DynamicSizes,
    dispatch_calls: int,
) -> RuntimeOptions | None:
    """Times one thread against `threaded` at growing sizes, until threads pay.

    Returns None if no size could be timed. One thread is for all calls if no typical size gains.
    """
    alone = threaded.on_at_most(1)
    builds = [build_of(recipe, picks, options) for options in (threaded, alone)]
    gains: list[ThreadGain] = []
    for case in sizes.from_smallest:
        if any(gain.implies_gain_at(case.elements) for gain in gains):
            continue
        outcome = timer.compare_at(case, case.scale / sizes.tuned.scale, *builds)
        if (timing := outcome.timing) and outcome.status in ("ok", "unchecked"):
            alone_s = timing.seconds * timing.speedup
            gains.append(ThreadGain.of(case.elements, alone_s, timing.seconds, dispatch_calls))
    if all(gain.seconds <= 0 for gain in gains):
        return alone if gains else None
    return threaded.model_copy(update={"one_thread_elements": one_thread_elements(gains)})


def _gain(outcome: Outcome, dispatch_calls: int, is_alone: bool) -> float:
    """Returns the speed-up if it justifies the change, else 0.

    One thread need not win: it is enough that a busier machine would take the others' gain away.
    """
    timing = outcome.timing
    if timing is None or outcome.status not in ("ok", "unchecked"):
        return 0
    lost_s = timing.seconds * (1 - timing.speedup)
    is_safer = is_alone and lost_s <= cost_of_threads(dispatch_calls)
    return timing.speedup if timing.beats_noise or is_safer else 0
