"""Checks and times a model with a tiles file against the untuned one."""

from ...compiler.builds import Builds
from ...compiler.iree.program import Function
from ...models.tiles import Tiles
from ...models.values import Json, digest
from ...models.work import Build, ModelWork, Outcome
from ..search.runner import LocalRunner
from ..targets.target import Target
from ..tiles.applying import apply_tiles
from .whole_model import ModelTimer


def check_model(target: Target, builds: Builds, tiles: Tiles, seed: int) -> Outcome:
    emulated = target.backend.machine().emulated
    applied = apply_tiles(builds, tiles, None)
    schemes, trial, tiles = applied.schemes, digest(tiles.to_json()), applied.tiles
    program = builds.program(tiles.recipe, schemes) if emulated else None
    for function in program.functions if program else ():
        if reason := target.backend.cannot_check(function.annotations):
            key, substitute = (
                function.signature.key if function.signature else "",
                _substitute(target, function),
            )
            if key in schemes or substitute is None:
                return Outcome(trial=trial, status="unchecked", detail=f"{function.name}: {reason}")
            schemes[key] = substitute
    del program
    runtime = tiles.runtime and tiles.runtime.on_at_most(target.platform.threads)
    build = Build(trial=trial, recipe=tiles.recipe, schemes=schemes, runtime=runtime)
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
    timer = ModelTimer(runner, work)
    first = timer.time_once(build)
    return timer.compare([build])[0] if first.status == "ok" else first


def _substitute(target: Target, function: Function) -> Json | None:
    """Returns a scheme that an emulator can run, in place of IREE's default."""
    options = function.signature and target.space.shortlist(function.signature)
    return options[0].to_json() if options else None
