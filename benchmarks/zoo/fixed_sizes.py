"""The zoo's modules with dynamic sizes, against those built for one size alone.

python -m benchmarks.zoo.fixed_sizes [MODEL...] [--threads 1,2]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.tables import print_machine, print_table
from benchmarks.zoo import measuring
from benchmarks.zoo.catalog import MODELS
from tiletune.runtime import load
from tiletune.tuner.measuring import race

ONE_OF_EACH_KIND = ["ocr-detector", "ocr-recogniser", "resnet50", "minilm", "dinov2", "wav2vec2"]


def row(name, threads, options):
    model = MODELS[name]
    dynamic = load(measuring.built(name, model.path(), threads, options.keep))
    sample = [x for x in model.samples(model.path()) if x.role == "size"][options.size]
    dims = [f"--dim={x}={size}" for x, size in measuring.sizes_of(dynamic.inputs, sample).items()]
    with tempfile.TemporaryDirectory() as folder:
        fixed = Path(folder) / "fixed.vmfb"
        if error := measuring.compile_model(model.path(), fixed, threads, *dims, "--no-check").get(
            "error"
        ):
            raise SystemExit(error)
        calls = [partial(x, **sample.feed) for x in (dynamic, load(fixed))]
    times = race.rounds([race.Racer("", "", call) for call in calls], 3)
    longer = median(a / b for a, b in zip(*times, strict=True)) - 1
    return [name, threads, sample.name, f"{longer:+.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=ONE_OF_EACH_KIND)
    parser.add_argument("--threads", type=measuring.thread_counts, default=[1])
    parser.add_argument("--size", type=int, default=1, help="which of its three, from 0")
    parser.add_argument("--keep", action="store_true", help="use the modules of an earlier run")
    options = parser.parse_args()
    print_machine()
    pairs = ((name, threads) for threads in options.threads for name in options.names)
    header = ["model", "threads", "input", "time with dynamic sizes"]
    print_table(header, (row(*pair, options) for pair in pairs))


if __name__ == "__main__":
    main()
