"""Fuses kernels into chains, where what one hands to the next would otherwise leave the cache."""

from collections.abc import Sequence
from dataclasses import replace

from ...models.kernels.chain import MAX_STAGES, Chain, hands_on
from ...models.kernels.channelwise import Channelwise
from ...models.kernels.matmul import Matmul
from ...models.kernels.processor import Processor
from ...models.kernels.program import MAX_RUN_TIME_SIZES, RunTimeSize, with_run_time_sizes
from ...models.kernels.rows import Rows
from ...models.values import Json
from ..graph.layers import Graph, KernelCall, Layer
from ..graph.rewriting import with_bodies
from ..graph.sizes import Size
from ..kernels.ranking import ranked, total_cycles
from .cache_pairs import Makers

_STAGES = Matmul | Channelwise | Rows
_BENEFIT_OF_DOUBT = 1.02
"""Estimates take every middle to fit the third cache. Where one does not, its chain wins."""


def chain_kernels(graph: Graph, processor: Processor) -> Graph:
    """A chain takes the place of its last stage. The middles' reshapes are left for `prune`."""
    layers = tuple(with_bodies(x, lambda y: chain_kernels(y, processor)) for x in graph.layers)
    graph = replace(graph, layers=layers)
    replaced: dict[Layer, list[Layer]] = {}
    for run in _runs(graph, processor):
        for calls in _best_split(run, processor)[1]:
            replaced.update((x, []) for x in calls)
            replaced[calls[-1]] = [_joined(calls)]
    return replace(graph, layers=tuple(x for y in layers for x in replaced.get(y, [y])))


def _runs(graph: Graph, processor: Processor) -> list[list[KernelCall]]:
    """Sequences of calls of which each hands a large result to the next alone."""
    makers, by_last = Makers(graph), dict[Layer | None, list[KernelCall]]()
    uses = makers.uses(graph)
    for call in graph.layers:
        if not (isinstance(call, KernelCall) and isinstance(call.kernel, _STAGES)):
            continue
        image = dict(call.operands).get("image")
        middle = image and makers.unshaped(image)
        maker = makers.of.get(middle) if middle and uses[middle] == 1 else None
        follows = maker in by_last and _may_follow(by_last[maker][-1], call, processor)
        by_last[call] = [*by_last.pop(maker), call] if follows else [call]
    return [run for run in by_last.values() if len(run) > 1]


def _may_follow(first: KernelCall, second: KernelCall, processor: Processor) -> bool:
    assert isinstance(first.kernel, _STAGES) and isinstance(second.kernel, _STAGES)
    if first.into or not hands_on(first.kernel, second.kernel):
        return False
    middle, image = first.kernel.results[0], second.kernel.tensors["image"]
    is_same = first.size_of(*middle.extents) == second.size_of(*image.extents)
    return is_same and middle.bytes > processor.hardware.l2_bytes


def _best_split(
    run: Sequence[KernelCall], processor: Processor
) -> tuple[float, list[Sequence[KernelCall]]]:
    """The run's least predicted cycles, and the chains that give them."""
    best: list[tuple[float, list[Sequence[KernelCall]]]] = [(0, [])]
    for end in range(1, len(run) + 1):
        options = list[tuple[float, list[Sequence[KernelCall]]]]()
        for start in reversed(range(max(end - MAX_STAGES, 0), end)):
            calls, (before, chains) = run[start:end], best[start]
            if len(calls) == 1:
                options.append((before + _cycles(calls[0], processor), chains))
            elif _may_join(calls, processor):
                cost = _cycles(_joined(calls), processor) / _BENEFIT_OF_DOUBT
                options.append((before + cost, [*chains, calls]))
        best.append(min(options, key=lambda x: x[0]))
    return best[-1]


def _may_join(calls: Sequence[KernelCall], processor: Processor) -> bool:
    """A chain shares only its rows among threads, so each must get some at any size that counts.

    A short sentence has few, and would have every thread read all of the large weights.
    """
    kernels = [x.kernel for x in calls]
    lines = [x.windows[0].typical_outputs for x in kernels if isinstance(x, Channelwise)]
    tokens = (
        x for x in kernels if isinstance(x, Matmul) and not (x.has_pixels or x.has_fixed_rows)
    )
    return (
        len(lines) <= 1
        and all(x > processor.threads for x in lines)
        and sum(x.weight_bytes for x in tokens) <= processor.hardware.l2_bytes / 2
        and sum(len(x.sizes) for x in calls) <= MAX_RUN_TIME_SIZES
    )


def _cycles(call: KernelCall, processor: Processor) -> float:
    return total_cycles(call.kernel, ranked(call.kernel, processor)[0], processor)


def _joined(calls: Sequence[KernelCall]) -> KernelCall:
    sizes = list(dict.fromkeys(size for call in calls for size in call.sizes))
    stages = [_renumbered(x, sizes) for x in calls]
    chain = Chain.model_validate({"stages": stages})
    operands = tuple(
        (chain.prefix(i) + name, value)
        for i, call in enumerate(calls)
        for name, value in call.operands
        if i == 0 or name != "image"
    )
    arrays = {
        chain.prefix(i) + name: y for i, x in enumerate(calls) for name, y in x.arrays.items()
    }
    name = " + ".join(filter(None, dict.fromkeys(x.name for x in calls)))
    return replace(
        calls[-1], name=name, kernel=chain, operands=operands, sizes=tuple(sizes), arrays=arrays
    )


def _renumbered(call: KernelCall, shared: list[Size]) -> Json:
    """Its kernel, with the run-time sizes numbered as the chain passes them."""
    return with_run_time_sizes(
        call.kernel.to_json(),
        lambda x: RunTimeSize(argument=shared.index(call.sizes[x.argument]), typical=x.typical),
    )
