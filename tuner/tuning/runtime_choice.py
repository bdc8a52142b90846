"""Chooses the runtime's options, by timing the finished model under a few of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from ...compiler.builds import Builds
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.runtime_options import RuntimeOptions
from ...models.thread_gain import Elements, ThreadGain, cost_of_threads, one_thread_elements
from ...models.tiles import Tiles
from ...models.typical import Case, DynamicSizes
from ...models.values import Json
from ...models.work import Build
from ..measuring.devices import runtime_for_call
from ..targets.target import Target
from ..tiles.applying import Applied
from ..tiles.thread_estimate import estimated_runtime
from .whole_model import ModelTimer, Picks, build_of

_SOUND = ("ok", "unchecked")
_USUAL_SIZES_TIMED = 2
"""Before threads pay. The budget is planned for so many."""


@runtime_checkable
class HasRuntimeOptions(Protocol):
    """A target whose modules run on the CPU's threads."""

    @property
    def default_runtime(self) -> RuntimeOptions: ...


def default_runtime(target: Target) -> RuntimeOptions | None:
    return target.default_runtime if isinstance(target, HasRuntimeOptions) else None


@dataclass(frozen=True)
class ModuleTraits:
    """What decides which options can matter to a module, and what threads cost it."""

    dispatch_calls: int = 1
    is_recorded: bool = False
    has_team: bool = False
    proposed: RuntimeOptions | None = None
    """What a module of generated kernels gets with no tuning."""

    @classmethod
    def of(cls, builds: Builds, recipe: Recipe) -> Self:
        dispatches = builds.dispatches(recipe)
        untuned = Applied(Tiles(recipe=recipe, dispatches={}), dispatches)
        proposed = estimated_runtime(builds, untuned) if KERNELS in recipe else None
        calls = sum(dispatch.calls for dispatch in dispatches)
        return cls(calls, builds.is_recorded(recipe), builds.has_team(recipe), proposed)

    def margin_s(self, elements: Elements) -> float:
        """What threads must be seen to save in such a call.

        Where the proposal has threads, any saving will do, or tuning would make the call slower.
        """
        if self.proposed and runtime_for_call(self.proposed, elements).threads > 1:
            return 0
        return cost_of_threads(self.dispatch_calls, self.has_team)


def alternatives(default: RuntimeOptions, traits: ModuleTraits) -> list[RuntimeOptions]:
    """Returns options that each differ from the default in one field, one thread first."""
    changes: list[Json] = []
    if default.threads > 1:
        changes += [{"threads": 1}]
        changes += [{"threads": default.threads // 2}] if default.threads >= 4 else []
        changes += [] if traits.has_team else [{"worker_spin_us": 100}, {"caller_yields": False}]
    changes += [] if traits.is_recorded else [{"allocator": "heap"}]
    return [default.model_copy(update=change) for change in changes]


def seconds_to_choose(
    timer: ModelTimer, default: RuntimeOptions, sizes: DynamicSizes, traits: ModuleTraits
) -> float:
    """Estimates `choose_runtime` and, where it follows, `choose_threads_by_size`."""
    by_size = _USUAL_SIZES_TIMED if default.threads > 1 and sizes.threads_may_vary else 0
    options = len(alternatives(default, traits))
    choosing = timer.seconds_to_compare(options) if options else 0
    return choosing + by_size * timer.seconds_to_compare(1)


def choose_runtime(
    timer: ModelTimer,
    recipe: Recipe,
    picks: Picks,
    default: RuntimeOptions,
    seconds: float,
    traits: ModuleTraits,
    elements: Elements = (),
) -> RuntimeOptions:
    """Returns the fastest options, or one thread if a busier machine would take their gain away.

    Nothing is compiled, as all share one module. If `seconds` do not suffice for all, only one
    thread is tried, since a model must never be slower than that.
    """
    options = alternatives(default, traits)
    if seconds < timer.seconds_to_compare(len(options)):
        options = [other for other in options if other.threads == 1 < default.threads]
    if not options:
        return default
    builds = [build_of(recipe, picks, other) for other in options]
    outcomes = timer.compare(builds, baseline=build_of(recipe, picks))
    best, speedup, alone = default, 1.0, None
    for other, outcome in zip(options, outcomes, strict=True):
        timing = outcome.timing if outcome.status in _SOUND else None
        if other.threads == 1 < default.threads:
            alone = timing
        elif timing and timing.beats_noise and timing.speedup > speedup:
            best, speedup = other, timing.speedup
    if alone is None:
        return best
    best_s = alone.seconds * alone.speedup / speedup
    gain = ThreadGain.of((), alone.seconds, best_s, traits.margin_s(elements))
    return best if gain.seconds > 0 else default.on_at_most(1)


def choose_threads_by_size(
    timer: ModelTimer,
    build: Callable[[RuntimeOptions], Build],
    threaded: RuntimeOptions,
    cases: Sequence[Case],
    timed: Case,
    margin_s: Callable[[Elements], float],
    seconds_left: Callable[[], float],
) -> RuntimeOptions | None:
    """Times one thread against `threaded` at growing sizes, until threads pay.

    One thread is for all calls if no size gains. Once the time is spent, only the smallest and the
    largest size count. `timed` is the one that `timer` knows. Returns None if none could be timed.
    """
    alone = threaded.on_at_most(1)
    gains: list[ThreadGain] = []
    for case in cases:
        is_late = gains and seconds_left() < 0 and case != cases[-1]
        if is_late or any(gain.implies_gain_at(case.elements) for gain in gains):
            continue
        outcome = timer.at_size(
            build(threaded), case, case.scale / timed.scale, baseline=build(alone)
        )
        if (timing := outcome.timing) and outcome.status in _SOUND:
            alone_s = timing.seconds * timing.speedup
            margin = margin_s(case.elements)
            gains.append(ThreadGain.of(case.elements, alone_s, timing.seconds, margin))
    if all(gain.seconds <= 0 for gain in gains):
        return alone if gains else None
    return threaded.model_copy(update={"one_thread_elements": one_thread_elements(gains)})
