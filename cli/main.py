"""The `tiletune` command. Commands import what they need when they run, so that help is quick."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from ..models.errors import BadInput, TiletuneError
from ..system.memory import OBJECTS_BETWEEN_COLLECTIONS
from ..system.operating_system import require_posix
from . import analysis, building, executing, pruning, running, serving, stored, tuning
from .options import expand_groups, iree_flags

app = typer.Typer(
    help="Tune the tile sizes of IREE programs. Commands that read a model take `-- IREE_FLAGS`.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    tuning.inspect,
    tuning.tune,
    tuning.propose,
    building.compile,
    building.export,
    building.check,
    running.run,
    running.compare,
    analysis.estimate,
    analysis.sweep,
    analysis.import_csv,
    building.myrtle_script,
    stored.calibrate,
    stored.revalidate,
    pruning.prune,
    serving.serve,
    serving.worker,
    serving.workers,
):
    app.command()(expand_groups(command))
app.command("exec", context_settings=executing.PASSES_WORDS_ON)(executing.execute)
app.add_typer(stored.schemes, name="schemes")
app.add_typer(serving.token, name="token")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tiletune {version('tiletune')} (IREE {version('iree-base-compiler')})")
        raise typer.Exit


@app.callback()
def _options(  # pyright: ignore[reportUnusedFunction]
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    require_posix()


def main() -> None:
    arguments = sys.argv[1:]
    has_flags = "--" in arguments and arguments[0] != "exec"
    cut = arguments.index("--") if has_flags else len(arguments)
    iree_flags.set(tuple(arguments[cut + 1 :]))
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments[:cut], prog_name="tiletune")
    except BadInput as error:
        _fail(error, 2)
    except (TiletuneError, OSError) as error:
        _fail(error, 1)
    except SystemExit as ending:
        # Typer turns Ctrl-C into 130, but every failure of ours is 1.
        sys.exit(1 if ending.code == 130 else ending.code)


def _fail(error: Exception, code: int) -> NoReturn:
    print(f"tiletune: error: {error}", file=sys.stderr)
    sys.exit(code)
