"""What a compiled module says about the CPU that it needs and the options to run it with."""

from dataclasses import replace

from ...compiler.backend import flags_for
from ...compiler.builds import Builds
from ...compiler.iree.alignment import unaligned_graph_inputs, unaligned_inputs
from ...compiler.iree.code_target import code_target
from ...models.runtime_options import RuntimeOptions
from ...runtime.description import BuildInfo
from ..measuring.devices import options_of
from .applying import Applied
from .thread_estimate import estimated_runtime


def build_for(builds: Builds, applied: Applied) -> BuildInfo:
    recipe = applied.tiles.recipe
    if (needs := code_target(tuple(flags_for(builds.backend)))) is None:
        return BuildInfo(None)
    graph = builds.kernel_graph(recipe)
    unaligned = unaligned_graph_inputs(graph) if graph else unaligned_inputs(builds.program(recipe))
    return replace(needs, options=options_of(_runtime(builds, applied)), unaligned_inputs=unaligned)


def _runtime(builds: Builds, applied: Applied) -> RuntimeOptions:
    threads, tiles = builds.backend.platform.threads, applied.tiles
    if tiles.runtime:
        runtime = tiles.runtime.on_at_most(threads)
        fits = builds.dynamic_sizes().takes(runtime.one_thread_elements)
        return runtime if fits else runtime.model_copy(update={"one_thread_elements": ()})
    estimated = estimated_runtime(builds, applied)
    tuned = any(entry.source == "measured" for entry in tiles.dispatches.values())
    return estimated.model_copy(update={"threads": threads}) if tuned else estimated
