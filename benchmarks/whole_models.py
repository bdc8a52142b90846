"""Tunes whole models, and races each against IREE's default, its best flags and ONNX Runtime."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import models
from benchmarks.models import RESULTS
from benchmarks.tables import print_machine, print_table
from tiletune import runtime
from tiletune.compiler.backend import flags_for
from tiletune.compiler.iree.compiler import CompileError, compile_file
from tiletune.compiler.typical_sizes import dynamic_sizes
from tiletune.models.job import Report
from tiletune.models.typical import Case, typical_words
from tiletune.system import host
from tiletune.system.files import replacing
from tiletune.tuner.api import Tuner
from tiletune.tuner.measuring.comparing import NO_NUMPY_THREADS
from tiletune.tuner.measuring.race import Entrant, Race, RaceResult

CHANNELS_LAST = (
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(iree-preprocessing-convert-conv-to-channels-last)"
)
DATA_TILING, IM2COL = "--iree-opt-data-tiling", "--iree-global-opt-use-im2col-for-convs"
STOCK = {"default": [], "data tiling": [DATA_TILING], "O3": ["--iree-opt-level=O3"]}
STOCK_FOR_CONVOLUTIONS = {
    "channels-last": [CHANNELS_LAST],
    "channels-last, data tiling": [CHANNELS_LAST, DATA_TILING],
    "channels-last, im2col, data tiling": [CHANNELS_LAST, IM2COL, DATA_TILING],
}


def tune(model, options, result):
    """Runs the command on an empty store, and notes its wall time and peak memory."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as report:
        dims = [f"--dim={name}={size}" for name, size in model.dims.items()]
        dims += [f"--typical={words}" for words in typical_words(model.typical)]
        options = [*options, f"--db={folder}/db", "--json"]
        command = [sys.executable, "-m", "tiletune.cli", "tune", model.path, *dims, *options]
        start, peak = time.monotonic(), 0
        child = psutil.Popen([*command, f"--output={folder}/tiles.json"], stdout=report)
        while child.poll() is None:
            with suppress(psutil.Error):
                family = [child, *child.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.5)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        report.seek(0)
        figures = {"seconds": time.monotonic() - start, "bytes": peak, "report": json.load(report)}
        result.write_text(json.dumps(figures))
        shutil.copyfile(f"{folder}/db", result.with_suffix(".db"))


def stock_modules(builds, name, with_flags):
    """IREE's default, and its flags that compile. They are kept for later runs."""
    source, convolves = builds.mlir(()), builds.source.traits.convolves
    choices = STOCK | (STOCK_FOR_CONVOLUTIONS if convolves else {})
    for label in choices if with_flags else ["default"]:
        path = RESULTS / f"{name} {builds.model[:8]} {builds.backend.platform.device} {label}.vmfb"
        if not path.exists():
            flags = flags_for(builds.backend, "--compile-from=abi", *choices[label])
            with replacing(path) as draft:
                try:
                    compile_file(source, draft, flags)
                except CompileError:
                    draft.write_bytes(b"")
        if path.stat().st_size:
            yield label, path


def held(race):
    """Races as `tiletune compare` does. Also returns the share of time that the host took away."""
    command = [sys.executable, "-m", Race.__module__, race.model_dump_json()]
    environment = os.environ | NO_NUMPY_THREADS
    psutil.cpu_times_percent()
    child = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    steal = getattr(psutil.cpu_times_percent(), "steal", 0)
    if child.returncode:
        raise RuntimeError(f"the race failed with code {child.returncode}: {child.stdout.strip()}")
    result = RaceResult.model_validate_json(child.stdout.splitlines()[-1])
    for note in result.notes:
        print(note, file=sys.stderr)
    return result, steal


def against(race, module, **changes):
    """The race with a stock module in it, under IREE's own runtime options."""
    rival = Entrant.stock(module, race.threads) if module else None
    return race.model_copy(update={"default": rival, **changes})


def over_best_flags(race, stock):
    """Short heats find the best flags, and a race of its own gives the figure."""

    def speedup(label, seconds):
        result, steal = held(against(race, stock[label], onnx=None, seconds=seconds))
        return result.others[0].timing.speedup, steal

    best = min(stock, key=lambda label: speedup(label, race.seconds / 10)[0])
    figure, steal = speedup(best, race.seconds)
    return f"{figure:.2f}x ({best}; {steal:.1f}% steal)"


