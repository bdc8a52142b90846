"""Says which layers hold a real share of a model's work and have no kernel."""

from collections import defaultdict
from math import prod

from ...compiler.builds import Builds
from ...compiler.graph.layers import Kept, KernelCall, Nest
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...compiler.typical_sizes import typical_of
from ...models.signature import kernel_signature

_LEAST_SHARE = 0.02
"""IREE's own code can take ten times a kernel's time, so this much of the work shows."""
_LEAST_ITERATIONS = 100_000
_MOST_NAMED = 3


def kernel_warnings(builds: Builds, recipe: Recipe) -> list[str]:
    """One for each reason. Work is counted in loop iterations, at the sizes that are tuned for."""
    if KERNELS not in recipe or builds.kernel_graph(recipe):
        return []
    total, without = 0, defaultdict[str, dict[str, int]](dict)
    for graph in builds.source.graphs(builds.backend.processor, recipe):
        typical = typical_of(graph, builds.dynamic_sizes())
        for layer in graph.walk():
            if isinstance(layer, KernelCall):
                total += kernel_signature(layer.kernel).iterations
            elif isinstance(layer, Nest | Kept):
                shapes = (
                    [layer.loops] if isinstance(layer, Nest) else [x.shape for x in layer.results]
                )
                total += (work := max((prod(map(typical, x)) for x in shapes), default=0))
                layers, name = without[layer.reason], layer.name or "a layer with no name"
                layers[name] = layers.get(name, 0) + work
    warnings: list[str] = []
    for reason, layers in sorted(without.items(), key=lambda pair: -sum(pair[1].values())):
        if (work := sum(layers.values())) >= max(_LEAST_SHARE * total, _LEAST_ITERATIONS):
            names = sorted(layers, key=lambda name, layers=layers: -layers[name])
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            warnings.append(
                f"an estimated {work / total:.0%} of the work has no kernel and may be slow, in "
                f"{', '.join(names[:_MOST_NAMED])}{more}: {reason or 'no family of kernels fits'}"
            )
    return warnings
