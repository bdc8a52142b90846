"""Races two-thread builds against one-thread ones, beside what two cores allow at best."""

import argparse
import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.c_library import c_library
from benchmarks.models import RESULTS
from benchmarks.tables import print_machine, print_table
from benchmarks.whole_models import typical_cases
from tiletune.runtime import load, topology
from tiletune.tuner.measuring.race import usual_seconds
from tiletune.tuner.measuring.single_run import completed

# Between cores that share a last cache a line takes under 100 ns, and between others over 200.
NEAR_S = 150e-9


def latency_probe():
    probe = c_library("core_latency.c", "-pthread").latency_seconds
    probe.restype = ctypes.c_double
    return probe


def turn(model, inputs, cpu=None):
    if cpu is not None:
        os.sched_setaffinity(0, {cpu})
    return usual_seconds(lambda: model(*inputs))


def rounds(copies, threaded, inputs, probe, seconds):
    """For each: the cores' latency, one thread's time, and the speed-ups of threads and copies."""
    cpus = [core.cpus[0] for core in topology.current().cores[:2]]
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(2) as pool:
        while time.monotonic() < deadline:
            side_by_side = list(pool.map(turn, copies, [inputs] * 2, cpus))
            alone, latency = turn(copies[0], inputs), probe(*cpus)
            together = turn(threaded, inputs)
            yield latency, alone, alone / together, sum(alone / x for x in side_by_side)


def speedup_text(ratios):
    return f"{np.median(ratios):.2f}x ({len(ratios)})" if len(ratios) else "-"


def rows(name, options, probe):
    copies = [load(RESULTS / f"{name}-1-{options.alone}.vmfb") for _ in range(2)]
    threaded = load(RESULTS / f"{name}-2-{options.threaded}.vmfb")
    for label, case in typical_cases(name, threaded):
        inputs = list(completed(threaded.inputs, {}, 0, case.by_place).values())
        found = rounds(copies, threaded, inputs, probe, options.seconds)
        latency, alone, ratios, best = np.array(list(found)).T
        groups = (ratios, ratios[latency < NEAR_S], ratios[latency >= NEAR_S])
        limit = f"{np.median(best):.2f}x"
        yield label, f"{np.median(alone) * 1e3:.2f}", *map(speedup_text, groups), limit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="built by whole_models for 1 and for 2 threads")
    for side in ("--alone", "--threaded"):
        parser.add_argument(side, choices=["proposed", "tuned"], default="proposed")
    parser.add_argument("--seconds", type=float, default=20, help="how long each race lasts")
    options = parser.parse_args()
    print_machine()
    speedups = ["two threads (rounds)", "on near cores", "on far cores", "two copies"]
    probe = latency_probe()
    found = (row for name in options.models for row in rows(name, options, probe))
    print_table(["model", "ms on one thread", *speedups], found)


if __name__ == "__main__":
    main()
