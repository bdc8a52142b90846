"""Builds a model with and without its tiles, and has a child process race the builds."""

import sys

from ...models.errors import BadInput, TiletuneError
from ...models.tiles import Tiles
from ...runtime.device import Options
from ..building.builds import Builds
from ..ir.mlir import load
from ..measuring.race import Entrant, Race, RaceResult
from ..reading import onnx_runtime
from ..reading.entry import entry_name
from ..reading.model_file import ModelFile
from ..system.children import Limits, run
from ..system.machine_lock import machine_lock
from ..tiles.applying import tiled_program
from ..tiles.deployment import build_for

_SETTING_UP_S = 1800
# NumPy's thread pool would spin beside the model that is being timed.
_QUIET = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def compare_builds(
    builds: Builds, file: ModelFile, tiles: Tiles, seconds: float, seed: int
) -> RaceResult:
    race, notes = _race(builds, file, tiles, seed)
    stock = Options(race.threads, allocator="heap", worker_spin_us=0, caller_yields=False)
    default = Entrant(module=builds.module((), {}), options=stock)
    if file.is_onnx and race.onnx is None:
        notes.append("ONNX Runtime is not in the race; `pip install onnxruntime` adds it")
    with machine_lock():
        result = _hold(race.model_copy(update={"default": default, "seconds": seconds}))
    return result.model_copy(update={"notes": (*notes, *result.notes)})


def second_opinion(builds: Builds, file: ModelFile, tiles: Tiles, seed: int) -> RaceResult | None:
    """The difference from ONNX Runtime, untimed. It can show a fault in the import itself."""
    if not file.is_onnx or not onnx_runtime.is_installed() or builds.backend.machine().tools:
        return None
    return _hold(_race(builds, file, tiles, seed)[0])


def _race(builds: Builds, file: ModelFile, tiles: Tiles, seed: int) -> tuple[Race, list[str]]:
    (program, applied), platform = tiled_program(builds, tiles, None), builds.backend.platform
    schemes, notes = applied.schemes, [f"warning: {text}" for text in applied.warnings]
    options = build_for(program, tiles, platform).options
    del program, applied
    if options is None:
        raise BadInput("only builds for a CPU can be compared; `tiletune check` times the others")
    race = Race(
        tuned=Entrant(module=builds.module(tiles.recipe, schemes), options=options),
        function=entry_name(load(builds.modules.path(builds.model)), file.function),
        onnx=file.path if file.is_onnx and onnx_runtime.is_installed() else None,
        inputs=file.inputs,
        threads=platform.threads,
        seed=seed,
    )
    return race, notes


def _hold(race: Race) -> RaceResult:
    command = [sys.executable, "-P", "-m", Race.__module__, race.model_dump_json()]
    ending = run(command, Limits(_SETTING_UP_S + 2 * race.seconds), environment=_QUIET)
    if ending.code == 2:
        raise BadInput(ending.output.splitlines()[-1])
    if ending.status != "ok":
        raise TiletuneError(f"the model did not run: {ending.cause}")
    return RaceResult.model_validate_json(ending.output.splitlines()[-1])
