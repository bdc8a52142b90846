"""The CPU's analytic cost model: events, times the cycles that each was fitted to cost."""

from functools import cache
from importlib.resources import files
from math import prod

from ..regression import Regression
from ..scheme import ceil_div, spans
from ..signature import Signature
from ..space import Terms
from ..values import Record, memoized
from .hardware import CpuHardware
from .kernel import Events, Tile, dispatch_events
from .scheme import CpuScheme, cache_tiles, has_free_vectors, vector_spans
from .traffic import traffic_events
from .vectors import lane_loop, lanes

_TERMS = {
    "arithmetic": "multiply_add few_sums integer_multiply half_precision simple_op special_op"
    " division step_wait ordered_sum horizontal running_total",
    "loads and stores": "load store widen widen_row widen_broadcast",
    "shuffles": "gather transpose square_transpose row_transpose",
    "spills": "spill crowding step_spill transpose_spill",
    "remainders": "odd_width odd_width_once scalar mask_load mask_result blend_load blend_result"
    " mask_gather",
    "caches": "l2_line l2_jump memory_line memory_jump cold_jump",
    "loops": "loop workgroup",
}
TERM_OF = {event: term for term, events in _TERMS.items() for event in events.split()}
# Waking the other threads, and waiting for the last of them.
_THREAD_START_CYCLES = 20_000


class CpuFit(Record):
    """`python -m benchmarks.fit_cpu` writes it, from the project's recorded measurements."""

    cycles: dict[str, float]
    correction: Regression | None = None


@cache
def fitted() -> CpuFit:
    return CpuFit.model_validate_json(
        files(__package__ or "").joinpath("constants.json").read_bytes()
    )


@memoized(32768)
def events_of(signature: Signature, hardware: CpuHardware, scheme: CpuScheme) -> Events:
    tiles = scheme.tile_sizes
    share = spans(tiles.distribution, signature.sizes)
    block = spans(cache_tiles(signature, scheme) or share, share)
    vector = acting_vector(signature, hardware, scheme)
    cuts = list(enumerate(zip(signature.sizes, share, block, vector, strict=True)))
    ragged = [loop for loop, (*outer, tile) in cuts if any(size % tile for size in outer)]
    masked = tuple(ragged) if scheme.remainder == "mask" else ()
    uneven = tuple(loop for loop, (size, _, inner, _) in cuts if loop in ragged and inner < size)
    fused = spans(tiles.fused, vector) if tiles.fused else None
    return {
        **dispatch_events(signature, hardware, vector, fused, masked, uneven),
        **traffic_events(signature, hardware, (vector, block, share)),
        "workgroup": workgroups(signature, scheme),
    }


def cycles(signature: Signature, hardware: CpuHardware, threads: int, scheme: CpuScheme) -> Terms:
    costs, terms = fitted().cycles, dict.fromkeys(_TERMS, 0.0)
    for event, count in events_of(signature, hardware, scheme).items():
        terms[TERM_OF[event]] += count * costs[event] / threads
    if threads > 1:
        groups = workgroups(signature, scheme)
        # Threads take whole workgroups, and finish about half of one apart.
        rounds = ceil_div(groups, threads) + 0.5 * (groups > 1)
        idle = rounds * threads / groups - 1
        terms["idle threads"] = idle * sum(terms.values()) + _THREAD_START_CYCLES * (groups > 1)
    return terms


def workgroups(signature: Signature, scheme: CpuScheme) -> int:
    share = spans(scheme.tile_sizes.distribution, signature.sizes)
    return prod(ceil_div(size, tile) for size, tile in zip(signature.sizes, share, strict=True))


def acting_vector(signature: Signature, hardware: CpuHardware, scheme: CpuScheme) -> Tile:
    """The scheme's vector tile or, where that is left to IREE, the one that IREE takes."""
    if scheme.tile_sizes.vector and has_free_vectors(signature):
        return vector_spans(signature, scheme.tile_sizes)
    if "mmt4d" in signature.kind:
        return (*[1] * (len(signature.sizes) - 3), *signature.sizes[-3:])
    lane, register = lane_loop(signature), lanes(signature, hardware)
    return tuple(min(size, register) if i == lane else 1 for i, size in enumerate(signature.sizes))