def cells(race, stock):
    result, steal = held(against(race, stock.get("default")))
    others = {other.name: other for other in result.others}
    default, onnx = others.get("IREE's default"), others.get("ONNX Runtime")
    peers = (onnx, others.get("OpenVINO"))

    def difference(other):
        if other is None:
            return "-"
        relative = other.difference.relative
        return other.difference if relative is None else f"{relative:.0e}"

    return [
        f"{result.tuned.seconds * 1e3:.2f} ({result.tuned.settings})",
        f"{default.timing.speedup:.2f}x" if default else "-",
        over_best_flags(race, stock) if set(stock) - {"default"} else "-",
        *(f"{x.timing.speedup:.2f}x ({x.settings})" if x else "-" for x in peers),
        difference(default),
        difference(onnx),
        f"{steal:.1f}%",
    ]


def build_tuned(name, tuner, module, options):
    """Returns the cells that tell what the tuning took."""
    model, result = models.load(name), RESULTS / f"{name}-{options.threads}-{options.budget}.json"
    if not (options.reuse and result.exists()):
        tune(model, [f"--threads={options.threads}", f"--budget={options.budget}"], result)
    figures = json.loads(result.read_text())
    report = Report(**figures["report"])
    tuner.compile(model, module, report.tiles)
    return [
        f"{report.searched_share or 0:.0%}",
        f"{figures['seconds']:.0f} s",
        f"{figures['bytes'] / 1e9:.1f} GB",
        "+".join(report.recipe),
    ]


def build_proposed(name, tuner, module, options):
    if options.reuse and module.exists():
        return ["-"]
    start = time.monotonic()
    tuner.compile(models.load(name), module, auto_tiles="auto")
    return [f"{time.monotonic() - start:.0f} s"]


def typical_cases(name, loaded):
    """The sizes at which a loaded module is raced, each after its label."""
    for case in dynamic_sizes(loaded.inputs, models.TYPICAL.get(name, {})).cases or [Case()]:
        yield f"{name} {'x'.join(map(str, case.by_name.values()))}".strip(), case


def rows_of(name, options, folder):
    """A row for each of the model's typical sizes."""
    model, kind = models.load(name), "proposed" if options.proposed else "tuned"
    module = RESULTS / f"{name}-{options.threads}-{kind}.vmfb"
    tuner = Tuner(
        threads=options.threads, db=f"{folder}/db", warn=lambda text: print(text, file=sys.stderr)
    )
    build = build_proposed if options.proposed else build_tuned
    effort = build(name, tuner, module, options)
    loaded, stock = runtime.load(module), {}
    if options.stock != "none":
        with tuner.builds(model) as builds:
            stock = dict(stock_modules(builds, name, with_flags=options.stock == "all"))
    for label, case in typical_cases(name, loaded):
        race = Race(
            tuned=Entrant(module=module, options=loaded.options),
            onnx=model.path if model.is_onnx else None,
            inputs={},
            sizes=case,
            threads=options.threads,
            seed=0,
            seconds=options.seconds,
        )
        yield [label, *cells(race, stock), *effort]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm", "minilm-int8"])
    parser.add_argument("--threads", type=int, default=host.cores())
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--seconds", type=float, default=10, help="how long each race lasts")
    parser.add_argument("--reuse", action="store_true", help="race what an earlier run built")
    parser.add_argument(
        "--proposed", action="store_true", help="race `compile --auto-tiles` on an empty store"
    )
    parser.add_argument(
        "--stock", choices=["all", "default", "none"], default="all", help="IREE's builds to race"
    )
    options = parser.parse_args()
    if unknown := sorted(set(options.models) - set(models.MODELS)):
        parser.error(f"no model {unknown[0]}; choose from {', '.join(models.MODELS)}")
    RESULTS.mkdir(parents=True, exist_ok=True)

    def rows():
        for name in options.models:
            with tempfile.TemporaryDirectory() as folder:
                yield from rows_of(name, options, Path(folder))

    print_machine()
    speeds = ["ms", "over default", "over best stock flags", "over ONNX Runtime", "over OpenVINO"]
    differences = ["difference from default", "from ONNX Runtime"]
    effort = ["compiling"] if options.proposed else ["searched", "tuning", "memory", "recipe"]
    print_table(["model", *speeds, *differences, "steal", *effort], rows())


if __name__ == "__main__":
    main()
