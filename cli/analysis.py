"""How time depends on tiles: `estimate`, `sweep` and `import-csv`."""

from contextlib import nullcontext
from dataclasses import dataclass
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
    option,
    recipe_of,
)

if TYPE_CHECKING:
    from ..models.values import Json

TileSizes = Annotated[
    list[str] | None, typer.Option("--tiles", metavar="M,N,K", help="One size a loop; repeat it.")
]
DispatchName = Annotated[
    str | None, typer.Option("--dispatch", help="Which one, if there are several.")
]


@dataclass(frozen=True)
class Choices:
    loop_order: Annotated[
        str | None,
        typer.Option(metavar="K,M,N", help="Loops by letter or number, outermost first."),
    ] = None
    dual_buffer: Annotated[
        bool | None,
        typer.Option("--dual-buffer/--no-dual-buffer", help="For snitch; on by default."),
    ] = None

    def fields(self) -> "Json":
        from ..models.spelling import loop_order_of

        order = loop_order_of(self.loop_order) if self.loop_order else None
        given = {"loop-order": order, "dual-buffer": self.dual_buffer}
        return {name: value for name, value in given.items() if value is not None}


def estimate(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    choices: Choices,
    tiles: TileSizes = None,
    dispatch: DispatchName = None,
    mode: Mode = ModeName.auto,
    as_json: AsJson = False,
    recipe: RecipeName = None,
) -> None:
    """Predict the cycles of some tiles, and explain each figure."""
    from ..models.spelling import tiles_of
    from ..tuner.advice.advisor import Advisor
    from ..tuner.analysis.estimates import estimates
    from .printing import print_json, print_table, warn

    tuner = where.tuner()
    sizes = [tiles_of(text) for text in tiles or ()]
    dispatches = tuner.inspect(reading.subject(tuner, subjects), recipe_of(recipe) or ())
    advisor = Advisor(tuner.target, tuner.store, mode.value)
    found = estimates(advisor, dispatches, dispatch, sizes, choices.fields())
    if as_json:
        return print_json([x.model_dump(mode="json") for x in found])
    for warning in dict.fromkeys(x.warning for x in found if x.warning):
        warn(f"warning: {warning}")
    parts = list(dict.fromkeys(name for x in found for name in x.terms | x.usage))
    return print_table(
        ["tiles", "predicted cycles", *parts, "does not fit because"],
        (
            [",".join(map(str, x.tiles)), x.cycles, *map((x.terms | x.usage).get, parts), x.reason]
            for x in found
        ),
    )


def sweep(
    subjects: Subjects,
    where: Where,
    reading: Reading,
    choices: Choices,
    output: Output = Path("sweep.csv"),
    dispatch: DispatchName = None,
    tiles: TileSizes = None,
    trials: Annotated[
        int, option("--trials", "Without --tiles, how many to spread over the space.", min=1)
    ] = 32,
    plot: Annotated[
        Path | None, typer.Option(help="An HTML page; by default beside the CSV.")
    ] = None,
    recipe: RecipeName = None,
    seed: Seed = 0,
    checkout: Checkout = None,
) -> None:
    """Vary one dispatch's tiles while the rest stay fixed; write a CSV and a plot. It resumes."""
    from ..db.database import sqlite_file
    from ..models.spelling import tiles_of
    from ..system.files import require_writable
    from ..system.settings import Settings
    from ..tuner.analysis.sweeps import SweepPlan, run_sweep
    from ..tuner.api import ModelFile
    from ..tuner.targets.registry import target_for
    from .printing import progress_bar

    plot = plot or output.with_suffix(".html")
    tuner = where.tuner(quidditch=checkout)
    sizes = [tiles_of(text) for text in tiles or ()]
    plan = SweepPlan(dispatch, sizes, choices.fields(), trials, recipe_of(recipe) or (), seed)
    subject = reading.subject(tuner, subjects)
    inputs = [sqlite_file(where.db or Settings().database), Path(subjects[0])]
    inputs += subject.parameters.values() if isinstance(subject, ModelFile) else ()
    require_writable(output, *inputs)
    require_writable(plot, output, *inputs)
    target = target_for(tuner.platform, tuner.options_for(subject))
    target.require_timing()
    is_model = isinstance(subject, ModelFile)
    with (
        progress_bar() as listener,
        tuner.builds(subject) if is_model else nullcontext(tuner.inspect(subject)) as source,
    ):
        count = run_sweep(target, tuner.store, source, plan, output, plot, listener)
    print(f"{output}: {count} tiles, {tuner.target.source}; plot in {plot}")


def import_csv(
    file: Annotated[Path, typer.Argument(help="Columns: dispatch, tiles, and cycles or speedup.")],
    where: Where,
) -> None:
    """Store measurements from a CSV, so that the cost models learn from them."""
    from ..tuner.analysis.measurements import import_measurements
    from .printing import warn

    tuner = where.tuner()
    imported = import_measurements(tuner.target, tuner.store, file)
    for note in imported.notes:
        warn(note)
    print(f"{file}: {imported.stored} new measurements of {imported.dispatches} dispatches")
