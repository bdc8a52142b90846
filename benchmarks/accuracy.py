"""The error of converted models against their f32 originals, beside ONNX Runtime's.

It runs what `whole_models --proposed --threads 1` built.
"""

import numpy as np
import onnxruntime

from benchmarks import models
from benchmarks.tables import print_machine, print_table
from benchmarks.whole_models import typical_cases
from tiletune.runtime import load
from tiletune.tuner.measuring.single_run import completed

ORIGINALS = {
    "minilm-int8-dynamic": "minilm",
    "resnet18-qoperator": "resnet18",
    "minilm-f16": "minilm",
    "minilm-optimized": "minilm",
}
SEEDS = 3


def sentences(shape, seed):
    """Random words with no padding. Seeded integers are too small to reach the real tokens."""
    return {
        "input_ids": np.random.default_rng(seed).integers(2000, 20_000, shape),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def errors(name, ours, case):
    """Ours and theirs: the error's norm as a share of the output's, averaged over the inputs."""
    theirs, original = (
        onnxruntime.InferenceSession(models.load(x).path) for x in (name, ORIGINALS[name])
    )
    found = []
    for seed in range(SEEDS):
        inputs = completed(ours.inputs, {}, seed, case.by_place)
        if "input_ids" in inputs:
            inputs = sentences(inputs["input_ids"].shape, seed)
        [expected], outputs = (
            original.run(None, inputs),
            (ours(**inputs), *theirs.run(None, inputs)),
        )
        found.append([np.linalg.norm(x - expected) / np.linalg.norm(expected) for x in outputs])
    return [f"{error:.1e}" for error in np.mean(found, axis=0)]


def rows():
    for name in ORIGINALS:
        ours = load(models.RESULTS / f"{name}-1-proposed.vmfb")
        for label, case in typical_cases(name, ours):
            yield label, *errors(name, ours, case)


if __name__ == "__main__":
    print_machine()
    print_table(["model", "tiletune", "ONNX Runtime"], rows())
