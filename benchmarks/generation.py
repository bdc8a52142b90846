"""Races a decoder with a key-value cache against ONNX Runtime: a prompt, then each next token."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

from benchmarks.tables import print_machine, print_table
from examples.gpt2_generate import empty_cache, greedy_tokens, onnx_runtime_step
from tiletune.runtime import load
from tiletune.tuner.api import Tuner, model_file

PROMPT, NEW_TOKENS = 128, 64
TYPICAL = {"length": (1, PROMPT), "past": (PROMPT + NEW_TOKENS // 2, 0)}
# Long enough for the other side's workers to stop spinning.
PAUSE_SECONDS = 0.3


def generate(step, prompt, cache):
    """The tokens, the prompt's seconds, and the mean seconds of a later token."""
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    made = [(x, time.perf_counter()) for x in greedy_tokens(step, prompt, cache, 1 + NEW_TOKENS)]
    tokens, ends = zip(*made, strict=True)
    return tokens, ends[0] - start, (ends[-1] - ends[0]) / NEW_TOKENS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="as examples/gpt2_export.py writes it")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--module", type=Path, help="by default, `compile --auto-tiles` builds one")
    parser.add_argument(
        "--four-bit", type=int, metavar="LEVEL", help="quantize it first, at this accuracy level"
    )
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        module = options.module or Path(folder, "decoder.vmfb")
        if options.four_bit is not None:
            from benchmarks.onnx_formats import four_bit  # Its tools take seconds to import.

            four_bit(options.model, Path(folder, "4bit.onnx"), options.four_bit)
            options.model = Path(folder, "4bit.onnx")
        if not options.module:
            tuner = Tuner(threads=options.threads, db=f"{folder}/db")
            tuner.compile(model_file(options.model, typical=TYPICAL), module, auto_tiles="auto")
        ours, settings = load(module, threads=options.threads), onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        theirs = onnx_runtime_step(onnxruntime.InferenceSession(options.model, settings))
    prompt = np.random.default_rng(0).integers(0, 5000, PROMPT).tolist()
    _, *rounds = (
        [generate(step, prompt, empty_cache(ours)) for step in (ours, theirs)]
        for _ in range(1 + options.rounds)
    )
    print_table(
        ["phase", "ms", "over ONNX Runtime"],
        [
            [
                phase,
                f"{median(a[i] for a, _ in rounds) * 1e3:.1f}",
                f"{median(b[i] / a[i] for a, b in rounds):.2f}x",
            ]
            for i, phase in enumerate(["the prompt", "a next token"], 1)
        ],
    )
    print("The tokens", "agree" if all(a[0] == b[0] for a, b in rounds) else "differ")


if __name__ == "__main__":
    main()
