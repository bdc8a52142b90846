"""Holds a build of an MLIR model against stock IREE's untuned one."""

from collections.abc import Mapping

from ...compiler.builds import Builds, Schemes
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import Recipe
from ...compiler.model_file import ModelFile
from ...models.errors import BadInput
from ...models.job import Verdict
from ...runtime.description import BuildInfo
from ..measuring.whole_models import check_module
from .host import on_the_host, runs_here

_REFERENCE = "IREE's untuned build"
_MOST_BYTES = 2**27
_SECONDS = 30


def stock_verdict(
    builds: Builds,
    file: ModelFile,
    real: Mapping[int, str],
    recipe: Recipe,
    schemes: Schemes,
    build: BuildInfo | None,
) -> Verdict | None:
    """None for the untuned build itself. It costs a second compile, so large models go without."""
    if not recipe and not schemes:
        return None
    verdict = Verdict(status="unchecked", reference=_REFERENCE)
    if builds.modules.path(builds.model).stat().st_size > _MOST_BYTES:
        detail = "that takes long for a model of this size; `tiletune check` does it"
        return verdict.model_copy(update={"detail": detail})
    try:
        if not runs_here(builds):
            builds, recipe, schemes = on_the_host(builds, recipe, schemes)
            verdict, build = (
                verdict.model_copy(update={"through": builds.backend.platform.device}),
                None,
            )
        if not recipe and not schemes:
            raise BadInput("it cannot run here; `tiletune check` does it where it can")
        module = builds.module(recipe, schemes, build)
        result = check_module(builds, file.function, module, recipe, real, _SECONDS)
    except (BadInput, CompileError) as error:
        return verdict.model_copy(update={"detail": str(error)})
    label = "on your inputs" if real else "on seeded inputs"
    if result.status == "ok":
        return verdict.model_copy(update={"status": "agrees", "calls": (label,)})
    if result.status in ("wrong-output", "crash"):
        return verdict.model_copy(
            update={"status": "differs", "detail": f"{label}: {result.detail}"}
        )
    return verdict.model_copy(update={"detail": result.detail})
