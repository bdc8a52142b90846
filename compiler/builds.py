"""The way from a model to a module: recipe, IREE's defaults, our schemes, code."""

import gc
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..models.dispatch import Dispatch
from ..models.errors import BadInput, TiletuneError
from ..models.kernels.families import Kernel
from ..models.kernels.scheme import KernelScheme
from ..models.scheme import Scheme
from ..models.signature import Signature, kernel_signature
from ..models.typical import DynamicSizes
from ..models.values import Json
from ..system.files import replacing
from ..system.memory import release_freed_memory
from ..system.module_cache import ModuleCache
from .backend import Backend
from .iree import probe
from .iree.compiler import (
    BYTECODE,
    CONFIGURED,
    MARK_ROOTS,
    OFFSETS_IN_BINDINGS,
    compile_file,
    compile_with_cached_transients,
    substitution_flags,
)
from .iree.dynamic_sizes import read_dynamic_sizes
from .iree.executables import kernel_name
from .iree.mlir import Operation, load, save
from .iree.program import Function, Program
from .iree.recipes import rewriting
from .iree.recipes import steps as recipes
from .iree.recipes.steps import Recipe
from .iree.resources import move_weights_to_resources
from .iree.transients import large_transients
from .passes.kernels.replacing import replace_layers

Schemes = Mapping[str, Json]
"""By signature key."""

_DISPATCHES = TypeAdapter(list[Dispatch])
_FORMED = "flow"
"""The stage at which IREE has formed its dispatches."""
_LIGHT_BYTES = 4 * 2**20


def flags_for(backend: Backend, *more: str) -> list[str]:
    """IREE refuses a flag that is given twice, as when the user passes a recipe's own."""
    return [
        *backend.device_flags,
        *backend.user_flags,
        *(f for f in more if f not in backend.user_flags),
    ]


def require_legal(backend: Backend, signature: Signature, scheme: Scheme) -> None:
    if violation := backend.space.violation(signature, scheme):
        raise BadInput(f"the scheme does not fit its dispatch: {violation}")


def apply_scheme(backend: Backend, function: Function, scheme: Scheme) -> None:
    """Checks the scheme, sets it, and reads it back. A kernel's was set when it was generated."""
    assert function.signature is not None
    require_legal(backend, function.signature, scheme)
    if function.signature.kernel:
        return
    wanted = backend.annotate(function.signature, scheme, function.annotations)
    wanted.write_to(function.op)
    applied, intended = (
        backend.read_scheme(function.signature, x) for x in (function.annotations, wanted)
    )
    if applied is None or applied != intended:
        raise TiletuneError(f"{function.name}: IREE holds {applied} instead of {scheme}")


