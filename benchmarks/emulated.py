"""Checks sampled schemes of both Apple targets under emulation. Nothing is timed."""

import random
from collections import Counter

from benchmarks import kernels as k
from benchmarks.lone import as_model, dispatches_of
from benchmarks.tables import print_table
from tiletune.tuner.api import Tuner

GPU_RECIPE = ("named-convolutions",)
SAMPLES = 10
KERNELS = [
    k.matmul(64, 128, 96),
    k.matmul(64, 64, 64, "f16"),
    k.matmul(37, 53, 29),
    k.matmul_transpose_b(32, 64, 64),
    k.batch_matmul(4, 32, 64, 32),
    k.matvec(128, 256),
    k.conv(16, 16, 32),
    k.conv(8, 3, 32, window=7, stride=2),
    k.depthwise(16, 32),
    k.pool(16, 32),
    k.reduce(128, 256),
    k.elementwise(64, 256),
    k.transpose((64, 128), (1, 0)),
]


def statuses(target):
    tuner, counts = Tuner(target, emulate=True), Counter()
    for text in KERNELS:
        with as_model(text) as model:
            for lone in dispatches_of(tuner, model, GPU_RECIPE if "gpu" in target else ()):
                schemes = tuner.target.space.schemes(lone.signature)
                chosen = random.Random(0).sample(schemes, min(SAMPLES, len(schemes)))
                outcomes = lone.measure([s.to_json() for s in chosen], "search", rounds=0)
                counts.update(outcome.status for outcome in outcomes)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


if __name__ == "__main__":
    print_table(["target", "outcomes"], ([x, statuses(x)] for x in ("apple-m1", "apple-m1-gpu")))
