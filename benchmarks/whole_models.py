"""Tunes whole models, and races each against IREE's default, its best flags and ONNX Runtime."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import psutil

from benchmarks import models
from benchmarks.models import RESULTS
from benchmarks.racing import first_output, iree_runner, race, seeded_inputs, speedup
from benchmarks.tables import print_machine, print_table
from tiletune.models.job import Report
from tiletune.tuner.api import Tuner
from tiletune.tuner.building.builds import flags_for
from tiletune.tuner.ir.compiler import CompileError, compile_file
from tiletune.tuner.ir.mlir import load, walk
from tiletune.tuner.system import host
from tiletune.tuner.system.files import replacing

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


def stock_modules(builds, name):
    source = builds.modules.path(builds.model)
    convolves = any("conv_2d" in op.name for op in walk(load(source)))
    for label, flags in (STOCK | (STOCK_FOR_CONVOLUTIONS if convolves else {})).items():
        path = RESULTS / f"{name} {builds.backend.platform.device} {label}.vmfb"
        if not path.exists():
            with replacing(path) as draft:
                try:
                    compile_file(
                        source, draft, flags_for(builds.backend, "--compile-from=abi", *flags)
                    )
                except CompileError:
                    draft.write_bytes(b"")
        if path.stat().st_size:
            yield label, path


def onnx_runner(model, inputs, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would spin on after a run, on the cores that the next contender needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.path, options)
    feed = {value.name: array for value, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def compare(name, threads, figures):
    model, tuner, report = models.load(name), Tuner(threads=threads), Report(**figures["report"])
    with tuner.builds(model) as builds:
        function, inputs = seeded_inputs(builds)
        schemes = {row.signature: row.pick.scheme for row in report.rows if row.pick.scheme}
        stock = dict(stock_modules(builds, name))
        modules = stock | {"tuned": builds.module(report.recipe, schemes)}
        runners = {
            key: iree_runner(path, function, inputs, threads) for key, path in modules.items()
        }
    heat = race({label: runners[label] for label in stock}, seconds=2, least_rounds=3)
    best = min(stock, key=lambda label: median(heat[label]))
    runners = {label: runners[label] for label in ("tuned", "default", best)}
    if model.is_onnx:
        runners["onnx"] = onnx_runner(model, inputs, threads)
    times = race(runners, seconds=10)
    tuned, default = (first_output(runners[key]()).astype(float) for key in ("tuned", "default"))
    return [
        name,
        f"{median(times['tuned']) * 1e3:.1f}",
        f"{speedup(times, 'tuned', 'default'):.2f}x",
        f"{speedup(times, 'tuned', best):.2f}x ({best})",
        f"{speedup(times, 'tuned', 'onnx'):.2f}x" if model.is_onnx else "-",
        f"{np.abs(tuned - default).max() / np.abs(default).max():.0e}",
        f"{report.searched_share or 0:.0%}",
        f"{figures['seconds']:.0f} s",
        f"{figures['bytes'] / 1e9:.1f} GB",
        "+".join(report.recipe),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm", "minilm-int8"])
    parser.add_argument("--threads", type=int, default=host.cores())
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--reuse", action="store_true", help="race what an earlier run tuned")
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)

    def rows():
        for name in options.models:
            result = Path(RESULTS / f"{name}-{options.threads}-{options.budget}.json")
            if not (options.reuse and result.exists()):
                effort = [f"--threads={options.threads}", f"--budget={options.budget}"]
                tune(models.load(name), effort, result)
            yield compare(name, options.threads, json.loads(result.read_text()))

    print_machine()
    header = "model|ms|over default|over best stock flags|over ONNX Runtime|largest difference"
    print_table([*header.split("|"), "searched", "tuning", "memory", "recipe"], rows())


if __name__ == "__main__":
    main()
