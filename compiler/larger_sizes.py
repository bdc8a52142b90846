"""A model's kernels as they would be at its larger typical sizes."""

from collections import Counter
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from ..models.kernels.families import Kernel
from ..models.kernels.program import RunTimeSize, with_run_time_sizes
from ..models.typical import DynamicSizes
from .graph.layers import Graph, KernelCall
from .graph.sizes import Size
from .typical_sizes import typical_of

_LEAST_SHARE = 0.005
"""Of a model's operations. A lighter kernel is not worth more code."""


def cases_that_may_be_larger(sizes: DynamicSizes) -> list[DynamicSizes]:
    """Each as the one that is tuned. Assumed sizes are guesses, and get no code of their own."""
    given = [name for name in sizes.typical if name not in sizes.assumed]
    return [
        sizes.model_copy(update={"cases": (case,)})
        for case in sizes.cases
        if any(case.by_name[x] > sizes.tuned.by_name[x] for x in given)
    ]


def heavy_kernels_at(
    graphs: Sequence[Graph], cases: Sequence[DynamicSizes]
) -> dict[Kernel, list[Kernel]]:
    """By kernel, the same one with each case's sizes as its typical ones."""
    found: dict[Kernel, list[Kernel]] = {}
    for graph in graphs:
        calls = [x for x in graph.walk() if isinstance(x, KernelCall)]
        counts, a_call = Counter(x.kernel for x in calls), {x.kernel: x for x in calls}
        for case in cases:
            typical = typical_of(graph, case)
            sized = {kernel: _at(call, typical) for kernel, call in a_call.items()}
            operations = {kernel: counts[kernel] * x.operations for kernel, x in sized.items()}
            least = _LEAST_SHARE * sum(operations.values())
            for kernel in (x for x in sized if operations[x] >= least):
                found.setdefault(kernel, []).append(sized[kernel])
    return found


def _at(call: KernelCall, typical: Callable[[Size], int]) -> Kernel:
    """Where the sizes are not valid for it, or too large to describe, it stays as it is."""

    def resized(size: RunTimeSize) -> RunTimeSize:
        usual = max(typical(call.sizes[size.argument]), 1)
        return RunTimeSize(argument=size.argument, typical=usual)

    try:
        return type(call.kernel).model_validate(with_run_time_sizes(call.kernel.to_json(), resized))
    except ValidationError:
        return call.kernel
