"""Races two modules of one model, each under its own runtime options."""

import argparse
from pathlib import Path

from benchmarks import models
from benchmarks.tables import print_machine, print_table
from benchmarks.whole_models import held, typical_cases
from tiletune.runtime import load
from tiletune.tuner.measuring.race import Entrant, Race


def rows(options):
    first, second = (
        Entrant(module=path, options=load(path, options.threads).options)
        for path in (options.first, options.second)
    )
    for label, case in typical_cases(options.model, load(options.first)):
        race = Race(
            tuned=first,
            default=second,
            inputs={},
            sizes=case,
            threads=first.options.threads,
            seed=0,
            seconds=options.seconds,
        )
        [other] = held(race)[0].others
        yield label, f"{other.timing.speedup:.2f}x", other.difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models.MODELS, help="gives the sizes of a dynamic module")
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("--threads", type=int, help="for both, in place of their own")
    parser.add_argument("--seconds", type=float, default=6, help="how long each race lasts")
    options = parser.parse_args()
    print_machine()
    print_table(["model", "the first over the second", "difference"], rows(options))


if __name__ == "__main__":
    main()
