"""Holds a tuned model against the untuned one at the other values of its dynamic sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ...compiler.builds import Builds
from ...compiler.model_file import ModelFile
from ...compiler.real_inputs import sizes_of_inputs
from ...models.job import SizeResult
from ...models.typical import DynamicSizes, Typical, typical_words
from ...models.work import LEAST_GAIN, Build, Outcome, Timing
from .whole_model import ModelTimer

_LOADS = 3
_OVERHEAD_S = 1.5


@dataclass(frozen=True)
class SizeCheck:
    results: tuple[SizeResult, ...]
    failure: str | None = None
    """Why the build must not be used: at some size it is wrong, or slower."""


def check_sizes(timer: ModelTimer, build: Build, sizes: DynamicSizes, tuned: Outcome) -> SizeCheck:
    """Typical sizes are timed too. A size at which the untuned model fails proves nothing."""
    results: list[SizeResult] = []
    for case in (*sizes.cases, *sizes.other_cases):
        loads, growth = _LOADS * (case in sizes.cases), case.scale / sizes.tuned.scale
        outcome = tuned if case == sizes.tuned else timer.at_size(build, case, growth, loads)
        timing = outcome.timing
        results.append(SizeResult(sizes=case.by_name, check=outcome.status, timing=timing))
        if outcome.status not in ("ok", "unchecked", "disturbed"):
            return SizeCheck(
                tuple(results), f"at {case} it failed ({outcome.status}: {outcome.detail})"
            )
        if timing and timing.high is not None and timing.high * LEAST_GAIN < 1:
            return SizeCheck(tuple(results), f"at {case} it ran at {timing.speedup:.2f}x")
    return SizeCheck(tuple(results))


def against_proposal(
    timer: ModelTimer, build: Build, proposal: Build, sizes: DynamicSizes
) -> list[Timing | None]:
    """At each typical size. A build that beats IREE's default may still lose to its proposal."""
    if not sizes.cases:
        return [x.timing for x in timer.compare([build], proposal)]
    growths = ((case, case.scale / sizes.tuned.scale) for case in sizes.cases)
    return [timer.at_size(build, *x, _LOADS, proposal).timing for x in growths]


def why_slower(timings: Sequence[Timing | None]) -> str | None:
    """Giving way to the proposal costs little, so this asks for no proof beyond noise."""
    speedups = [x.speedup for x in timings if x]
    if prod(speedups) >= 1 and all(x * LEAST_GAIN >= 1 for x in speedups):
        return None
    return f"the whole model ran at {', '.join(f'{x:.2f}x' for x in speedups)} of its proposal"


def seconds_to_check_sizes(timer: ModelTimer, sizes: DynamicSizes) -> float:
    """An estimate, which takes a model's time to grow with the product of its sizes."""
    timed = (case.scale * (1 + 2 * _LOADS) for case in sizes.cases if case != sizes.tuned)
    runs = sum(timed) + sum(case.scale for case in sizes.other_cases)
    starts = max(len(sizes.cases) - 1, 0) + len(sizes.other_cases)
    return starts * _OVERHEAD_S + runs / sizes.tuned.scale * (timer.untuned_s + timer.tuned_s)


def seconds_against_proposal(timer: ModelTimer, sizes: DynamicSizes) -> float:
    """Likewise. Each timing runs the untuned build once, for its outputs."""
    growths = [case.scale / sizes.tuned.scale for case in sizes.cases] or [1]
    a_size = timer.untuned_s + 4 * _LOADS * timer.tuned_s
    return len(growths) * 2 * _OVERHEAD_S + sum(growths) * a_size


def typical_as_given(file: ModelFile, builds: Builds) -> Typical:
    """What a later build needs to find the same kernels. An ONNX model's real inputs count too."""
    if file.typical or not (file.is_onnx and file.inputs):
        return file.typical
    return sizes_of_inputs(builds.source.interface(file.function).inputs, file.inputs)


def assumed_sizes_note(sizes: DynamicSizes) -> list[str]:
    words = typical_words({name: sizes.typical[name] for name in sizes.assumed})
    advice = "--typical NAME=8,128,512 names others, and --dim fixes a size"
    return [f"dynamic sizes are taken to be typically {' '.join(words)}; {advice}"] if words else []
