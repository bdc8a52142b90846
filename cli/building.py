"""Using tiles in a build: `compile`, `check`, `export` and `myrtle-script`."""

import shlex
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..models.errors import BadInput, TiletuneError
from .options import AsJson, Inputs, Mode, ModeName, Output, Reading, Seed, Strict, Where, option

if TYPE_CHECKING:
    from ..tuner.api import Tiles, Tuner, Verdict

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An MLIR or ONNX file.")]
TilesFile = Annotated[Path, typer.Argument(metavar="TILES", help="A tiles.json.")]
ModelOption = Annotated[Path, typer.Option("--model", help="The model that the tiles are for.")]


class ExportFormat(StrEnum):
    iree_spec = "iree-spec"
    gemm_params = "gemm-params"


def compile(
    model: Model,
    output: Output,
    where: Where,
    reading: Reading,
    import_tiles: Annotated[Path | None, option("--import-tiles", "Apply this tiles.json.")] = None,
    auto_tiles: Annotated[
        bool, option("--auto-tiles", "Propose for the dispatches that the file leaves out.")
    ] = False,
    mode: Mode = ModeName.auto,
    strict: Strict = False,
    emit_configured: Annotated[
        Path | None, typer.Option(help="Also write the IR that holds the applied tiles.")
    ] = None,
    inputs: Inputs = None,
    no_check: Annotated[
        bool, option("--no-check", "Leave out the comparison with the reference.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compile a model to a self-contained module, with IREE's defaults where there are no tiles."""
    from ..models.wording import threads_text
    from ..system.files import require_writable
    from .printing import print_json, warn
    from .status import working

    file = reading.model(model, inputs)
    for path in filter(None, (output, emit_configured)):
        require_writable(
            path, model, import_tiles, *file.parameters.values(), *file.inputs.values()
        )
    tuner, tiles = with_tiles(where, import_tiles) if import_tiles else (where.tuner(), None)
    with working(f"compiling {model.name}"):
        result = tuner.compile(
            file,
            output,
            tiles,
            auto_tiles=mode.value if auto_tiles else None,
            strict=strict,
            configured_ir=emit_configured,
            check=not no_check,
        )
    verdict = result.verdict
    unchecked = [str(verdict)] if verdict and verdict.status == "unchecked" else []
    for warning in (*result.warnings, *(verdict.notes if verdict else ()), *unchecked):
        warn(f"warning: {warning}")
    if as_json:
        return print_json(asdict(result) | {"verdict": verdict and verdict.to_json()})
    proposed = f" ({result.proposed} proposed)" if result.proposed else ""
    print(f"{output}: tiles set on {result.tiled} of {result.dispatches} dispatches{proposed}")
    if verdict and not unchecked:
        print(verdict)
    if result.runtime:
        threads = result.runtime.threads
        running = threads_text(threads, result.runtime.one_thread_elements)
        print(f"built for {result.cpu or 'any CPU'}, to run on {running}")
        print(f"flags for IREE's C runtime: {shlex.join(result.runtime_flags)}")
        if threads > 1 and result.runtime.caller_yields:
            print("on Linux, call it from a thread under SCHED_BATCH, as `chrt --batch 0` sets")
    return None


def check(
    tiles_file: TilesFile,
    model: ModelOption,
    where: Where,
    reading: Reading,
    seed: Seed = 0,
    inputs: Inputs = None,
    as_json: AsJson = False,
) -> None:
    """Compare a tiled model with the untuned one: here, or for results alone under an emulator."""
    from ..models.wording import speedup_text
    from .printing import print_json, warn

    tuner, tiles = with_tiles(where, tiles_file, emulate=True)
    verdicts: list[Verdict] = []
    outcome = tuner.check(reading.model(model, inputs), tiles, seed, outside=verdicts.append)
    for note in (note for verdict in verdicts for note in verdict.notes):
        warn(note)
    if as_json:
        outside = [{"name": x.reference, "settings": "1 thread", **x.to_json()} for x in verdicts]
        print_json(outcome.to_json() | {"outside": outside})
    if outcome.status != "ok":
        raise TiletuneError(f"{outcome.status}: {outcome.detail}")
    if not as_json:
        speed = f"{speedup_text(outcome.timing)}, measured" if outcome.timing else None
        print(f"same outputs; {speed or 'emulated, not timed'}")
        for verdict in verdicts:
            print(verdict)


def export(
    tiles_file: TilesFile,
    output: Output,
    where: Where,
    reading: Reading,
    model: Annotated[Path | None, typer.Option("--model", help="The model, for iree-spec.")] = None,
    dispatch: Annotated[str | None, typer.Option(help="The entry, for gemm-params.")] = None,
    _format: Annotated[
        ExportFormat, typer.Option("--format", case_sensitive=False, help="What to write.")
    ] = ExportFormat.iree_spec,
    strict: Strict = False,
    as_json: AsJson = False,
) -> None:
    """Write a spec for stock iree-compile, and print the flags to pass with it."""
    from ..system.files import require_writable
    from .printing import print_json, warn

    if _format is ExportFormat.gemm_params:
        from ..tuner.targets.snitch_gemm.params_file import export_params

        name = export_params(tiles_file, output, dispatch)
        return print_json({"dispatch": name}) if as_json else print(f"{output}: {name}")
    if model is None:
        raise BadInput("--format iree-spec needs --model")
    require_writable(output, model, tiles_file)
    tuner, tiles = with_tiles(where, tiles_file)
    file = reading.model(model)
    result = tuner.export(file, tiles, output, strict)
    for warning in result.warnings:
        warn(f"warning: {warning}")
    if result.source != file.path:
        warn(f"give iree-compile {result.source} in place of {file.name}")
    if as_json:
        return print_json({"source": str(result.source), "flags": result.flags})
    return print(shlex.join(result.flags))


def myrtle_script() -> None:
    """Print the path of a script for --iree-quidditch-myrtle."""
    from ..tuner.targets.snitch.myrtle import install_script

    print(install_script())


def with_tiles(where: Where, path: Path, **more: Any) -> tuple["Tuner", "Tiles"]:
    from ..tuner.tiles.applying import platform_of

    platform = platform_of(path)
    try:
        tuner = where.tuner(like=platform, **more)
    except BadInput as error:
        if error.field == "platform.hardware":  # No option gives that.
            raise BadInput(f"{path}: platform.{error}", error.field) from None
        raise
    return tuner, tuner.read_tiles(path)