@dataclass(frozen=True)
class Builds:
    """The builds of one model. Each stage is compiled once, and kept among the modules."""

    backend: Backend
    modules: ModuleCache
    model: str
    function: str | None = None

    def recipes(self) -> list[Recipe]:
        offered = self.backend.recipes(load(self.modules.path(self.model)))
        return [r for r in offered if not recipes.conflict(r, self.backend.user_flags)]

    def dynamic_sizes(self) -> DynamicSizes:
        return read_dynamic_sizes(load(self.modules.path(self.model)))

    def source(self, recipe: Recipe, schemes: Schemes | None = None) -> Path:
        """What the compiler is given: the model, with our kernels in it if the recipe has them."""
        if flag := recipes.conflict(recipe, self.backend.user_flags):
            raise BadInput(f"the recipe {'+'.join(recipe)} sets a flag that you pass too: {flag}")
        if recipes.KERNELS not in recipe:
            return self.modules.path(self.model)
        own, processor = _of_kernels(schemes), self.backend.processor
        if processor is None:
            raise BadInput(f"{self.backend.platform.target} takes no generated kernels", "recipe")

        def scheme_for(kernel: Kernel) -> KernelScheme:
            signature, space = kernel_signature(kernel), self.backend.space
            given = own.get(signature.key)
            scheme = space.parse(given) if given else space.baseline(signature)
            try:
                require_legal(self.backend, signature, scheme)
            except BadInput as error:
                raise BadInput(f"{kernel_name(kernel)}: {error}") from None
            return scheme

        def write(path: Path) -> None:
            module = load(self.modules.path(self.model))
            replace_layers(module, processor, scheme_for, read_dynamic_sizes(module))
            if self._has_weights():
                move_weights_to_resources(module)
            save(module, path)
            # The layers' terms refer to each other, and would keep two copies of the weights.
            del module
            gc.collect()

        return self._derived([recipes.KERNELS, own], ".source.mlirbc", write)

    def script(self, recipe: Recipe) -> Path | None:
        """The transform script of a recipe's rewrite rules, if any applies."""

        def write(path: Path) -> None:
            source = self.source(recipe)
            if passes := recipes.pass_flags(recipe):
                self._compile(source, path, "abi", "--compile-to=preprocessing", BYTECODE, *passes)
                source = path
            text = rewriting.script(load(source), recipes.rules_of(recipe), self.backend.panel)
            path.write_text(text or "")

        if not recipes.rules_of(recipe):
            return None
        script = self._derived(recipe, ".recipe.mlir", write)
        return script if script.stat().st_size else None

    def configured(self, recipe: Recipe, schemes: Schemes | None = None) -> Path:
        """The model with IREE's default tiles. Of the schemes, it takes those of kernels."""

        def write(path: Path) -> None:
            source, stage = self.source(recipe, schemes), "abi"
            flags = [f"--compile-to={CONFIGURED}", *self._flags(recipe), BYTECODE]
            if self._has_weights():
                source, stage = self._with_weights(recipe, schemes), _FORMED
                flags.append(OFFSETS_IN_BINDINGS)
            self._compile(source, path, stage, *flags)

        return self._derived([recipe, _of_kernels(schemes)], ".mlirbc", write)

    def dispatches(self, recipe: Recipe, with_probes: bool = False) -> list[Dispatch]:
        def write(path: Path) -> None:
            program = Program(self.configured(recipe), self.function)
            found = [describe(self.backend, function) for function in program.functions]
            if with_probes:
                pairs = zip(program.functions, found, strict=True)
                found = [self._with_probe(program, *pair) for pair in pairs]
            path.write_bytes(_DISPATCHES.dump_json(found))

        listing = self._derived([recipe, self.function, with_probes], ".json", write)
        return _DISPATCHES.validate_json(listing.read_bytes())

    def module(self, recipe: Recipe, schemes: Schemes) -> Path:
        """The compiled model."""
        schemes = self.without_defaults(recipe, schemes)

        def write(path: Path) -> None:
            if self._has_weights() and schemes == _of_kernels(schemes):  # Nothing to substitute.
                formed = self._with_weights(recipe, schemes)
                cached = self._caches_transients(recipe)
                self._compile(formed, path, _FORMED, *self._flags(recipe), cached=cached)
                return
            program = Program(self.configured(recipe, schemes))
            for function in program.functions:
                if function.signature and (scheme := schemes.get(function.signature.key)):
                    parsed = self.backend.space.parse(scheme)
                    apply_scheme(self.backend, function, parsed)
            self.finish_model(program, recipe, schemes, path)

        return self._derived([recipe, schemes], ".vmfb", write)

    def without_defaults(self, recipe: Recipe, schemes: Schemes) -> Schemes:
        """Leaves out kernels' default schemes once those are built, so they are not built again."""
        listed = self.modules.holds(self._key([recipe, {}]), ".mlirbc")
        dispatches = self.dispatches(recipe) if listed and _of_kernels(schemes) else []
        usual = {
            d.signature.key: d.default_scheme
            for d in dispatches
            if d.signature and d.signature.kernel
        }
        return {key: scheme for key, scheme in schemes.items() if scheme != usual.get(key)}

    def finish(self, configured: Path, output: Path) -> None:
        self._compile(configured, output, CONFIGURED)

    def finish_model(
        self,
        program: Program,
        recipe: Recipe,
        schemes: Schemes,
        output: Path,
        amend: Callable[[Operation], None] | None = None,
    ) -> None:
        """Compiles a configured model, after `amend` has changed its functions' attributes.

        One with weights has lost them by then. It is compiled from the stage before, with the
        program's changed dispatches in place of those that IREE configures.
        """
        with tempfile.TemporaryDirectory(dir=self.modules.folder) as name:
            folder, module, stage, flags = Path(name), program.module, CONFIGURED, list[str]()
            if self._has_weights():
                module, stage = load(self._with_weights(recipe, schemes)), _FORMED
                flags = [*self._flags(recipe), *substitution_flags(program.changed(), folder)]
            if amend:
                amend(module)
            save(module, folder / "model.mlirbc")
            del module
            cached = self._caches_transients(recipe, program)
            self._compile(folder / "model.mlirbc", output, stage, *flags, cached=cached)

    def _caches_transients(self, recipe: Recipe, program: Program | None = None) -> bool:
        """One thread's device takes all its memory from the cache already."""
        if recipes.KERNELS not in recipe or self.backend.platform.threads == 1:
            return False
        if not all(flag.startswith("--iree-") for flag in self.backend.user_flags):
            return False  # The compiler's library does not know the flags of its command.
        return bool(large_transients(program.module if program else load(self.configured(recipe))))

    def _has_weights(self) -> bool:
        """A small model is quicker to compile with its constants left in the IR."""
        return self.modules.path(self.model).stat().st_size > _LIGHT_BYTES

    def _with_weights(self, recipe: Recipe, schemes: Schemes | None) -> Path:
        """The model once IREE has folded its constants, with those as resources.

        Bytecode of any later stage holds dense constants as text, and cannot refer to resources.
        """

        def write(path: Path) -> None:
            flags = [f"--compile-to={_FORMED}", *self._flags(recipe), BYTECODE]
            self._compile(self.source(recipe, schemes), path, "abi", *flags)
            module = load(path)
            move_weights_to_resources(module)
            with replacing(path) as draft:
                save(module, draft)

        return self._derived([recipe, _of_kernels(schemes)], ".formed.mlirbc", write)

    def _flags(self, recipe: Recipe) -> list[str]:
        return [*recipes.flags_of(recipe, self.script(recipe)), MARK_ROOTS]

    def _with_probe(self, program: Program, function: Function, dispatch: Dispatch) -> Dispatch:
        if not dispatch.tunable or dispatch.tunable.kernel:
            return dispatch
        module = self.modules.add(lambda path: probe.extract(program, function, path))
        return dispatch.model_copy(update={"module": module})

    def _compile(
        self, source: Path, output: Path, stage: str, *flags: str, cached: bool = False
    ) -> None:
        release_freed_memory()
        compiler = compile_with_cached_transients if cached else compile_file
        compiler(source, output, flags_for(self.backend, f"--compile-from={stage}", *flags))

    def _derived(self, key: Any, suffix: str, write: Callable[[Path], None]) -> Path:
        return self.modules.derived(self._key(key), suffix, write)

    def _key(self, key: Any) -> list[Any]:
        return [self.backend.platform.key, self.model, key]


def _of_kernels(schemes: Schemes | None) -> dict[str, Json]:
    return {key: scheme for key, scheme in (schemes or {}).items() if "variant" in scheme}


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
