"""Checks and times a model with a tiles file against the untuned one, and its reference."""

from ...compiler.builds import Builds
from ...compiler.iree.program import Function
from ...models.job import Verdict
from ...models.tiles import Tiles
from ...models.values import Json, digest
from ...models.work import Build, ModelWork, Outcome
from ..reference.checking import Reference
from ..search.runner import LocalRunner
from ..targets.target import Target
from ..tiles.applying import apply_tiles
from .baseline import timer_for, verdict_on


def check_model(
    target: Target, builds: Builds, tiles: Tiles, seed: int, reference: Reference | None
) -> tuple[Outcome, Verdict | None]:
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
                return Outcome(
                    trial=trial, status="unchecked", detail=f"{function.name}: {reason}"
                ), None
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
    timer = timer_for(LocalRunner(target, builds.modules), work, reference)
    [outcome] = timer.runner.run(timer.template) if emulated else [timer.time_once(build)]
    if outcome.status == "ok" and not emulated:
        [outcome] = timer.compare([build])
    if reference is None or outcome.status not in ("ok", "unchecked", "wrong-output"):
        return outcome, None
    if (verdict := verdict_on(build, reference)).status == "differs":
        outcome = Outcome(trial=trial, status="wrong-output", detail=str(verdict)[:2000])
    return outcome, verdict


def _substitute(target: Target, function: Function) -> Json | None:
    """Returns a scheme that an emulator can run, in place of IREE's default."""
    options = function.signature and target.space.shortlist(function.signature)
    return options[0].to_json() if options else None
