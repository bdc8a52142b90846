"""Proposals from an empty store for dispatches that no cost model has seen, timed afterwards."""

import argparse
import time
from statistics import geometric_mean

from benchmarks.corpus import UNSEEN
from benchmarks.lone import fresh_tuner, kernels_of
from benchmarks.tables import print_machine, print_table
from tiletune.tuner.advice.advisor import Advisor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    gains, waits = [], []

    def rows(tuner):
        advisor = Advisor(tuner.target, tuner.store)
        advisor.learn()
        for lone in kernels_of(tuner, UNSEEN):
            start = time.perf_counter()
            pick = advisor.pick(lone.dispatch)
            waits.append((time.perf_counter() - start) * 1e3)
            gains.append(lone.speedups([pick.scheme])[0] if pick.scheme else 1)
            predicted = f"{pick.speedup:.2f}x" if pick.scheme else "default"
            yield lone.signature.summary, predicted, f"{gains[-1]:.2f}x", f"{waits[-1]:.0f}"

    print_machine()
    with fresh_tuner(device=parser.parse_args().device) as tuner:
        print_table(["dispatch", "predicted", "measured", "ms to propose"], rows(tuner))
    print(f"geometric mean {geometric_mean(gains):.2f}x, least {min(gains):.2f}x")
    print(f"the slowest proposal took {max(waits):.0f} ms")


if __name__ == "__main__":
    main()
