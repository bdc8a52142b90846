"""Chooses the runtime's options, by timing the finished model under a few of them."""

from typing import Protocol, runtime_checkable

from ...models.runtime_options import RuntimeOptions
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
    timer: ModelTimer, recipe: Recipe, picks: Picks, default: RuntimeOptions, seconds: float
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
        _gain(other, default, outcome) for other, outcome in zip(options, outcomes, strict=True)
    ]
    return options[gains.index(max(gains))] if max(gains) else default


def _gain(options: RuntimeOptions, default: RuntimeOptions, outcome: Outcome) -> float:
    """Returns the speed-up if it justifies the change, else 0. One thread wins a tie."""
    timing = outcome.timing
    if timing is None or outcome.status not in ("ok", "unchecked"):
        return 0
    ties_on_one = options.threads == 1 < default.threads and timing.speedup >= 1
    return timing.speedup if timing.beats_noise or ties_on_one else 0
