"""Tuned dispatches as a share of this machine's measured FMA or memory limit. It needs `cc`."""

import argparse
import ctypes
import subprocess
import tempfile
from math import prod
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import kernels, models
from benchmarks.lone import as_model, dispatches_of, fresh_tuner, tuned_report
from benchmarks.racing import iree_runner, race, speedup
from benchmarks.tables import print_machine, print_table
from tiletune.models.elements import is_float
from tiletune.tuner.api import Effort
from tiletune.tuner.building.builds import Builds, apply_scheme
from tiletune.tuner.ir import probe
from tiletune.tuner.ir.mlir import save
from tiletune.tuner.ir.program import Program
from tiletune.tuner.measuring.inputs import probe_input
from tiletune.tuner.measuring.tensors import generate

LARGE = [
    kernels.matmul(1024, 1024, 1024),
    kernels.matmul(768, 1536, 384),
    kernels.conv(56, 64, 128),
    kernels.conv(28, 128, 256),
]


def peak_function(vector_bytes):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={vector_bytes}"]
        source = Path(__file__).with_name("peak.c")
        subprocess.run(
            ["cc", *flags, "-shared", "-fPIC", source, "-o", f"{folder}/peak"], check=True
        )
        function = ctypes.CDLL(f"{folder}/peak").multiply_adds
    function.argtypes = (ctypes.c_long, ctypes.c_float)
    return function


def runner_of(lone, scheme):
    backend, program = lone.tuner.target.backend, Program(lone.modules.path(lone.dispatch.module))
    kernel = program.functions[0]
    if scheme:
        apply_scheme(backend, kernel, backend.space.parse(scheme))
    tiled, module = (lone.modules.folder / f"{lone.signature.key}.{x}" for x in ("mlirbc", "vmfb"))
    save(program.module, tiled)
    Builds(backend, lone.modules, "").finish(tiled, module)
    tensors = [probe_input(lone.signature, buffer) for buffer in probe.buffers_of(kernel.op)]
    inputs = [array.view(np.int8) for array in generate(tensors, 0, fallback=True)]
    return iree_runner(module, probe.TIME_FUNCTION, inputs, threads=1)


def share(lone, scheme, peak):
    """Raced against as many bare multiply-adds, and against a copy that moves as many bytes."""
    signature, repeats = lone.signature, probe.repeats(lone.signature)
    count = repeats * prod(signature.sizes) * signature.is_contraction
    # An integer dot-product instruction takes two products a lane.
    a_lane = 1 if is_float(signature.result.type) else 2
    source, target = np.ones((2, signature.memory_bytes // 2), np.int8)
    runners = {
        "kernel": runner_of(lone, scheme),
        "FMA": lambda: peak(count // a_lane, 0.5),
        "memory": lambda: [np.copyto(target, source) for _ in range(repeats)],
    }
    times = race(runners, seconds=0.4)
    limit = max(("FMA", "memory"), key=lambda name: speedup(times, "kernel", name))
    rate = f"{2 * count / median(times['kernel']) / 1e9:.0f}" if count else "-"
    return signature.summary, limit, rate, speedup(times, "kernel", limit)


def of_models(tuner, names, peak):
    """Dispatches that take at least half a percent of their model's time."""
    for name in names:
        report = tuned_report(name)
        least = sum(row.seconds_after or 0 for row in report.rows) / 200
        picks = {r.signature: r.pick for r in report.rows if (r.seconds_after or 0) > least}
        for lone in dispatches_of(tuner, models.load(name), report.recipe):
            if lone.signature.key in picks:
                yield name, *share(lone, picks[lone.signature.key].scheme, peak)


def of_large_kernels(tuner, peak):
    for text in LARGE:
        with as_model(text) as model:
            report = tuner.tune(model, Effort(trials=48), recipe=())
            for lone in dispatches_of(tuner, model):
                yield "large kernel", *share(lone, report.rows[0].pick.scheme, peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm", "minilm-int8"])
    print_machine()
    with fresh_tuner() as tuner:
        peak = peak_function(tuner.target.space.hardware.vector_bytes)
        rows = [*of_models(tuner, parser.parse_args().models, peak), *of_large_kernels(tuner, peak)]
    header = ["from", "dispatch", "limit", "GFLOP/s", "share of the limit"]
    print_table(header, ([*row[:-1], f"{row[-1]:.0%}"] for row in rows))
    for limit in ("FMA", "memory"):
        shares = [row[-1] for row in rows[: -len(LARGE)] if row[2] == limit]
        print(f"{len(shares)} dispatches of models bound by {limit}: median {median(shares):.0%}")


if __name__ == "__main__":
    main()
