"""Gives `compile` the check that suits a model's format."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial

from ...compiler.builds import Builds, Schemes
from ...compiler.iree.recipes.steps import Recipe
from ...compiler.model_file import ModelFile, real_inputs
from ...models.job import Verdict
from ...runtime.description import Build
from ...system.stopping import thread_pool
from .checking import Reference
from .stock import stock_verdict

Judge = Callable[[Recipe, Schemes, Build], Verdict | None]
"""For the module that `Builds.module` gives for the same arguments."""


@contextmanager
def judging(builds: Builds, file: ModelFile) -> Generator[Judge]:
    """The reference answers its calls while the model compiles."""
    if not file.is_onnx:
        real = real_inputs(file, builds.model, builds.modules) if file.inputs else {}
        yield partial(stock_verdict, builds, file, real)
        return
    reference = Reference(builds, file)
    with thread_pool(1) as pool:
        sampled = pool.submit(lambda: reference.samples)

        def judge(recipe: Recipe, schemes: Schemes, build: Build) -> Verdict:
            sampled.result()
            return reference.verdict(recipe, schemes, build)

        yield judge
