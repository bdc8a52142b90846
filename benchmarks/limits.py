"""Tuned dispatches as a share of this machine's measured FMA or memory limit. It needs `cc`."""

import argparse
import ctypes
from itertools import chain, product
from math import prod
from statistics import median

import numpy as np

from benchmarks import kernels, models
from benchmarks.c_library import c_library
from benchmarks.lone import as_model, dispatches_of, fresh_tuner, tuned_report
from benchmarks.racing import iree_runner, race, speedup
from benchmarks.tables import print_machine, print_table
from tiletune.compiler.backend import flags_for
from tiletune.compiler.iree import probe
from tiletune.compiler.iree.compiler import compile_file
from tiletune.models.elements import is_float
from tiletune.models.work import DispatchWork
from tiletune.tuner.api import Effort
from tiletune.tuner.measuring.probes import probe_for
from tiletune.tuner.measuring.tensors import generate

LARGE = [
    *(kernels.matmul(n, n, n) for n in (256, 512, 1024, 2048)),
    kernels.matmul(768, 1536, 384),
    kernels.conv(56, 64, 128),
    kernels.conv(28, 128, 256),
]


def peak_function(vector_bytes):
    flags = ["-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={vector_bytes}"]
    function = c_library("peak.c", *flags).multiply_adds
    function.argtypes = (ctypes.c_long, ctypes.c_float)
    return function


def runner_of(lone, scheme):
    """Returns a call of the dispatch's probe, and how often that runs the dispatch."""
    backend, signature = lone.tuner.target.backend, lone.signature
    work = DispatchWork(
        platform=lone.tuner.platform,
        signature=signature,
        module=lone.dispatch.module,
        candidates=(),
    )
    built = probe_for(backend, work, lone.modules)
    tiled, module = (lone.modules.folder / f"{signature.key}.{x}" for x in ("mlirbc", "vmfb"))
    built.write(backend.space.parse(scheme) if scheme else None, tiled)
    compile_file(tiled, module, flags_for(backend, *built.flags))
    arrays = generate(built.inputs, 0, fallback=True)
    inputs = [array.view(np.int8) if built.as_bytes else array for array in arrays]
    return iree_runner(module, probe.TIME_FUNCTION, inputs, threads=1), built.repeats


def products(signature):
    """Of the direct algorithm, so Winograd's can pass the limit."""
    if kernel := signature.kernel:
        return signature.iterations * (kernel.family != "rows" and kernel.name != "pooling")
    return prod(signature.sizes) * signature.is_contraction


def products_a_lane(signature, processor):
    """How many one instruction takes. IREE's own integer dispatches take two at best."""
    if signature.kernel:
        return 1 if is_float(signature.kernel.element) else processor.bytes_a_step
    return 1 if is_float(signature.result.type) else 2


def share(lone, scheme, peak):
    """Raced against as many bare multiply-adds, and against a copy that moves as many bytes."""
    signature, (run, repeats) = lone.signature, runner_of(lone, scheme)
    count = repeats * products(signature)
    a_lane = products_a_lane(signature, lone.tuner.target.backend.processor)
    source, target = np.ones((2, signature.memory_bytes // 2), np.int8)
    runners = {
        "kernel": run,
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


def of_large_operations(tuner, trials, peak):
    """Each as a generated kernel, and as IREE's own dispatch with tuned tiles."""
    for text, recipe in product(LARGE, [("kernels",), ()]):
        with as_model(text) as model:
            tuner.tune(model, Effort(trials=trials), recipe=recipe)
            # The report would leave out a recipe that lost, so the winner comes from the store.
            for lone in dispatches_of(tuner, model, recipe):
                origin = "generated kernel" if lone.signature.kernel else "IREE's dispatch"
                winner = tuner.store.studies.open(tuner.platform, lone.signature).scheme
                yield origin, *share(lone, winner, peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm", "minilm-int8"])
    parser.add_argument("--trials", type=int, default=48, help="for each large operation")
    parser.add_argument("--only", choices=["models", "large"])
    options = parser.parse_args()
    print_machine()
    with fresh_tuner() as tuner:
        peak = peak_function(tuner.target.backend.processor.hardware.vector_bytes)
        rows = [] if options.only == "large" else list(of_models(tuner, options.models, peak))
        large = [] if options.only == "models" else of_large_operations(tuner, options.trials, peak)
        header = ["from", "dispatch", "limit", "GFLOP/s", "share of the limit"]
        print_table(header, ([*row[:-1], f"{row[-1]:.0%}"] for row in chain(rows, large)))
    for limit in ("FMA", "memory"):
        if shares := [row[-1] for row in rows if row[2] == limit]:
            middle = median(shares)
            print(f"{len(shares)} dispatches of models bound by {limit}: median {middle:.0%}")


if __name__ == "__main__":
    main()
