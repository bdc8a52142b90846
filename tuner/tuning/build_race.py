"""Builds a model with and without its tiles, and has a child process race the builds."""

import sys

from ...compiler.builds import Builds, Schemes
from ...compiler.model_file import ModelFile
from ...models.errors import BadInput, TiletuneError
from ...models.job import Report, Row
from ...models.tiles import Pick, Tiles
from ...models.typical import Case
from ...models.work import ModelWork, Source, scaled
from ...system.children import Limits, run
from ...system.machine_lock import machine_lock
from ..measuring import onnx_runtime
from ..measuring.comparing import NO_NUMPY_THREADS
from ..measuring.devices import runtime_of
from ..measuring.race import Entrant, Race, RaceResult
from ..measuring.whole_models import measure_builds
from ..reference.checking import Reference
from ..tiles.applying import Applied, apply_tiles
from ..tiles.deployment import build_for
from .explaining import rates_for
from .whole_model import build_of

_SETTING_UP_S = 1800


def compare_builds(
    builds: Builds, file: ModelFile, tiles: Tiles, seconds: float, seed: int
) -> RaceResult:
    race, applied, notes = _race(builds, file, tiles, seed)
    default = Entrant.stock(builds.module((), {}), race.threads)
    if file.is_onnx and race.onnx is None:
        notes.append("ONNX Runtime is not in the race; `pip install onnxruntime` adds it")
    dynamic = builds.dynamic_sizes()
    # Real inputs have sizes of their own.
    cases = dynamic.cases if dynamic.cases and not file.inputs else (race.sizes,)
    each = {"default": default, "seconds": seconds / len(cases)}
    reference = Reference(builds, file, seed, for_timing=True) if file.is_onnx else None

    def valid_inputs(case: Case) -> dict[int, str]:
        return reference.valid_inputs(None if file.inputs else case) if reference else {}

    def at(case: Case) -> Race:
        names = [spec.name for spec in builds.source.interface(file.function).inputs]
        files = {names[i]: builds.modules.path(x) for i, x in valid_inputs(case).items()}
        return race.model_copy(update=each | {"sizes": case, "inputs": files or file.inputs})

    with machine_lock():
        results = [_hold(at(case)) for case in cases]
        result = results[cases.index(race.sizes)]
        report = (
            None
            if dynamic.cases and file.inputs
            else _by_layer(
                builds, applied.tiles, applied.schemes, race, result, valid_inputs(race.sizes)
            )
        )
    notes += [note for each_result in results for note in each_result.notes]
    by_size = tuple(results) if len(results) > 1 else ()
    found = {"notes": tuple(dict.fromkeys(notes)), "by_size": by_size, "report": report}
    return result.model_copy(update=found)


def _by_layer(
    builds: Builds,
    tiles: Tiles,
    schemes: Schemes,
    race: Race,
    result: RaceResult,
    inputs: dict[int, str],
) -> Report | None:
    """Profiles the tuned build, at the sizes that it is tuned for."""
    backend, platform = builds.backend, builds.backend.platform
    runtime = runtime_of(race.tuned.options)
    sources: dict[str | None, Source] = {
        entry.signature: entry.source for entry in tiles.dispatches.values()
    }
    picks = {key: Pick(scheme=x, source=sources.get(key, "imported")) for key, x in schemes.items()}
    work = ModelWork(
        platform=platform,
        module=builds.model,
        function=builds.function,
        candidates=(build_of(tiles.recipe, picks, runtime),),
        inputs=inputs,
        vouched=(tiles.recipe,),
        rounds=0,
        profile=True,
    )
    [outcome] = measure_builds(backend, work, builds.modules)
    if not outcome.profile:
        return None
    profile = scaled(outcome.profile, outcome.profiled_run, result.tuned.seconds)
    rows: list[Row] = []
    for number, dispatch in enumerate(builds.dispatches(tiles.recipe)):
        pick = picks.get(dispatch.signature.key) if dispatch.signature else None
        row = Row.of(dispatch, number, pick or Pick(reason=dispatch.reason))
        rows.append(row.model_copy(update={"seconds_after": profile.get(row.name)}))
    timing = result.others[0].timing
    report = Report(
        platform=platform,
        recipe=tiles.recipe,
        runtime=runtime,
        timing=timing and timing.model_copy(update={"seconds": result.tuned.seconds}),
        rows=tuple(rows),
        timed_in_model=True,
    )
    threads = race.tuned.options.threads_for(race.sizes.elements)
    return report.model_copy(update={"rates": rates_for(backend, report, threads)})


def _race(
    builds: Builds, file: ModelFile, tiles: Tiles, seed: int
) -> tuple[Race, Applied, list[str]]:
    applied, platform = apply_tiles(builds, tiles, None), builds.backend.platform
    schemes, notes = applied.schemes, [f"warning: {text}" for text in applied.warnings]
    options = build_for(builds, applied).options
    if options is None:
        raise BadInput("only builds for a CPU can be compared; `tiletune check` times the others")
    race = Race(
        tuned=Entrant(module=builds.module(applied.tiles.recipe, schemes), options=options),
        function=builds.source.entry(file.function).name,
        onnx=file.path if file.is_onnx and onnx_runtime.is_installed() else None,
        inputs=file.inputs,
        threads=platform.threads,
        seed=seed,
        sizes=builds.dynamic_sizes().tuned,
    )
    return race, applied, notes


def _hold(race: Race) -> RaceResult:
    command = [sys.executable, "-P", "-m", Race.__module__, race.model_dump_json()]
    ending = run(command, Limits(_SETTING_UP_S + 2 * race.seconds), environment=NO_NUMPY_THREADS)
    if ending.code == 2:
        raise BadInput(ending.output.splitlines()[-1])
    if ending.status != "ok":
        raise TiletuneError(f"the model did not run: {ending.cause}")
    return RaceResult.model_validate_json(ending.output.splitlines()[-1])
