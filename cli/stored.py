"""Looking after the store: `calibrate`, `revalidate`, and `schemes export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from ..models.errors import BadInput, TiletuneError
from .options import AsJson, Checkout, Db, Output, Seed, Where, duration, open_store, option

schemes = typer.Typer(help="Move stored schemes between installations.", no_args_is_help=True)


def calibrate(
    where: Where,
    budget: Annotated[
        float | None,
        option("--budget", "Wall time; 60s by default.", parser=duration, metavar="TIME"),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure the processor and time seeded layers, so that proposals suit this machine."""
    from .printing import print_json, progress_bar

    if where.server:
        raise BadInput("calibrate times this machine into its own store; leave out --server")
    tuner = where.tuner()
    with progress_bar() as listener:
        result = tuner.calibrate(budget, seed, listener)
    if as_json:
        return print_json(result.to_json())
    for name, (described, measured) in result.corrections.items():
        print(f"the hardware's {name} is {measured}, measured, and not {described} as described")
    print(f"{result.trials} trials of {result.layers} seeded layers are stored")
    return print(f"proposals for kernels on {tuner.platform} now use {result.mode}")


def revalidate(
    target: Annotated[str | None, option("--target", "Only this target's winners.")] = None,
    retune: Annotated[
        bool, option("--retune", "Queue a search, for the service, for each retired scheme.")
    ] = False,
    quidditch: Checkout = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Check and time stored winners under the installed compiler. Exits with 1 on a regression."""
    from ..tuner.upkeep import revalidation
    from .printing import print_json, print_table, progress_bar

    with progress_bar() as listener:
        results = revalidation.revalidate(open_store(db), target, retune, quidditch, listener)
    if as_json:
        print_json([result.to_json() for result in results])
    else:
        print_table(
            ["dispatch", "platform", "verdict", "was", "now", "detail"],
            ([x.summary, x.platform, x.verdict, x.was, x.now, x.detail] for x in results),
        )
    if regressions := sum(result.verdict == "retired" for result in results):
        raise TiletuneError(
            f"{regressions} of {len(results)} schemes no longer win, and are retired"
        )


@schemes.command("export")
def export_schemes(output: Output, db: Db = None) -> None:
    """Write every stored winner to a JSON file."""
    from ..db.database import sqlite_file
    from ..system.files import require_writable, write_json
    from ..system.settings import Settings
    from ..tuner.upkeep.archive import export_archive

    require_writable(output, sqlite_file(db or Settings().database))
    archive = export_archive(open_store(db))
    write_json(output, archive.to_json())
    print(f"{output}: {len(archive.schemes)} schemes")


@schemes.command("import")
def import_schemes(
    file: Annotated[Path, typer.Argument(help="From `tiletune schemes export`.")], db: Db = None
) -> None:
    """Store the winners of another installation, where this one has no verdict of its own."""
    from ..tuner.upkeep.archive import import_archive, read_archive

    archive = read_archive(file)
    print(f"{file}: {import_archive(open_store(db), archive)} of {len(archive.schemes)} are new")
