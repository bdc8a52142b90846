"""From a model and a tiles file to a module, or to a spec for the stock compiler."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...compiler.backend import flags_for
from ...compiler.builds import Builds
from ...compiler.iree.annotations import Annotations
from ...compiler.iree.compiler import (
    BYTECODE,
    CONFIGURED,
    KEEP_F64,
    ONLY_KERNELS,
    WITHOUT_WEIGHTS,
    CompileError,
    compile_file,
    kernel_script_flag,
)
from ...compiler.iree.failures import explained
from ...compiler.iree.program import Program
from ...compiler.iree.recipes import steps as recipes
from ...compiler.iree.tuning_spec import spec_text
from ...compiler.model_file import ModelFile, parameter_paths
from ...models.errors import BadInput
from ...models.job import Verdict
from ...models.tiles import Tiles
from ...runtime.device import Options, c_flags
from ...system.files import replacing, write_text
from ..reference.checking import Disagreement
from ..reference.judging import Judge
from .applying import Applied, Propose, apply_tiles
from .deployment import build_for
from .kernel_coverage import kernel_warnings
from .proposing import Proposer


@dataclass(frozen=True)
class Compiled:
    dispatches: int
    tiled: int
    proposed: int
    warnings: list[str]
    cpu: str | None = None
    runtime: Options | None = None
    """How `tiletune.runtime` will run the module; None if it is for a GPU."""
    runtime_flags: tuple[str, ...] = ()
    """The same for IREE's C tools."""
    verdict: Verdict | None = None
    """None where nothing was to be checked."""


@dataclass(frozen=True)
class Exported:
    source: Path
    """What to hand to `iree-compile`: the model itself, or a copy that it can read."""
    flags: list[str]
    warnings: list[str]


def compile_model(
    builds: Builds,
    tiles: Tiles,
    output: Path,
    *,
    propose: Propose | None = None,
    strict: bool = False,
    configured_ir: Path | None = None,
    judge: Judge | None = None,
) -> Compiled:
    """Raises `Disagreement`, and writes no module, if `judge` finds it wrong."""
    applied = _apply(builds, tiles, propose, strict)
    build, recipe = build_for(builds, applied), applied.tiles.recipe
    verdict = judge(recipe, applied.schemes, build) if judge else None
    if verdict and verdict.status == "differs":
        raise Disagreement(verdict, "no module was written")
    result = Compiled(
        dispatches=len(applied.dispatches),
        tiled=applied.count,
        proposed=applied.proposed,
        warnings=[*applied.warnings, *kernel_warnings(builds, recipe)],
        cpu=build.cpu,
        runtime=build.options,
        runtime_flags=tuple(c_flags(build.options)) if build.options else (),
        verdict=verdict,
    )
    if configured_ir:
        configured = builds.program(recipe, applied.schemes, with_kernel_schemes=True).module
        write_text(
            configured_ir, configured.get_asm(large_elements_limit=64, large_resource_limit=64)
        )
    _copy(builds.module(recipe, applied.schemes, build), output)
    return result


def compile_proposed(
    builds: Builds,
    proposer: Proposer,
    build: Callable[[Tiles], Compiled],
    warn: Callable[[str], None],
) -> Compiled:
    """A proposal that does not compile gives way to the next, and the last to IREE's default."""
    offered = builds.recipes()
    while offered:
        report = proposer.for_best(builds, offered)
        for note in report.notes:
            warn(note)
        try:
            compiled = build(report.tiles)
        except CompileError as error:
            cause = explained(error, "it", builds.modules.folder)
            warn(f"warning: recipe {'+'.join(report.recipe) or 'none'} left out: {cause}")
            offered = offered[offered.index(report.recipe) + 1 :]
        else:
            return replace(compiled, proposed=compiled.tiled)
    return build(Tiles(dispatches={}))


def export_spec(
    builds: Builds, file: ModelFile, tiles: Tiles, spec: Path, strict: bool
) -> Exported:
    """Nothing is written until the stock compiler is seen to configure every dispatch alike."""
    applied = _apply(builds, tiles, None, strict)
    tiles, warnings = applied.tiles, applied.warnings
    program, script = builds.program(tiles.recipe, applied.schemes), builds.script(tiles.recipe)
    text = spec_text(program.retiled())
    wanted = {function.name: function.annotations for function in program.functions}
    model = builds.mlir(tiles.recipe, applied.schemes, build_for(builds, applied))
    del program
    _verify(builds, model, tiles, text, wanted)

    spec = spec.absolute()
    source, flags = file.path, [f"--iree-parameter-import={path}" for path in parameter_paths(file)]
    flags += [f"--iree-parameter-import-maximum-size={2**62}"] if flags else []
    if file.is_onnx or file.dims or recipes.KERNELS in tiles.recipe:
        source, flags = spec.with_suffix(".model.mlirbc"), [KEEP_F64]
    flags += ONLY_KERNELS if builds.kernel_graph(tiles.recipe) else ()
    beside = spec.with_suffix(".recipe.mlir") if script else None
    for_kernels = recipes.kernel_script(tiles.recipe)
    kernel_copy = spec.with_suffix(".kernels.mlir") if for_kernels else None
    flags += [*recipes.flags_of(tiles.recipe, beside, kernel_copy), _spec_flag(builds, spec)]
    if source != file.path:
        _copy(model, source)
    for path, copy in ((script, beside), (for_kernels, kernel_copy)):
        if path and copy and copy != file.path:
            _copy(path, copy)
    write_text(spec, text)
    return Exported(source, flags_for(builds.backend, *flags), warnings)


def _copy(source: Path, copy: Path) -> None:
    with replacing(copy) as draft:
        shutil.copyfile(source, draft)


def _spec_flag(builds: Builds, spec: Path) -> str:
    return kernel_script_flag(spec, builds.backend.configuration_pipeline)


def _apply(builds: Builds, tiles: Tiles, propose: Propose | None, strict: bool) -> Applied:
    applied = apply_tiles(builds, tiles, propose)
    if strict and applied.warnings:
        raise BadInput(f"--strict: {'; '.join(applied.warnings)}")
    return applied


def _verify(
    builds: Builds, model: Path, tiles: Tiles, text: str, wanted: dict[str, Annotations]
) -> None:
    draft, configured = (builds.modules.folder / name for name in ("spec.mlir", "exported.mlirbc"))
    draft.write_text(text)
    recipe = recipes.flags_of(tiles.recipe, builds.script(tiles.recipe))
    flags = [*recipe, _spec_flag(builds, draft), f"--compile-to={CONFIGURED}", BYTECODE, KEEP_F64]
    flags += WITHOUT_WEIGHTS
    compile_file(model, configured, flags_for(builds.backend, *flags))
    found = {function.name: function.annotations for function in Program(configured).functions}
    for name, annotations in wanted.items():
        if found.get(name) != annotations:
            raise BadInput(f"{name}: no spec can express its scheme; use `tiletune compile`")
