"""The whole way from a model's graph to a module.

    ONNX ─► onnx/ ─┐
                   ├─► prepared ─► lowered ─► chained ─► iree/ writes MLIR ─► the stock compiler
    MLIR ─► mlir/ ─┘

`model_file.py` reads a file and prepares its graph, once. `builds.py` takes the other steps for
each recipe and set of schemes, and keeps what they give.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from ..models.kernels.processor import Processor
from ..models.typical import DynamicSizes
from .graph.layers import Graph
from .graph.verifying import verify
from .passes.bit_masks import select_by_masks
from .passes.chaining import chain_kernels
from .passes.concatenating import write_into_concatenations
from .passes.conditions import use_conditions
from .passes.data_checks import defer_data_checks
from .passes.halves import select_halves
from .passes.host_scalars import measure_in_dispatches, measure_on_host
from .passes.in_place import separate_rooms
from .passes.kernels.selecting import Selection, select_kernels
from .passes.narrow_weights import narrow_weights
from .passes.routines import replace_routines
from .passes.simplifying import prune, simplify
from .passes.staying_in_bytes import stay_in_bytes
from .passes.structured_weights import mark_structured_weights
from .passes.tied_weights import share_tied_weights
from .typical_sizes import typical_of

Stage = Callable[[Graph], Graph]


def prepared(graph: Graph) -> Graph:
    """The stages that hold for every machine."""
    stages = [
        prune,
        measure_on_host,
        use_conditions,
        simplify,
    ]
    return _through(stages, graph)


def lowered(
    graph: Graph, sizes: DynamicSizes, processor: Processor | None, kernels: bool, rounds: bool
) -> Graph:
    """The stages for one machine. Layers left without a kernel become IREE's dispatches."""
    typical = typical_of(graph, sizes)
    selection = processor and kernels and Selection(typical, processor.lanes, rounds)
    stages: list[Stage] = [
        partial(
            replace_routines, typical=typical, by_kernels=bool(processor), selects=bool(selection)
        ),
        defer_data_checks,
        measure_in_dispatches,
        *(
            [
                stay_in_bytes,
                narrow_weights,
                select_halves,
                partial(select_kernels, selection=selection),
                mark_structured_weights,
                write_into_concatenations,
                separate_rooms,
                partial(share_tied_weights, processor=processor),
            ]
            if processor and selection
            else []
        ),
        *([] if processor else [select_by_masks]),
        prune,
    ]
    return _through(stages, graph)


def chained(graph: Graph, processor: Processor) -> Graph:
    """The stages after those of `lowered`, for a recipe that fuses kernels."""
    return _through([partial(chain_kernels, processor=processor), prune], graph)


def _through(stages: Sequence[Stage], graph: Graph) -> Graph:
    return verify(reduce(lambda result, stage: stage(result), stages, verify(graph)))
