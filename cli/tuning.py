"""`inspect`, `tune` and `propose`."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..models.errors import BadInput
from .options import (
    AsJson,
    Checkout,
    Inputs,
    Mode,
    ModeName,
    Output,
    Reading,
    RecipeName,
    Seed,
    Subjects,
    Where,
    duration,
    option,
    recipe_of,
)

if TYPE_CHECKING:
    from ..models.job import Report
    from ..tuner.api import ModelFile, Subject, Tuner

_TILES = Path("tiles.json")

EveryRow = Annotated[
    bool, typer.Option("--all", help="List every layer, with its dispatch's name.")
]


def model_words(model: "ModelFile", typed: str | Path) -> list[str]:
    """The model and its options in a command, with files as they are found from here."""
    options = model.model_copy(update={"name": str(typed), "parameters": {}}).arguments()
    return options + [f"--parameters={scope}={file}" for scope, file in model.parameters.items()]


def with_flags(tuner: "Tuner", command: list[str]) -> list[str]:
    return [*command, "--", *tuner.options.flags] if tuner.options.flags else command


def build_command(tuner: "Tuner", model: list[str], tiles: Path) -> list[str]:
    """The command, or the flags, with which a build uses the tiles file."""
    words = tuner.target.import_command(model)
    own = [x if x in model else x.replace(_TILES.name, str(tiles)) for x in words]
    return with_flags(tuner, own)


def _model_words(subject: "Subject", typed: list[str]) -> list[str]:
    from ..tuner.api import ModelFile

    return model_words(subject, typed[0]) if isinstance(subject, ModelFile) else ["MODEL"]


def _print_result(
    report: "Report", command: list[str], as_json: bool, every_row: bool, shown: Collection[str]
) -> None:
    from .printing import print_json, warn
    from .reports import print_next, print_report

    for note in report.notes:
        if note not in shown:
            warn(note)
    if as_json:
        return print_json(report.to_json())
    print_report(report, every_row)
    return print_next(command)


def _require_output(output: Path, subject: "Subject", where: Where) -> None:
    """A tiles file may be updated in place, but no other input may be replaced."""
    from ..db.database import sqlite_file
    from ..system.files import require_writable
    from ..system.settings import Settings
    from ..tuner.api import ModelFile

    inputs = [sqlite_file(where.db or Settings().database)]
    if isinstance(subject, ModelFile):
        inputs += [subject.path, *subject.parameters.values(), *subject.inputs.values()]
    require_writable(output, *inputs)


def inspect(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    recipe: RecipeName = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the graph after the passes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List a model's layers, with the dispatches that compute them."""
    from ..tuner.api import ModelFile
    from .printing import print_json
    from .reports import print_dispatches, print_next

    tuner = where.tuner()
    subject = reading.subject(tuner, subjects)
    if graph:
        if not isinstance(subject, ModelFile):
            raise BadInput(f"{subjects[0]}: --graph needs a model's file")
        text = tuner.graph(subject, recipe_of(recipe))
        return print_json({"graph": text}) if as_json else print(text)
    dispatches = tuner.inspect(subject, recipe_of(recipe) or ())
    if as_json:
        keys = (d.signature.key if d.signature else None for d in dispatches)
        rows = ({"signature": None, **d.to_json()} for d in dispatches)
        return print_json([row | {"key": key} for row, key in zip(rows, keys, strict=True)])
    print_dispatches(dispatches)
    words = model_words(subject, subjects[0]) if isinstance(subject, ModelFile) else subjects
    given = {"target": where.target, "device": where.device, "threads": where.threads}
    platform = [f"--{name}={value}" for name, value in given.items() if value]
    return print_next(with_flags(tuner, ["tiletune", "tune", *words, *platform]))


def tune(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    output: Output = _TILES,
    budget: Annotated[
        float | None,
        option(
            "--budget", "Wall time, as 90s or 5m (the default).", parser=duration, metavar="TIME"
        ),
    ] = None,
    trials: Annotated[int | None, option("--trials", "Trials for each dispatch.", min=1)] = None,
    seed: Seed = 0,
    search_on: Annotated[bool, option("--search-on", "Go on with a tuned model.")] = False,
    recipe: RecipeName = None,
    inputs: Inputs = None,
    upload: Annotated[bool, option("--upload", "Send --server the model itself.")] = False,
    quidditch: Checkout = None,
    every_row: EveryRow = False,
    as_json: AsJson = False,
) -> None:
    """Search for fast tiles, prove them right and faster, and write them as JSON."""
    from ..system import host
    from ..tuner.api import Effort, Interrupted
    from .printing import progress_bar, warn

    tuner = where.tuner(quidditch=quidditch)
    subject = reading.subject(tuner, subjects, inputs)
    _require_output(output, subject, where)
    effort = Effort(budget_s=budget, trials=trials, seed=seed, search_on=search_on)
    shown: set[str] = set()
    try:
        with progress_bar(shown) as listener:
            report = tuner.tune(
                subject,
                effort,
                recipe=recipe_of(recipe),
                upload=upload,
                listener=listener,
                spent_s=host.process_age(),
            )
    except Interrupted as interruption:
        if interruption.report:
            tuner.write_tiles(interruption.report.tiles, output)
            unchecked = "" if interruption.report.check else ", without the whole-model check"
            warn(f"wrote the best so far to {output}{unchecked}")
        raise
    tuner.write_tiles(report.tiles, output)
    command = build_command(tuner, _model_words(subject, subjects), output)
    _print_result(report, command, as_json, every_row, shown)


def propose(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    output: Output = _TILES,
    mode: Mode = ModeName.auto,
    import_tiles: Annotated[
        Path | None, option("--import-tiles", "A tiles file whose entries win over proposals.")
    ] = None,
    recipe: RecipeName = None,
    every_row: EveryRow = False,
    as_json: AsJson = False,
) -> None:
    """Write tiles without timing anything: the stored best, else the cost model's."""
    tuner = where.tuner()
    subject = reading.subject(tuner, subjects)
    _require_output(output, subject, where)
    imported = tuner.read_tiles(import_tiles) if import_tiles else None
    report = tuner.propose(subject, mode.value, recipe_of(recipe), imported)
    tuner.write_tiles(report.tiles, output)
    command = build_command(tuner, _model_words(subject, subjects), output)
    _print_result(report, command, as_json, every_row, ())
