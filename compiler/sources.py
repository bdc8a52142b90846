"""A model as it is stored once its file has been read: a graph, or MLIR at IREE's `abi` stage."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Protocol

from ..models.elements import ElementType
from ..models.errors import BadInput
from ..models.kernels.families import Kernel
from ..models.kernels.processor import Processor
from ..models.kernels.scheme import KernelScheme
from ..models.typical import DynamicSizes
from ..runtime.description import Interface
from .build import chained, lowered, prepared
from .graph.elements import signless
from .graph.layers import CountRuns, Graph, Nest
from .graph.storing import is_stored_graph, load_model
from .iree.dynamic_sizes import read_dynamic_sizes
from .iree.host_text import ModuleParts
from .iree.mlir import Operation, children, load, run_pass, walk
from .iree.module_text import write_module
from .iree.recipes.steps import CHAINS, KERNELS, Recipe, graph_steps
from .iree.resources import move_weights_to_resources
from .mlir.entry import EntryPoint, read_entry
from .mlir.functions import KeptOp, read_function
from .mlir.interface import interface_of
from .mlir.splicing import splice
from .passes.cache_pairs import find_caches
from .passes.in_place import with_in_place_entry
from .passes.kernels.kinds import window_axes
from .traits import Traits

SchemeFor = Callable[[Kernel], KernelScheme]
_TO_INTEGERS = ("arith.fptosi", "arith.fptoui", "iree_linalg_ext.quantize_affine")


class Source(Protocol):
    @cached_property
    def sizes(self) -> DynamicSizes: ...

    @cached_property
    def traits(self) -> Traits: ...

    def entry(self, function: str | None) -> EntryPoint: ...

    def interface(self, function: str | None) -> Interface: ...

    def graphs(self, processor: Processor | None, recipe: Recipe) -> list[Graph]:
        """After all passes, one for each function."""
        ...

    def whole_graph(self, processor: Processor | None, recipe: Recipe) -> Graph | None:
        """The same, if the graph is all that the module will hold."""
        ...

    def mlir(self, processor: Processor | None, recipe: Recipe, scheme_for: SchemeFor) -> Operation:
        """What the compiler is given."""
        ...


@lru_cache(maxsize=1)
def source_at(path: Path) -> Source:
    """Stored models are named by their content, so what was found of one holds for good."""
    gc.collect()  # Terms refer to each other, and would keep the last model's weights.
    return GraphSource(path) if is_stored_graph(path) else MlirSource(path)


class GraphSource:
    def __init__(self, path: Path) -> None:
        self.model = load_model(path)
        self._lowered: dict[tuple[Processor | None, Recipe], Graph] = {}

    @cached_property
    def sizes(self) -> DynamicSizes:
        return self.model.sizes

    @cached_property
    def traits(self) -> Traits:
        nests = [x for x in self.model.graph.walk() if isinstance(x, Nest)]
        parts = [part for nest in nests for part in nest.body.parts]
        rounds = any(x.op in _TO_INTEGERS and signless(x.type) == "i8" for x in parts)
        return Traits(
            suits_kernels=True,
            convolves=any(map(window_axes, nests)),
            types=frozenset(signless(x.type) for x in parts if "." in x.op),
            quantizes=rounds or self.model.allows_rounding,
        )

    def entry(self, function: str | None) -> EntryPoint:
        graph, name = self.model.graph, self.model.function
        if function is not None and function.strip().removeprefix("@").lower() != name.lower():
            raise BadInput(
                f"the model has no function {function!r}; pass --function with one of {name}",
                "function",
            )
        inputs: list[tuple[tuple[int, ...], ElementType]] = [
            (tuple(n if isinstance(n, int) else -1 for n in x.shape), signless(x.type))
            for x in graph.inputs
        ]
        return EntryPoint(
            name, inputs, len(graph.outputs), any(isinstance(x, CountRuns) for x in graph.walk())
        )

    def interface(self, function: str | None) -> Interface:
        return self.model.interface

    def graphs(self, processor: Processor | None, recipe: Recipe) -> list[Graph]:
        return [self.whole_graph(processor, recipe)]

    def whole_graph(self, processor: Processor | None, recipe: Recipe) -> Graph:
        if (key := (processor, graph_steps(recipe))) in self._lowered:
            return self._lowered[key]
        if processor and CHAINS in recipe:
            graph = chained(self.whole_graph(processor, (KERNELS,)), processor)
        else:
            model, kernels = self.model, KERNELS in recipe
            graph = lowered(model.graph, model.sizes, processor, kernels, model.allows_rounding)
        self._lowered[key] = graph
        return graph

    def mlir(self, processor: Processor | None, recipe: Recipe, scheme_for: SchemeFor) -> Operation:
        model, graph = self.model, self.whole_graph(processor, recipe)
        interface = replace(model.interface, caches=find_caches(model.graph, model.interface))
        entries = with_in_place_entry(replace(model, graph=graph, interface=interface))
        return write_module(entries, ModuleParts(processor, scheme_for))


class MlirSource:
    """It parses its file for each question, so that the weights are not held in between."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str | None, EntryPoint] = {}

    @cached_property
    def sizes(self) -> DynamicSizes:
        return read_dynamic_sizes(load(self._path))

    @cached_property
    def traits(self) -> Traits:
        module = load(self._path)
        ops = [op for op in walk(module) if op.name != "arith.constant"]
        types = [
            (op.name, str(getattr(x.type, "element_type", x.type)))
            for op in ops
            for x in op.results
        ]
        layers = (x for _, graph, _ in self._functions(module) for x in graph.layers)
        return Traits(
            suits_kernels=any(isinstance(x, Nest) and x.combiner for x in layers),
            convolves=any(word in name for name, _ in types for word in ("conv_2d", "pooling")),
            types=frozenset(kind for _, kind in types),
            quantizes=any(name in _TO_INTEGERS and kind == "i8" for name, kind in types),
        )

    def entry(self, function: str | None) -> EntryPoint:
        if function not in self._entries:
            self._entries[function] = read_entry(load(self._path), function)
        return self._entries[function]

    def interface(self, function: str | None) -> Interface:
        return interface_of(load(self._path), self.entry(function).name)

    def graphs(self, processor: Processor | None, recipe: Recipe) -> list[Graph]:
        return [
            self._lowered(x, processor, recipe) for _, x, _ in self._functions(load(self._path))
        ]

    def whole_graph(self, processor: Processor | None, recipe: Recipe) -> None:
        return None

    def mlir(self, processor: Processor | None, recipe: Recipe, scheme_for: SchemeFor) -> Operation:
        module, kernels = load(self._path), KERNELS in recipe
        for function, graph, kept in self._functions(module) if kernels else ():
            splice(
                function,
                self._lowered(graph, processor, recipe),
                kept,
                ModuleParts(processor, scheme_for),
            )
        if kernels:
            move_weights_to_resources(module)
        return module

    def _functions(self, module: Operation) -> list[tuple[Operation, Graph, list[KeptOp]]]:
        run_pass(module, "convert-elementwise-to-linalg")
        functions = (op for op in children(module) if op.name == "util.func")
        return [
            (op, *read_function(op, self.sizes))
            for op in functions
            if len(op.regions[0].blocks) == 1
        ]

    def _lowered(self, graph: Graph, processor: Processor | None, recipe: Recipe) -> Graph:
        graph = lowered(prepared(graph), self.sizes, processor, KERNELS in recipe, rounds=False)
        return chained(graph, processor) if processor and CHAINS in recipe else graph
