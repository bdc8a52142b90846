"""The CPU cost models on dispatches left out of their fit, from the recorded measurements."""

import random

import numpy as np
from scipy.stats import spearmanr

from benchmarks import fit_cpu, recordings
from benchmarks.tables import print_table
from tiletune.models.cost import Analytic, Filter, Learned, fit_correction

FOLDS = 5


def scores(ranked, sweep):
    times = [sweep.times[sweep.schemes.index(scheme)] for scheme in ranked]
    return times[0] / min(times) - 1, spearmanr(range(len(times)), times).statistic


def held_out(train, test):
    """Regret and rank correlation of each model on each dispatch of `test`."""
    fit_cpu.use(fit_cpu.fit_cycles(train))
    correction = fit_correction([record.sweep() for record in train])
    shuffler = random.Random(0)
    for record in test:
        sweep, space = record.sweep(with_default=False), record.space
        for model in (Filter(space), Analytic(space), Learned(space, (correction,))):
            yield model.mode, scores(model.rank(sweep.signature, sweep.schemes), sweep)
        yield "random", scores(shuffler.sample(sweep.schemes, len(sweep.schemes)), sweep)


def summary(split, results):
    for mode in ("sflt", "scyc", "svrcyc", "random"):
        regret, spearman = np.array([score for name, score in results if name == mode]).T
        figures = (np.median(regret), regret.mean(), np.quantile(regret, 0.9))
        yield split, mode, *(f"{x:.1%}" for x in figures), f"{np.median(spearman):.2f}"


def folds(records, fitted_on=(32, 64), tested_on=(32, 64)):
    """Yields records to fit and to test, by vector width. No shape is in both, at any width."""
    shapes = sorted({record.signature.sizes for record in records})
    for left_out in (set(shapes[k::FOLDS]) for k in range(FOLDS)):
        train = [r for r in records if r.signature.sizes not in left_out]
        test = [r for r in records if r.signature.sizes in left_out]
        yield (
            [r for r in train if r.hardware.vector_bytes in fitted_on],
            [r for r in test if r.hardware.vector_bytes in tested_on],
        )


def main():
    records = [r for r in recordings.load(recordings.SAMPLES) if len(r.speedups) >= 8]
    splits = {
        "shapes left out": folds(records),
        "shapes left out, fitted on AVX-512, tested on AVX2": folds(records, [64], [32]),
    }
    rows = [
        row
        for name, split in splits.items()
        for row in summary(name, [result for fold in split for result in held_out(*fold)])
    ]
    print_table(["split", "model", "median regret", "mean", "90th percentile", "Spearman"], rows)


if __name__ == "__main__":
    main()
