"""What a run can tell at its start: that a model is too large, or its budget too short."""

from collections.abc import Sequence

import psutil

from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...system import host
from ...system.children import GIB
from .job import RunningJob

# The timing process holds a dispatch's tensors as arrays, on the device, and as results.
_COPIES = 3
# At 10^10 iterations a second, one call would take a quarter of an hour.
_MOST_ITERATIONS = 10**13
# A rough figure for LLVM's work on one dispatch; scalar defaults take longer, copies less.
_CODEGEN_S = 0.3
_KERNEL_CODEGEN_S = 0.15
"""Likewise, but more cores do not help a module of kernels."""
_UNTUNED_SLOWDOWN, _UNTUNED_CALLS = 10, 45
"""Roughly how much slower IREE's default is than the kernels, and how often a run calls it."""
_ALWAYS_TIMED_S, _TIMING_SHARE = 0.5, 0.2
_ALWAYS_CHECKED_S = 20
_LEAST_BUILDS = 2
_LEAST_TIMING_S = 6
_ALWAYS_BUILT_S, _UNTUNED_SHARE = 5, 0.1
OVERRUN = 0.1
"""The share of its budget by which a run may be late without having said so."""


def require_timeable(dispatches: Sequence[Dispatch]) -> None:
    """Raises BadInput if a dispatch cannot run in this machine's memory, or in bearable time."""
    memory = psutil.virtual_memory().total
    for dispatch in dispatches:
        if (signature := dispatch.signature) is None:
            continue
        name = dispatch.name or signature.summary
        if _COPIES * signature.memory_bytes > memory:
            raise BadInput(
                f"{name}: timing it takes {_COPIES * signature.memory_bytes / GIB:.0f} GiB, and "
                f"this machine has {memory / GIB:.0f}; `tiletune propose` times nothing"
            )
        if signature.iterations > _MOST_ITERATIONS:
            raise BadInput(
                f"{name}: its loops have {signature.iterations:.0e} iterations, and the limit for "
                f"timing is {_MOST_ITERATIONS:.0e}; `tiletune propose` times nothing"
            )


def least_seconds(dispatches: int, configuring_s: float, only_kernels: bool) -> float:
    """Estimates a run with no search: the untuned build and one other, or the proposal alone.

    `configuring_s` is what the front half of the compiler took for the first of them.
    """
    if only_kernels:
        return configuring_s + _KERNEL_CODEGEN_S * dispatches + _LEAST_TIMING_S
    a_build = configuring_s + _CODEGEN_S * dispatches / host.cores()
    return _LEAST_BUILDS * a_build + _LEAST_TIMING_S


def why_no_build_fits(kernels: int, budget_s: float) -> str | None:
    """A short overrun is worth the whole-model check, and a long one is not."""
    seconds = _KERNEL_CODEGEN_S * kernels
    if seconds <= max(_ALWAYS_CHECKED_S, budget_s):
        return None
    return (
        f"building the model once would take an estimated {seconds:.0f} s, which is over the budget"
    )


def why_untuned_is_too_dear(layers: int, proposal_s: float, budget_s: float) -> str | None:
    """It completes "IREE's default build …", before anything is spent on that build.

    `proposal_s` is the predicted time of a call with the proposed kernels.
    """
    seconds = _CODEGEN_S * layers / host.cores()
    if seconds > max(_ALWAYS_BUILT_S, _UNTUNED_SHARE * budget_s):
        return f"would take an estimated {seconds:.0f} s of the budget to compile"
    call_s = _UNTUNED_SLOWDOWN * proposal_s
    seconds += _UNTUNED_CALLS * call_s
    if is_too_slow_to_time(call_s, seconds, budget_s):
        return f"would take an estimated {seconds:.0f} s of the budget to compile and time"
    return None


def is_too_slow_to_time(call_s: float, timing_s: float, budget_s: float) -> bool:
    """Whether the timings against IREE's default build would take too much from the search."""
    return call_s > _ALWAYS_TIMED_S and timing_s > _TIMING_SHARE * budget_s


def warn_of_short_budget(job: RunningJob, still_needed_s: float) -> str | None:
    """Warns if building and checking the model will overrun the budget, and returns the words."""
    needed = job.spent_s + still_needed_s
    if needed <= (1 + OVERRUN) * job.budget_s:
        return None
    message = (
        f"the budget of {job.budget_s:.0f} s cannot be kept: building and checking this model "
        f"takes an estimated {needed:.0f} s with no search, and a search needs about "
        f"--budget {3 * needed:.0f}s"
    )
    job.warn(message)
    return message
