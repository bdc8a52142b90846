"""The builds of one model: its dispatches under a recipe, and its module under some schemes."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..models.dispatch import Dispatch
from ..models.errors import BadInput, TiletuneError
from ..models.kernels.chain import Chain
from ..models.kernels.families import Kernel
from ..models.kernels.scheme import KernelScheme
from ..models.scheme import Scheme
from ..models.signature import Signature, kernel_signature
from ..models.typical import DynamicSizes
from ..models.values import Json, memoized
from ..runtime.description import BuildInfo
from ..system.memory import release_freed_memory
from ..system.module_cache import ModuleCache
from .backend import Backend, flags_for
from .graph.layers import Concat, Graph, KernelCall, Nest, Pad
from .iree import probe
from .iree.buffer_text import suits_buffers
from .iree.compiler import (
    BYTECODE,
    CONFIGURED,
    MARK_ROOTS,
    OFFSETS_IN_BINDINGS,
    ONLY_KERNELS,
    WITHOUT_WEIGHTS,
    compile_file,
    compile_with_cached_transients,
    substitution_flags,
)
from .iree.executables import kernel_name
from .iree.mlir import load, save
from .iree.program import Function, Program
from .iree.recipes import rewriting, steps
from .iree.recipes.steps import CHAINS, KERNELS, Recipe
from .iree.team_text import has_team
from .iree.transients import may_have_large_transients
from .kernels.ranges import with_ranges
from .larger_sizes import cases_that_may_be_larger, heavy_kernels_at
from .mlir.interface import write_build
from .sources import Source, source_at

Schemes = Mapping[str, Json]
"""By signature key. One of IREE's dispatches may also have its own, under its name."""

_DISPATCHES = TypeAdapter(list[Dispatch])


def require_legal(backend: Backend, signature: Signature, scheme: Scheme) -> None:
    if violation := backend.space.violation(signature, scheme):
        raise BadInput(f"the scheme does not fit its dispatch: {violation}")


def has_only_kernels(graph: Graph) -> bool:
    return not any(isinstance(x, Nest | Pad | Concat) for x in graph.walk())


def apply_scheme(backend: Backend, function: Function, scheme: Scheme) -> None:
    """Checks the scheme of one of IREE's dispatches, sets it, and reads it back."""
    assert function.signature is not None
    require_legal(backend, function.signature, scheme)
    wanted = backend.annotate(function.signature, scheme, function.annotations)
    wanted.write_to(function.op)
    applied, intended = (
        backend.read_scheme(function.signature, x) for x in (function.annotations, wanted)
    )
    if applied is None or applied != intended:
        raise TiletuneError(f"{function.name}: IREE holds {applied} instead of {scheme}")


