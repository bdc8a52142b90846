"""Measures CPU schemes, and writes a file of benchmarks/data anew.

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
# The file, its dispatches, the schemes of each, and the devices: one for each vector width.
KINDS = {
    "samples": (recordings.SAMPLES, corpus.FITTED, 16, ("host", "x86-64-v3")),
    "curves": (recordings.CURVES, corpus.SEARCHED, 300, ("host",)),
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
    return recordings.Recording(
        space.processor.hardware, signature, default, median(baselines), speedups
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    path, texts, count, devices = KINDS[parser.parse_args().kind]
    found = []
    for device in devices:
        with fresh_tuner(device=device) as tuner:
            width = tuner.target.backend.processor.hardware.vector_bytes
            if width in {r.hardware.vector_bytes for r in found}:
                continue
            for lone in kernels_of(tuner, texts):
                found.append(record(lone, count, random.Random(len(found))))
                print(lone.signature.summary, len(found[-1].speedups), flush=True)
    recordings.save(found, path)


if __name__ == "__main__":
    main()
