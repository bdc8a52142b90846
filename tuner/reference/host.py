"""The build that stands in for one that this machine cannot run."""

from dataclasses import replace

from ...compiler.backend import flags_for
from ...compiler.builds import Builds, Schemes
from ...compiler.iree.code_target import code_target
from ...compiler.iree.recipes.steps import KERNELS, Recipe, graph_steps
from ...models.platform import PartialPlatform
from ...runtime import processor
from ..targets.registry import resolve, target_for


def runs_here(builds: Builds) -> bool:
    needs = code_target(tuple(flags_for(builds.backend)))
    return needs is not None and processor.obstacle(needs) is None


def on_the_host(builds: Builds, recipe: Recipe, schemes: Schemes) -> tuple[Builds, Recipe, Schemes]:
    """This machine's build of the same model, with those of the schemes that are legal here."""
    threads = builds.backend.platform.threads if builds.backend.processor else None
    backend = target_for(resolve(PartialPlatform(threads=threads))).backend
    here = replace(builds, backend=backend)
    if KERNELS not in recipe:
        return here, (), {}
    legal = {
        x.signature.key: scheme
        for x in here.dispatches(graph_steps(recipe))
        if x.signature and x.signature.kernel and (scheme := schemes.get(x.signature.key))
        if not backend.space.violation(x.signature, backend.space.parse(scheme))
    }
    return here, graph_steps(recipe), legal
