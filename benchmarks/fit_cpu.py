"""Fits the CPU cost models to the recorded measurements, and writes models/cpu/constants.json."""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks import recordings
from tiletune.models.cost import fit_correction
from tiletune.models.cpu import cycles

CONSTANTS = Path(__file__).parent.parent / "models" / "cpu" / "constants.json"
# The clock varied between recordings, so a dispatch's level counts less than the ratios within it.
LEVEL_WEIGHT = 0.3


def fit_cycles(records):
    """The cycles of each event that best explain the logarithms of the measured times."""
    names = list(cycles.TERM_OF)
    counts, measured, groups, weights = [], [], [], []
    for group, record in enumerate(records):
        sweep = record.sweep()
        for scheme, seconds in zip(sweep.schemes, sweep.times, strict=True):
            events = cycles.events_of(record.signature, record.hardware, scheme)
            counts.append([events.get(name, 0) for name in names])
            measured.append(np.log(seconds * record.space.cycles_a_second))
            groups.append(group)
            # Telling good schemes apart matters more than knowing how bad a bad one is.
            weights.append(1 if scheme == record.default else (min(sweep.times) / seconds) ** 0.5)
    counts, groups, weights = np.array(counts), np.array(groups), np.array(weights)

    def errors(logs):
        error = np.log(counts @ np.exp(logs)) - measured
        level = np.bincount(groups, error * weights) / np.bincount(groups, weights)
        return np.r_[(error - (1 - LEVEL_WEIGHT) * level[groups]) * weights, 0.03 * (logs + 1)]

    fit = least_squares(errors, np.full(len(names), -1.0), loss="soft_l1", f_scale=0.1)
    return {name: float(f"{x:.4g}") for name, x in zip(names, np.exp(fit.x), strict=True)}


def use(event_cycles):
    """Makes this process's cost model use other constants than the shipped ones."""
    cycles.fitted = lambda: cycles.CpuFit(cycles=event_cycles)


def main():
    records = recordings.load(recordings.SAMPLES)
    event_cycles = fit_cycles(records)
    use(event_cycles)
    correction = fit_correction([record.sweep() for record in records])
    readable = json.dumps(event_cycles, indent=2)
    CONSTANTS.write_text(
        f'{{"cycles": {readable},\n"correction": {correction.model_dump_json()}}}\n'
    )
    print(f"fitted to {sum(len(r.speedups) for r in records)} trials of {len(records)} dispatches")


if __name__ == "__main__":
    main()
