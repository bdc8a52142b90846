"""A build that also gives out every tensor that it stores and that the model has a name for.

Outputs are added once kernels are selected, so the same kernels run as in the build itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..models.dispatch import Dispatch
from ..models.kernels.processor import Processor
from ..runtime.description import TensorSpec, element_of
from .builds import Builds, Schemes
from .graph.elements import DTYPES
from .graph.layers import Graph
from .iree.recipes.steps import Recipe
from .passes.exposing import Exposed, expose
from .sources import GraphSource, Source


class _ExposingSource(GraphSource):
    def __init__(self, source: GraphSource, graph: Graph) -> None:
        self._graph, self.exposed = expose(graph)
        own = source.model.interface
        added = tuple(
            TensorSpec(f"exposed {i}", element_of(DTYPES[x.type]), (None,) * x.rank)
            for i, x in enumerate(self._graph.outputs[len(own.outputs) :])
        )
        self.model = replace(source.model, interface=replace(own, outputs=own.outputs + added))

    def whole_graph(self, processor: Processor | None, recipe: Recipe) -> Graph:
        return self._graph


@dataclass(frozen=True, kw_only=True)
class ExposingBuilds(Builds):
    """For one recipe of an ONNX model."""

    plain: Builds
    exposing: _ExposingSource

    @classmethod
    def of(cls, builds: Builds, recipe: Recipe) -> "ExposingBuilds":
        source = builds.source
        assert isinstance(source, GraphSource)
        [graph] = source.graphs(builds.backend.processor, recipe)
        exposing = _ExposingSource(source, graph)
        return cls(builds.backend, builds.modules, builds.model, plain=builds, exposing=exposing)

    @property
    def source(self) -> Source:
        return self.exposing

    @property
    def exposed(self) -> tuple[Exposed, ...]:
        """What the outputs after the model's own are."""
        return tuple(self.exposing.exposed)

    @property
    def rounds_inputs(self) -> bool:
        return self.exposing.model.allows_rounding

    def dispatches(self, recipe: Recipe, with_probes: bool = False) -> list[Dispatch]:
        return self.plain.dispatches(recipe, with_probes)

    def module(self, recipe: Recipe, schemes: Schemes, build: Any = None) -> Path:
        """IREE's own dispatches fuse otherwise here, so they keep their default tiles."""
        return super().module(recipe, self._of_kernels(recipe, schemes))

    def _derived(self, key: Any, suffix: str, write: Callable[[Path], None]) -> Path:
        return super()._derived(["exposing", key], suffix, write)
