"""Prints the seconds of onnxruntime-genai's next token after each context.

python benchmarks/genai_tokens.py FOLDER THREADS CONTEXT...

It imports nothing of ours, so that it can run in an environment of its own.
"""

import json
import sys
import time
from statistics import median

import numpy as np
import onnxruntime_genai as genai

STEPS = 24


def main(folder, threads, *contexts):
    config, options = genai.Config(folder), {"intra_op_num_threads": int(threads)}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = genai.Model(config)
    settings, longest = genai.GeneratorParams(model), int(contexts[-1]) + 2 * STEPS
    settings.set_search_options(max_length=longest, min_length=longest, do_sample=False)
    generator, random = genai.Generator(model, settings), np.random.default_rng(0)
    for context in map(int, contexts):
        missing = context - len(generator.get_sequence(0))
        generator.append_tokens(random.integers(100, 20000, max(missing, 1), np.int32))
        ends = []
        for _ in range(STEPS):
            generator.generate_next_token()
            ends.append(time.perf_counter())
        print(median(np.diff(ends)))


if __name__ == "__main__":
    main(*sys.argv[1:])
