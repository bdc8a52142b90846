"""Running what was built: `run` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from ..models.spelling import pairs_of
from .building import Model, with_tiles
from .options import AsJson, Reading, Seed, Where, duration, option
from .tuning import EveryRow, build_command, model_words, with_flags

Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", help="An input, by name or position.", metavar="NAME=FILE.npy"),
]


def run(
    module: Annotated[Path, typer.Argument(metavar="MODULE", help="A compiled .vmfb file.")],
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz file.")
    ] = None,
    random_inputs: Annotated[
        bool, typer.Option("--random-inputs", help="Make up the inputs that are not given.")
    ] = False,
    threads: Annotated[
        int | None, option("--threads", "By default, what it was built for.", min=1, max=1024)
    ] = None,
    function: Annotated[str | None, option("--function", "The entry point.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run a compiled module once."""
    from ..system.files import require_writable
    from ..tuner.measuring.single_run import run_once, save_arrays, summary
    from .printing import print_json, print_table

    files = {n: Path(f) for n, f in pairs_of(inputs or (), "--input", "NAME=FILE.npy").items()}
    if output:
        require_writable(output, module, *files.values())
    results = run_once(module, files, function, threads, seed if random_inputs else None)
    if output:
        save_arrays(results, output)
    if as_json:
        described = ((name, x.dtype.name, x.shape) for name, x in results.items())
        return print_json([{"name": n, "type": t, "shape": shape} for n, t, shape in described])
    rows = ((name, x.dtype, x.shape, summary(x)) for name, x in results.items())
    return print_table(("output", "type", "shape", "values"), rows)


def compare(
    model: Model,
    where: Where,
    reading: Reading,
    import_tiles: Annotated[
        Path | None, option("--import-tiles", "The tiles.json; without it, what `propose` gives.")
    ] = None,
    inputs: Inputs = None,
    seconds: Annotated[
        float, typer.Option("--time", help="How long to race.", parser=duration, metavar="TIME")
    ] = "10s",  # pyright: ignore[reportArgumentType]
    seed: Seed = 0,
    every_row: EveryRow = False,
    as_json: AsJson = False,
) -> None:
    """Race IREE's default, the tuned build and, for an ONNX model, ONNX Runtime and OpenVINO."""
    from .printing import print_json, warn
    from .reports import print_next, print_race
    from .status import working

    file = reading.model(model, inputs)
    tuner, tiles = with_tiles(where, import_tiles) if import_tiles else (where.tuner(), None)
    with working(f"building and racing {file.name}"):
        result = tuner.compare(file, tiles or tuner.propose(file).tiles, seconds, seed)
    for note in result.notes:
        warn(note)
    if as_json:
        return print_json(result.to_json())
    print_race(result, every_row)
    print(f"platform: {tuner.platform}")
    words = model_words(file, model)
    if import_tiles:
        return print_next(build_command(tuner, words, import_tiles))
    threads = [f"--threads={where.threads}"] if where.threads else []
    return print_next(with_flags(tuner, ["tiletune", "tune", *words, *threads]))
