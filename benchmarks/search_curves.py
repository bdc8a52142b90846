"""Replays searches on recorded measurements: ours, plain TPE, and random."""

import random
from itertools import accumulate
from statistics import median

import numpy as np
import optuna

from benchmarks import recordings
from benchmarks.tables import print_table
from tiletune.models.cost import cost_model
from tiletune.tuner.search.sampler import Sampler, coordinates

TRIALS, SEEDS, BATCH = (4, 8, 16, 32, 64), range(5), 6


def ours(record, seed):
    """In batches, as the tuner asks."""
    schemes = list(record.speedups)
    cycles = cost_model(record.space, "auto", []).cycles(record.signature, schemes)
    sampler = Sampler(record.signature, schemes, cycles, seed)
    while not sampler.exhausted:
        for scheme in [sampler.ask() for _ in range(BATCH) if not sampler.exhausted]:
            sampler.tell(scheme, record.speedups[scheme])
            yield scheme


def plain_tpe(record, seed):
    schemes, tried = list(record.speedups), []
    names, points = coordinates(record.signature, schemes)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    while len(tried) < len(schemes):
        trial = study.ask()
        wanted = [
            trial.suggest_float(n, min(x), max(x)) for n, x in zip(names, points.T, strict=True)
        ]
        distances = np.abs(points - wanted).sum(axis=1)
        distances[tried] = np.inf
        tried.append(int(distances.argmin()))
        study.tell(trial, -np.log(record.speedups[schemes[tried[-1]]]))
        yield schemes[tried[-1]]


def at_random(record, seed):
    return random.Random(seed).sample(list(record.speedups), len(record.speedups))


def regrets(search, record, seed):
    """IREE's default is the first trial."""
    found = (
        record.speedups[s] for s, _ in zip(search(record, seed), range(max(TRIALS)), strict=False)
    )
    bests, best = list(accumulate([1.0, *found], max)), max(1.0, *record.speedups.values())
    return [best / bests[:count][-1] - 1 for count in TRIALS]


def main():
    records = recordings.load(recordings.CURVES)

    def row(name, search):
        runs = [regrets(search, record, seed) for record in records for seed in SEEDS]
        return name, *(f"{median(column):.1%}" for column in zip(*runs, strict=True))

    searches = {"ours": ours, "plain TPE": plain_tpe, "random": at_random}
    print(f"{len(records)} dispatches, of {[len(record.speedups) for record in records]} schemes\n")
    header = ["median regret after", *(f"{count} trials" for count in TRIALS)]
    print_table(header, (row(*pair) for pair in searches.items()))


if __name__ == "__main__":
    main()
