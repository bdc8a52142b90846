"""Prints the tables of docs/benchmarks.md from one run: `python -m benchmarks [--threads 1,2]`."""

import argparse
import subprocess
import sys

from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.measuring import thread_counts


def sections(threads):
    """Each title with its benchmark's words. Later ones race the modules that the zoo built."""
    listed = f"--threads={','.join(map(str, threads))}"
    yield "The zoo", ["zoo", listed]
    yield "The zoo, tuned", ["zoo", listed, "--keep", "--tune=3m"]
    for count in threads:
        for flags in ([], ["--wrong-hardware"]):
            yield "Proposals", ["kernel_proposals", f"--threads={count}", "--whole", *flags]
    yield "Static int8", ["zoo.static_int8", listed]
    yield "Dynamic against fixed sizes", ["zoo.fixed_sizes", listed, "--keep"]
    for count in threads:
        yield "Generating text", ["generation", f"--threads={count}", "--keep"]
    for count in threads:
        untuned = ["--proposed", "--stock=none"]
        yield "Models with fixed sizes", ["whole_models", f"--threads={count}", *untuned]
    yield "Applications", ["applications"]
    yield "Compiling", ["compile_time", MODELS["smollm2"].path()]
    yield "Compiling, as a model grows", ["compile_time"]
    yield "ONNX's operator tests", ["onnx_cases"]
    yield "Random graphs", ["random_graphs", "--count=2000"]
    yield "The service", ["queries"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=thread_counts, default=[1, 2])
    failed = []
    for title, (name, *words) in sections(parser.parse_args().threads):
        print(f"## {title}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *words]).returncode:
            failed.append(name)
    return f"these failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
