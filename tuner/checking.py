"""Holds a tiles file against the untuned model."""

from ..models.tiles import Tiles
from ..models.values import digest
from ..models.work import Build, ModelWork, Outcome
from .applying import apply
from .ir.builds import Builds
from .ir.program import Program
from .jobs.whole_model import ModelJudge
from .runner import LocalRunner
from .targets.target import Target


def check_model(target: Target, builds: Builds, tiles: Tiles, seed: int) -> Outcome:
    emulated = target.backend.machine().emulated
    applied = apply(target.backend, Program(builds.configured(tiles.recipe)), tiles, None)
    build = Build(trial=digest(tiles.to_json()), recipe=tiles.recipe, schemes=applied.schemes)
    work = ModelWork(
        platform=target.platform,
        module=builds.model,
        function=builds.function,
        candidates=(build,),
        rounds=0,
        seed=seed,
    )
    runner = LocalRunner(target, builds.modules)
    if emulated:
        [outcome] = runner.run(work)
        return outcome
    judge = ModelJudge(runner, work)
    glance = judge.glance(build)
    return judge.compare([build])[0] if glance.status == "ok" else glance
