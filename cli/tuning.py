"""`inspect`, `tune` and `propose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import (
    AsJson,
    Checkout,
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
    from ..tuner.api import Subject

_TILES = Path("tiles.json")


def _require_output(output: Path, subject: "Subject", where: Where) -> None:
    """A tiles file may be updated in place, but no other input may be replaced."""
    from ..db.database import sqlite_file
    from ..tuner.api import ModelFile
    from ..tuner.system.files import require_writable
    from ..tuner.system.settings import Settings

    inputs = [sqlite_file(where.db or Settings().database)]
    if isinstance(subject, ModelFile):
        inputs += [subject.path, *subject.parameters.values(), *subject.inputs.values()]
    require_writable(output, *inputs)


def inspect(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    recipe: RecipeName = None,
    as_json: AsJson = False,
) -> None:
    """List a model's dispatches, with their calls and signatures."""
    from .printing import print_json, print_table

    tuner = where.tuner()
    dispatches = tuner.inspect(reading.subject(tuner, subjects), recipe_of(recipe) or ())
    if as_json:
        keys = (d.signature.key if d.signature else None for d in dispatches)
        rows = ({"signature": None, **d.to_json()} for d in dispatches)
        return print_json([row | {"key": key} for row, key in zip(rows, keys, strict=True)])
    return print_table(
        ["dispatch", "calls", "signature", "ops", "keeps its default because"],
        (
            [d.name, d.calls, *([s.summary, s.ops_text] if (s := d.signature) else "--"), d.reason]
            for d in dispatches
        ),
    )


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
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=FILE.npy", help="A real input for the model."),
    ] = None,
    upload: Annotated[bool, option("--upload", "Send --server the model itself.")] = False,
    quidditch: Checkout = None,
    as_json: AsJson = False,
) -> None:
    """Search for fast tiles, prove them right and faster, and write them as JSON."""
    from ..tuner.api import Effort, Interrupted
    from ..tuner.system import host
    from .printing import print_report, progress_bar, warn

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
            warn(f"wrote the best so far to {output}, without the whole-model check")
        raise
    tuner.write_tiles(report.tiles, output)
    print_report(report, as_json, shown)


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
    as_json: AsJson = False,
) -> None:
    """Write tiles without timing anything: the stored best, else the cost model's."""
    from .printing import print_report

    tuner = where.tuner()
    subject = reading.subject(tuner, subjects)
    _require_output(output, subject, where)
    imported = tuner.read_tiles(import_tiles) if import_tiles else None
    report = tuner.propose(subject, mode.value, recipe_of(recipe), imported)
    tuner.write_tiles(report.tiles, output)
    print_report(report, as_json)
