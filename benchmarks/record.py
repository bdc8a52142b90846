"""Measures CPU schemes, and adds them to the recordings in benchmarks/data.

`samples` are what the cost models are fitted to. `curves` are what searches are replayed on.
"""

import argparse
import random
from statistics import median

from benchmarks import corpus, recordings
from benchmarks.lone import fresh_tuner, kernels_of
from tiletune.models.cost import Analytic
from tiletune.models.cpu.scheme import CpuScheme

BATCH = 20
KINDS = {
    "samples": (recordings.SAMPLES, corpus.FITTED, 16),
    "curves": (recordings.CURVES, corpus.SEARCHED, 300),
}


def record(lone, count, chooser):
    """Half are the cost model's favourites, and half are drawn from the rest of the space."""
    space, signature = lone.tuner.target.space, lone.signature
    ranked = Analytic(space).rank(signature, space.schemes(signature))
    best, rest = ranked[: count // 2], ranked[count // 2 :]
    if count < 100:  # Neighbours in the ranking teach a fit little.
        best = chooser.sample(ranked[:100], len(best))
    schemes = [*dict.fromkeys(best + chooser.sample(rest, min(count - len(best), len(rest))))]
    chooser.shuffle(schemes)
    speedups, baselines = {}, []
    for start in range(0, len(schemes), BATCH):
        batch = schemes[start : start + BATCH]
        outcomes = lone.measure([scheme.to_json() for scheme in batch], "search", rounds=9)
        timed = {o.binary: o.timing for o in outcomes if o.timing}
        baselines += [timing.baseline_seconds for timing in timed.values()]
        pairs = zip(batch, outcomes, strict=True)
        speedups |= {scheme: timed[o.binary].speedup for scheme, o in pairs if o.binary in timed}
    default = CpuScheme.model_validate(lone.dispatch.default_scheme)
    return recordings.Recording(space.hardware, signature, default, median(baselines), speedups)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--device")
    options = parser.parse_args()
    path, texts, count = KINDS[options.kind]
    found = recordings.load(path) if path.exists() else []
    known = {(recording.hardware, recording.signature) for recording in found}
    with fresh_tuner(device=options.device) as tuner:
        for lone in kernels_of(tuner, texts):
            if (tuner.target.space.hardware, lone.signature) not in known:
                found.append(record(lone, count, random.Random(len(found))))
                recordings.save(found, path)
                print(lone.signature.summary, len(found[-1].speedups), flush=True)


if __name__ == "__main__":
    main()