@dataclass(frozen=True)
class Builds:
    """Each file is made once, and kept among the modules.

    A module takes one run of the compiler. If the model has dispatches of IREE's own, one earlier
    run for each recipe shows what they are.
    """

    backend: Backend
    modules: ModuleCache
    model: str
    function: str | None = None

    @property
    def source(self) -> Source:
        return source_at(self.modules.path(self.model))

    def recipes(self) -> list[Recipe]:
        """The likeliest winner first. Chains are offered where the cost model would fuse any."""
        offered = self.backend.recipes(self.source.traits)
        if (KERNELS,) in offered and self._has_chains():
            offered = [(KERNELS, CHAINS), *offered]
        return [r for r in offered if not steps.conflict(r, self.backend.user_flags)]

    def dynamic_sizes(self) -> DynamicSizes:
        return self.source.sizes

    def kernel_graph(self, recipe: Recipe) -> Graph | None:
        """The model's graph, if all its dispatches are kernels."""
        graph = self.source.whole_graph(self.backend.processor, self._checked(recipe))
        return graph if graph and has_only_kernels(graph) else None

    def is_recorded(self, recipe: Recipe) -> bool:
        """Whether the module places its own tensors, and has its commands recorded as it loads."""
        return bool((graph := self.kernel_graph(recipe)) and suits_buffers(graph))

    def has_team(self, recipe: Recipe) -> bool:
        """Whether the runtime shares its kernels by a team of helpers, on Linux."""
        processor = self.backend.processor
        return bool(processor and has_team(processor) and self.is_recorded(recipe))

    def mlir(
        self, recipe: Recipe, schemes: Schemes | None = None, build: BuildInfo | None = None
    ) -> Path:
        """What the compiler is given. `build` is what the module will say of itself."""
        own = self._of_kernels(recipe, schemes or {})

        @cache
        def larger() -> dict[Kernel, list[Kernel]]:
            cases = cases_that_may_be_larger(self.source.sizes)
            graphs = self.source.graphs(self.backend.processor, recipe) if cases else []
            return heavy_kernels_at(graphs, cases)

        @memoized(None)
        def scheme_for(kernel: Kernel) -> KernelScheme:
            signature, space = kernel_signature(kernel), self.backend.space
            given = own.get(signature.key)
            scheme = space.parse(given) if given else space.baseline(signature)
            try:
                require_legal(self.backend, signature, scheme)
            except BadInput as error:
                raise BadInput(f"{kernel_name(kernel)}: {error}") from None
            assert self.backend.processor
            return with_ranges(kernel, scheme, larger().get(kernel, ()), self.backend.processor)

        def write(path: Path) -> None:
            module = self.source.mlir(self.backend.processor, self._checked(recipe), scheme_for)
            if build:
                write_build(module, build, self.source.sizes.function)
            save(module, path)

        return self._derived(
            [steps.graph_steps(recipe), own, build and build.to_text()], ".source.mlirbc", write
        )

    def script(self, recipe: Recipe) -> Path | None:
        """The transform script of a recipe's rewrite rules, if any applies."""

        def write(path: Path) -> None:
            source = self.mlir(recipe)
            if passes := steps.pass_flags(recipe):
                self._compile(source, path, "--compile-to=preprocessing", BYTECODE, *passes)
                source = path
            path.write_text(rewriting.script(load(source), steps.rules_of(recipe)) or "")

        if not steps.rules_of(recipe):
            return None
        script = self._derived(recipe, ".recipe.mlir", write)
        return script if script.stat().st_size else None

    def program(
        self, recipe: Recipe, schemes: Schemes | None = None, with_kernel_schemes: bool = False
    ) -> Program:
        """The model as IREE configures it, with its dispatches' schemes and without weights."""
        own = self._of_kernels(recipe, schemes or {}) if with_kernel_schemes else {}

        def write(path: Path) -> None:
            stage = f"--compile-to={CONFIGURED}", OFFSETS_IN_BINDINGS, BYTECODE, *WITHOUT_WEIGHTS
            self._compile(self.mlir(recipe, own), path, *stage, *self._flags(recipe))

        program = Program(self._derived([recipe, own], ".mlirbc", write), self.function)
        for function in program.functions:
            key = (
                function.signature.key
                if function.signature and not function.signature.kernel
                else None
            )
            if key and schemes and (scheme := schemes.get(function.name) or schemes.get(key)):
                apply_scheme(self.backend, function, self.backend.space.parse(scheme))
        return program

    def dispatches(self, recipe: Recipe, with_probes: bool = False) -> list[Dispatch]:
        def write(path: Path) -> None:
            if graph := self.kernel_graph(recipe):
                found = _kernel_dispatches(self.backend, graph)
            else:
                program = self.program(recipe)
                found = [describe(self.backend, function) for function in program.functions]
                if with_probes:
                    pairs = zip(program.functions, found, strict=True)
                    found = [self._with_probe(program, *pair) for pair in pairs]
            path.write_bytes(_DISPATCHES.dump_json(found))

        listing = self._derived([recipe, self.function, with_probes], ".json", write)
        return _DISPATCHES.validate_json(listing.read_bytes())

    def module(self, recipe: Recipe, schemes: Schemes, build: BuildInfo | None = None) -> Path:
        own = self._of_kernels(recipe, schemes)
        others = {key: scheme for key, scheme in schemes.items() if "variant" not in scheme}

        def write(path: Path) -> None:
            with tempfile.TemporaryDirectory(dir=self.modules.folder) as folder:
                flags = self._flags(recipe)
                if self.kernel_graph(recipe):
                    flags += ONLY_KERNELS
                elif others:
                    whole = Builds(self.backend, self.modules, self.model).program(recipe, others)
                    flags += substitution_flags([x.op for x, _ in whole.retiled()], Path(folder))
                    del whole
                cached = self._caches_transients(recipe)
                self._compile(self.mlir(recipe, own, build), path, *flags, cached=cached)

        return self._derived([recipe, own, others, build and build.to_text()], ".vmfb", write)

    def _has_chains(self) -> bool:
        graph = self.source.whole_graph(self.backend.processor, (KERNELS, CHAINS))
        layers = graph.walk() if graph else ()
        return any(isinstance(x, KernelCall) and isinstance(x.kernel, Chain) for x in layers)

    def _checked(self, recipe: Recipe) -> Recipe:
        if flag := steps.conflict(recipe, self.backend.user_flags):
            raise BadInput(f"the recipe {'+'.join(recipe)} sets a flag that you pass too: {flag}")
        if KERNELS in recipe and self.backend.processor is None:
            raise BadInput(f"{self.backend.platform.target} takes no generated kernels", "recipe")
        return recipe

    def _of_kernels(self, recipe: Recipe, schemes: Schemes) -> dict[str, Json]:
        """Less those that are the default, so that equal builds are made once."""
        own = {key: scheme for key, scheme in schemes.items() if "variant" in scheme}
        usual = {
            x.signature.key: x.default_scheme
            for x in (self.dispatches(recipe) if own else ())
            if x.signature
        }
        return {key: scheme for key, scheme in own.items() if scheme != usual.get(key)}

    def _caches_transients(self, recipe: Recipe) -> bool:
        """One thread's device takes all its memory from the cache already."""
        if KERNELS not in recipe or self.backend.platform.threads == 1:
            return False
        if self.is_recorded(recipe):
            return False
        if not all(flag.startswith("--iree-") for flag in self.backend.user_flags):
            return False  # The compiler's library does not know the flags of its command.
        return may_have_large_transients(self.dispatches(recipe))

    def _flags(self, recipe: Recipe) -> list[str]:
        return [*steps.flags_of(recipe, self.script(recipe)), MARK_ROOTS]

    def _with_probe(self, program: Program, function: Function, dispatch: Dispatch) -> Dispatch:
        if not dispatch.tunable or dispatch.tunable.kernel:
            return dispatch
        module = self.modules.add(lambda path: probe.extract(program, function, path))
        return dispatch.model_copy(update={"module": module})

    def _compile(self, source: Path, output: Path, *flags: str, cached: bool = False) -> None:
        release_freed_memory()
        compiler = compile_with_cached_transients if cached else compile_file
        compiler(source, output, flags_for(self.backend, "--compile-from=abi", *flags))

    def _derived(self, key: Any, suffix: str, write: Callable[[Path], None]) -> Path:
        return self.modules.derived([self.backend.platform.key, self.model, key], suffix, write)


def _kernel_dispatches(backend: Backend, graph: Graph) -> list[Dispatch]:
    calls: dict[Kernel, list[str]] = {}
    for layer in graph.walk():
        if isinstance(layer, KernelCall):
            calls.setdefault(layer.kernel, []).append(layer.name)
    return [
        Dispatch(
            name=kernel_name(kernel),
            calls=len(names),
            layers=tuple(filter(None, dict.fromkeys(names))),
            signature=(signature := kernel_signature(kernel)),
            default_scheme=backend.space.baseline(signature).to_json(),
        )
        for kernel, names in calls.items()
    ]


def describe(backend: Backend, function: Function) -> Dispatch:
    signature, calls, layers = function.signature, len(function.call_sites), function.layers
    if signature is None:
        return Dispatch(name=function.name, calls=calls, layers=layers, reason=function.reason)
    default = function.kernel_scheme or backend.read_scheme(signature, function.annotations)
    return Dispatch(
        name=function.name,
        calls=calls,
        layers=layers,
        signature=signature,
        reason=backend.space.refusal(signature),
        default_scheme=default.to_json() if default else None,
    )
