"""Compiles, checks and races the zoo: `python -m benchmarks.zoo [names] [--threads 1,2]`."""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from math import inf
from pathlib import Path
from statistics import geometric_mean

from benchmarks.tables import machine, print_machine, print_table
from benchmarks.zoo import measuring
from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.origins import Unavailable
from tiletune.models.wording import duration_text, threads_text
from tiletune.runtime import LoadError
from tiletune.tuner.measuring.comparing import NO_NUMPY_THREADS
from tiletune.tuner.measuring.peers import installed_peers


def measure_apart(name, threads, options):
    """In a new process, so that no earlier model's memory or workers disturb it."""
    print(f"{name}, {threads_text(threads)}", file=sys.stderr, flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            result = pool.submit(measuring.measure, name, threads, options).result()
        except (Unavailable, LoadError, BrokenExecutor) as error:
            result = {"error": str(error)}
    return {"model": name, "threads": threads, "samples": []} | result


def is_right(result):
    return "error" not in result and all(x["right"] for x in result["samples"])


def print_checks(results):
    def row(result):
        samples, seconds = result["samples"], result.get("compile_seconds")
        differences = [x["difference"] for x in samples if "difference" in x]
        worst = max((inf if x is None else x for x in differences), default=None)
        return [
            result["model"],
            "" if seconds is None else f"{seconds:.0f}",
            f"{sum(x['right'] for x in samples)} of {len(samples)}" if samples else "failed",
            "" if worst is None else f"{worst:.0e}",
        ]

    print_table(["model", "compile, CPU s", "inputs right", "worst difference"], map(row, results))
    for result in results:
        faults = [result["error"]] if "error" in result else []
        faults += [json.dumps(x) for x in result["samples"] if not x["right"]]
        print(
            "".join(f"- {result['model']}: {fault}\n" for fault in faults), end="\n" * bool(faults)
        )


def print_speeds(results):
    peers = [peer.name for peer in installed_peers()]
    timed = [(x["model"], row) for x in results for row in x["samples"] if row.get("speedups")]
    if not timed:
        return

    def cells(name, row):
        ratios = [*map(row["speedups"].get, peers), min(row["speedups"].values())]
        texts = ["fails" if x is None else f"{x:.2f}x" for x in ratios]
        return [name, row["sample"], duration_text(row["seconds"]), *texts]

    against = [f"against {name}" for name in (*peers, "the faster")]
    print_table(["model", "input", "tiletune", *against], (cells(*pair) for pair in timed))
    counted = [min(row["speedups"].values()) for _, row in timed if row["role"] == "size"]
    print(
        f"Against the faster peer, over the {len(counted)} inputs that are no next tokens: "
        f"geometric mean {geometric_mean(counted):.2f}x, lowest {min(counted):.2f}x.\n"
    )


def print_gains(results):
    def row(result):
        timed = [x for x in result["samples"] if "over_untuned" in x]
        columns = ("untuned_speedup", "over_untuned")
        ratios = (", ".join(f"{x[name]:.2f}x" for x in timed) for name in columns)
        return [result["model"], f"{result['tune_seconds']:.0f}", *ratios]

    if tuned := [x for x in results if "tune_seconds" in x]:
        titles = ["model", "tuning, s", "untuned, against the faster", "tuned over untuned"]
        print_table(titles, map(row, tuned))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--threads", type=measuring.thread_counts, default=[1])
    parser.add_argument("--seconds", type=float, default=2, help="of each race, at least")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--keep", action="store_true", help="use the modules of an earlier run")
    parser.add_argument("--tune", metavar="BUDGET", help="tune each for its inputs' sizes first")
    parser.add_argument("--fetch", action="store_true", help="only fetch and export the files")
    parser.add_argument("--json", type=Path, help="write the results and the machine here too")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}; it has {', '.join(MODELS)}")
    names, results = options.names or list(MODELS), []
    if options.fetch:
        try:
            return print(*(MODELS[name].path() for name in names), sep="\n")
        except Unavailable as error:
            return str(error)
    os.environ.update(NO_NUMPY_THREADS)
    print_machine()
    for threads in options.threads:
        for name in names:
            results.append(measure_apart(name, threads, options))
            if options.json:
                report = {"machine": machine(), "results": results}
                options.json.write_text(json.dumps(report, indent=1))
        print(f"### {threads_text(threads)}\n")
        print_checks(results[-len(names) :])
        print_speeds(results[-len(names) :])
        print_gains(results[-len(names) :])
    return int(not all(map(is_right, results)))


if __name__ == "__main__":
    sys.exit(main())
