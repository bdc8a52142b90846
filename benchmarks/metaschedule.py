"""TVM's MetaSchedule after 128 trials, against tiletune in a tenth of its time. Needs bench-tvm."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import tvm
from tvm import te
from tvm.s_tir import meta_schedule

from benchmarks import kernels
from benchmarks.lone import as_model, fresh_tuner
from benchmarks.racing import iree_runner, race, speedup
from benchmarks.tables import print_machine, print_table
from tiletune.tuner.api import Effort
from tiletune.tuner.targets.cpu.devices import host_hardware

SHAPES = [(128, 1536, 384), (512, 512, 512), (197, 768, 768)]
TRIALS = 128


def with_tvm(a, b):
    (m, k), n = a.shape, b.shape[1]
    left, right, step = te.placeholder((m, k)), te.placeholder((k, n)), te.reduce_axis((0, k))
    product = te.compute((m, n), lambda i, j: te.sum(left[i, step] * right[step, j], axis=step))
    function = te.create_prim_func([left, right, product])
    target = tvm.target.Target({"kind": "llvm", "mcpu": host_hardware().name, "num-cores": 1})
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        found = meta_schedule.tune_tir(function, target, folder, TRIALS, seed=1)
        seconds = time.monotonic() - start
        schedule = meta_schedule.tir_integration.compile_tir(found, function, target)
    built = tvm.compile(schedule.mod, target).jit()["main"]
    arrays = [tvm.runtime.tensor(x) for x in (a, b, np.empty((m, n), np.float32))]
    return seconds, lambda: built(*arrays)


def with_tiletune(a, b, budget_s, folder):
    with fresh_tuner() as tuner, as_model(kernels.matmul(len(a), b.shape[1], len(b))) as model:
        start = time.monotonic()
        report = tuner.tune(model, Effort(budget_s=budget_s))
        seconds = time.monotonic() - start
        tuner.compile(model, module := Path(folder) / f"{len(a)}.vmfb", report.tiles)
    return seconds, iree_runner(module, "main", [a, b], threads=1)


def compare(m, n, k, folder):
    a, b = (np.random.default_rng(0).standard_normal(x, np.float32) for x in ((m, k), (k, n)))
    their_seconds, theirs = with_tvm(a, b)
    our_seconds, ours = with_tiletune(a, b, their_seconds / 10, folder)
    times = race({"TVM": theirs, "tiletune": ours}, seconds=3)
    rates = (f"{2 * m * n * k / median(x) / 1e9:.0f}" for x in times.values())
    ratio = speedup(times, "tiletune", "TVM")
    return f"{m}x{n}x{k}", f"{their_seconds:.0f}", f"{our_seconds:.0f}", *rates, f"{ratio:.2f}x"


def main():
    os.environ["TVM_NUM_THREADS"] = "1"
    header = [
        "matmul",
        "TVM s",
        "tiletune s",
        "TVM GFLOP/s",
        "tiletune GFLOP/s",
        "ours over theirs",
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(*shape, folder) for shape in SHAPES]
    print_machine()
    print_table(header, rows)


if __name__ == "__main__":
    main()
