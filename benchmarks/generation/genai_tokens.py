"""onnxruntime-genai as a contender: python genai_tokens.py FOLDER THREADS MOST_TOKENS

For each line of token ids that it reads, it appends those. For an empty line it makes a token.
It prints the seconds that either took. It runs in an environment of its own, without tiletune.
"""

import json
import sys
import time

import numpy as np
import onnxruntime_genai as genai


def main(folder, threads, most_tokens):
    config, options = genai.Config(folder), {"intra_op_num_threads": int(threads)}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model, longest = genai.Model(config), int(most_tokens)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=longest, min_length=longest, do_sample=False)
    generator = genai.Generator(model, settings)
    for line in sys.stdin:
        start = time.perf_counter()
        if line.strip():
            ids = np.array(line.split(), np.int32)
            generator.append_tokens(ids[min(len(generator.get_sequence(0)), len(ids) - 1) :])
        generator.generate_next_token()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
