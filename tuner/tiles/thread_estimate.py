"""Estimates for which calls a model that was not timed gains from threads."""

import re
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from ...compiler.backend import Backend
from ...compiler.builds import Builds
from ...compiler.iree.mlir import Operation, ir, made_by, walk
from ...compiler.iree.signatures import SUBSPAN, compute_ops, indexing_maps
from ...compiler.kernels.costs import L3_BYTES_A_CYCLE
from ...compiler.kernels.ranking import total_cycles
from ...models.kernels.families import Kernel
from ...models.kernels.program import RunTimeSize
from ...models.kernels.scheme import KernelScheme
from ...models.runtime_options import RuntimeOptions
from ...models.signature import Signature
from ...models.thread_gain import ThreadGain, break_even, cost_of_threads
from ...models.typical import Case, DynamicSizes
from .applying import Applied

_DYNAMIC_SIZE = "iree_tensor_ext.dispatch.workload.ordinal"
# Orders of magnitude for one core of today.
_MULTIPLY_ADDS_PER_S = 30e9
_OTHER_ITERATIONS_PER_S = 2e9
_DOUBT_S = 100e-6
"""What threads must save on top where sizes are dynamic, as the estimate is then scaled."""
_FEW_DISPATCHES = 16
"""With so few, a worker that polls for the next one only keeps the caller from its core."""


@dataclass(frozen=True)
class _Seconds:
    """On one thread. The second part is taken to grow with the product of the dynamic sizes."""

    fixed: float = 0
    each_unit: float = 0


def estimated_runtime(builds: Builds, applied: Applied) -> RuntimeOptions:
    """Threads where they surely pay: for all calls, for none, or for those past some size."""
    backend, sizes, recipe = builds.backend, builds.dynamic_sizes(), applied.tiles.recipe
    if (threads := backend.platform.threads) == 1 or sizes.stateful:
        return RuntimeOptions(threads=threads)
    program = None if builds.kernel_graph(recipe) else builds.program(recipe)
    bodies = {x.name: x.op for x in program.functions} if program else {}
    calls: list[_Seconds] = []
    for dispatch in applied.dispatches:
        signature, body = dispatch.signature, bodies.get(dispatch.name or "")
        if _has_unknown_sizes(signature, body, sizes):
            return RuntimeOptions(threads=threads)
        if signature is None:
            seconds = _without_signature(body)
        elif signature.kernel:
            scheme = KernelScheme.model_validate(applied.scheme_of(dispatch))
            seconds = _of_kernel(signature.kernel, scheme, backend, sizes.tuned)
        else:
            seconds = _Seconds(
                sum(_loop_seconds(x.iterations, x.is_contraction) for x in signature.ops)
            )
        calls += [seconds] * dispatch.calls

    cost_s = cost_of_threads(len(calls), builds.has_team(recipe))

    def gain(case: Case) -> ThreadGain:
        alone = sum(call.fixed + call.each_unit * case.scale for call in calls)
        threaded = alone / threads + cost_s + _DOUBT_S * bool(sizes.names)
        return ThreadGain.of(case.elements, alone, threaded, cost_s)

    cases = sorted((*sizes.cases, *sizes.other_cases), key=lambda case: case.scale) or [Case()]
    smallest, largest = gain(cases[0]), gain(cases[-1])
    shared = RuntimeOptions(threads=threads)
    if len(calls) < _FEW_DISPATCHES:
        shared = RuntimeOptions(threads=threads, worker_spin_us=0, caller_yields=False)
    if smallest.seconds > 0:
        return shared
    if largest.seconds <= smallest.seconds:
        return RuntimeOptions(threads=1)
    return shared.model_copy(update={"one_thread_elements": break_even(smallest, largest)})


def _has_unknown_sizes(signature: Signature | None, body: Operation, sizes: DynamicSizes) -> bool:
    """With more dynamic sizes than the inputs have, it may be of any size in the smallest call.

    A mere pass over what was selected, as after a suppression, is still taken to be short.
    """
    if signature and (kernel := signature.kernel):
        is_a_pass = kernel.family in ("rows", "compaction")
        return bool(kernel.run_time_sizes) and not sizes.names and not is_a_pass
    return len(list(walk(body, _DYNAMIC_SIZE))) > len(sizes.names)


def _of_kernel(kernel: Kernel, scheme: KernelScheme, backend: Backend, tuned: Case) -> _Seconds:
    """However small a call is, it reads the weights."""
    assert backend.processor
    alone = scheme.model_copy(update={"workgroups": 1})
    predicted = total_cycles(kernel, alone, replace(backend.processor, threads=1))
    fixed = predicted
    if kernel.run_time_sizes:
        weight_bytes = sum(
            tensor.bytes
            for tensor in kernel.tensors.values()
            if not any(isinstance(extent, RunTimeSize) for extent in tensor.extents)
        )
        fixed = min(weight_bytes / L3_BYTES_A_CYCLE, predicted)
    rate = backend.space.cycles_a_second
    return _Seconds(fixed / rate, (predicted - fixed) / rate / tuned.scale)


def _without_signature(function: Operation) -> _Seconds:
    """It goes by the loop nests, and where there are none by the size of the buffers."""
    shapes = [_shape(op.result) for op in walk(function, SUBSPAN)]
    dynamic = [shape for shape in shapes if -1 in shape]
    computing = sum(_nest_seconds(op) for op in compute_ops(function) if op.regions)
    seconds = max(computing, _copying_seconds(dynamic or shapes))
    return _Seconds(each_unit=seconds * _merged_size(function)) if dynamic else _Seconds(seconds)


def _merged_size(function: Operation) -> int:
    """IREE merges fixed sizes into a dynamic one beside them, and notes that they divide it."""
    divisors = [1]
    for size in (op.operands[0] for op in walk(function, _DYNAMIC_SIZE)):
        if assumed := made_by(size, "util.assume.int"):
            facts = assumed.attributes["assumptions"][list(assumed.results).index(size)]
            divisors += map(int, re.findall(r"udiv = (\d+)", str(facts)))
    return max(divisors)


def _nest_seconds(nest: Operation) -> float:
    """With each dynamic size at 1."""
    loops = {
        str(index): max(size, 1)
        for operand, indexing in zip(nest.operands, indexing_maps(nest), strict=True)
        for index, size in zip(indexing.results, _shape(operand), strict=True)
        if isinstance(index, ir.AffineDimExpr)
    }
    is_product = len(nest.operands) > 2 and len(loops) > len(_shape(nest.operands[-1]))
    return _loop_seconds(prod(loops.values()), is_product)


def _copying_seconds(shapes: list[list[int]]) -> float:
    return _loop_seconds(sum(prod(max(size, 1) for size in shape) for shape in shapes), False)


def _loop_seconds(iterations: int, multiplies: bool) -> float:
    return iterations / (_MULTIPLY_ADDS_PER_S if multiplies else _OTHER_ITERATIONS_PER_S)


def _shape(value: Any) -> list[int]:
    """A dynamic size is -1. IREE's own type of a buffer has no accessor, so the text is read."""
    return [-1 if size == "?" else int(size) for size in re.findall(r"(\d+|\?)x", str(value.type))]
