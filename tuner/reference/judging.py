"""Gives `compile` the check that suits a model's format, with its slow parts beside the build."""

from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...compiler.builds import Builds, Schemes
from ...compiler.exposing import ExposingBuilds
from ...compiler.iree.recipes.steps import Recipe
from ...compiler.model_file import ModelFile, real_inputs
from ...models.job import Verdict
from ...runtime.description import BuildInfo
from ...system import host
from ...system.stopping import thread_pool
from ..measuring.whole_models import is_large
from .checking import Reference
from .host import runs_here
from .stock import stock_verdict

Judge = Callable[[Recipe, Schemes, BuildInfo], Verdict | None]
"""Builds the module that `Builds.module` gives for the same arguments, and checks it."""


@contextmanager
def judging(builds: Builds, file: ModelFile) -> Generator[Judge]:
    if not file.is_onnx:
        real = real_inputs(file, builds.model, builds.modules) if file.inputs else {}
        yield partial(_after_building, builds, partial(stock_verdict, builds, file, real))
        return
    reference = Reference(builds, file)
    # A model that quantizes its activations nearly always has its layers compared.
    builds_both = builds.source.traits.quantizes and host.cores() > 1 and not is_large(builds)
    with thread_pool(2) as pool:
        sampled = pool.submit(lambda: reference.samples)

        def judge(recipe: Recipe, schemes: Schemes, build: BuildInfo) -> Verdict:
            pending: list[Future[Any]] = [sampled]
            if builds_both and runs_here(builds):
                exposing = ExposingBuilds.of(builds, recipe)
                pending.append(pool.submit(exposing.module, recipe, schemes))
            builds.module(recipe, schemes, build)
            wait(pending)
            return reference.verdict(recipe, schemes, build)

        yield judge


def _after_building(
    builds: Builds, judge: Judge, recipe: Recipe, schemes: Schemes, build: BuildInfo
) -> Verdict | None:
    """A module that does not compile is an error, and no reason to leave it unchecked."""
    builds.module(recipe, schemes, build)
    return judge(recipe, schemes, build)
