"""Races the zoo's decoders, built with no tuning: `python -m benchmarks.generation [CASE...]`."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod

import numpy as np
import onnx

from benchmarks import seeded_decoders
from benchmarks.generation.engines import OURS, REFERENCE, ByHand, Engines, Genai, Greedy
from benchmarks.tables import print_machine, print_table
from benchmarks.zoo import media, samples
from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.origins import CACHE
from tiletune.compiler.onnx.model import load_proto

CONTEXTS, PROMPT, SPOKEN_TOKENS = (24, 1000, 4000), 1000, 64
ROUNDS, STEPS_A_ROUND = 5, 4
# Long enough for the other side's workers to stop spinning.
PAUSE_SECONDS = 0.1
KEPT, MEMORY, GENAI = "with_cache()", "memory", "onnxruntime-genai"
PROBED_BYTES = 2**29
HEADER = ["model", "case", "ms", "of memory's rate", "over the fastest peer", "same tokens"]


def seconds_of(run):
    """A contender in another process reports its own."""
    start = time.perf_counter()
    own = run()
    return own if isinstance(run, Genai) else time.perf_counter() - start


def race(runs, rounds=ROUNDS, steps=STEPS_A_ROUND):
    """Each one's median seconds in every round, from turns of a few steps."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            times[name].append(np.median([seconds_of(run) for _ in range(steps)]))
    return {name: np.array(x) for name, x in times.items()}


def memory_reader(threads):
    """NumPy's maximum over `PROBED_BYTES`, of which each thread reads its part in one sequence."""
    parts = np.ones((threads, PROBED_BYTES // 4 // threads), np.int32)
    pool = ThreadPoolExecutor(threads)
    return lambda: [*pool.map(np.max, parts)]


def weight_bytes(path):
    """Of the products' weights in the file, which each token reads whole."""
    graph, kinds = load_proto(path).graph, ("MatMul", "MatMulNBits", "Gemm", "Transpose")
    names = {x for node in graph.node if node.op_type in kinds for x in node.input}
    return sum(
        prod(x.dims) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
        for x in graph.initializer
        if x.name in names
    )


def row(model, case, times, ours, peers, read_bytes=None, picks=None):
    leads = {x: np.median(times[x] / times[ours]) for x in peers if x in times}
    peer, share, same = min(leads, key=leads.get), "", ""
    if read_bytes:
        share = f"{np.median(times[MEMORY] / times[ours]) * read_bytes / PROBED_BYTES:.0%}"
    if picks:
        same = f"{sum(np.equal(picks[ours], picks[REFERENCE]))} of {len(picks[ours])}"
    lead = f"{leads[peer]:.2f}x {peer}"
    return [model, case, f"{np.median(times[ours]) * 1e3:.2f}", share, lead, same]


def contexts_of(name, engines, text, lengths):
    """The reference's caches after so many tokens of the text. They are kept for later runs."""
    file = CACHE / "files" / f"{name}-{lengths[-1]}-tokens.npz"
    if not file.exists():
        reader = ByHand(engines, REFERENCE, engines.empty_caches())
        for start in range(0, lengths[-1], PROMPT // 2):
            Greedy(reader, engines.model, start, text[: lengths[-1]][start:][: PROMPT // 2])()
        np.savez(file, **reader.pasts)
    whole = dict(np.load(file))
    return {n: {key: x[:, :, :n].copy() for key, x in whole.items()} for n in lengths}


def fed_in_turn(run, text):
    """Every contender gets the text's own next token, so that one near tie changes one pick."""
    run.tokens = [text[run.length]]
    run()


def token_rows(name, path, engines, text, options, lengths=CONTEXTS):
    has_genai, memory = path.with_name("genai_config.json").exists(), memory_reader(options.threads)
    genai = Genai(path.parent, options.threads, lengths[-1] + 100) if has_genai else None
    peers = [x for x in engines.plain if x != OURS]
    for length, pasts in contexts_of(name, engines, text, lengths).items():
        decoders = {x: ByHand(engines, x, pasts) for x in engines.plain}
        decoders[KEPT] = engines.model.with_cache()
        runs = {x: Greedy(y, engines.model, length, [text[length]]) for x, y in decoders.items()}
        for engine, run in runs.items():
            run(**pasts if engine == KEPT else {})
        contenders = {x: partial(fed_in_turn, run, text) for x, run in runs.items()}
        if genai:
            genai(*text[:length])
            contenders[GENAI] = genai
        times, case = race(contenders | {MEMORY: memory}), f"a token after {length:,}"
        read = weight_bytes(path) + sum(x.nbytes for x in pasts.values())
        picks = {x: run.picked for x, run in runs.items()}
        yield row(name, f"{case}, `{KEPT}`", times, KEPT, [*peers, GENAI], read, picks)
        yield row(name, f"{case}, plain calls", times, OURS, peers, None, picks)


def chat_rows(name, options):
    path, picks = MODELS[name].path(), {}
    engines = Engines(name, path, options.threads, options.keep)
    text = samples.tokenizer_of(path).encode(" ".join([media.PROSE] * 4)).ids
    yield from token_rows(name, path, engines, text, options)

    def read_prompt(engine):
        reader = ByHand(engines, engine, engines.empty_caches())
        (run := Greedy(reader, engines.model, 0, text[:PROMPT]))()
        picks[engine] = run.picked

    times = race({x: partial(read_prompt, x) for x in engines.plain}, steps=1)
    peers = [x for x in engines.plain if x != OURS]
    yield row(name, f"a prompt of {PROMPT:,}", times, OURS, peers, None, picks)


def whisper_rows(options):
    encoder, decoder = (
        Engines(x, MODELS[x].path(), options.threads, options.keep, openvino=False)
        for x in ("whisper-encoder", "whisper-decoder")
    )
    tokenizer, picks = samples.tokenizer_of(MODELS["whisper-decoder"].path()), {}
    start = tokenizer.encode(samples.WHISPER_START, add_special_tokens=False).ids
    features = media.log_mel(media.speech(30))[None]

    def transcribe(engine):
        heard = encoder.plain[engine]({"input_features": features})
        if engine == OURS:
            call = decoder.model.with_cache()
        else:
            call, [heard] = ByHand(decoder, engine, decoder.empty_caches()), heard
        step = Greedy(call, decoder.model, 0, start, encoder_hidden_states=heard)
        for _ in range(SPOKEN_TOKENS):
            step()
        picks[engine] = step.picked

    times = race({x: partial(transcribe, x) for x in decoder.plain}, steps=1)
    yield row("whisper", f"30 s to {SPOKEN_TOKENS} tokens", times, OURS, [REFERENCE], None, picks)


def attention_rows(options):
    onnx.save(seeded_decoders.one_grouped_attention(), path := CACHE / "files" / "attention.onnx")
    engines, random = (
        Engines("attention", path, options.threads, options.keep, False),
        np.random.default_rng(0),
    )
    feed = {name: random.standard_normal((1, 3, 1023, 64), "f") for name in engines.empty_caches()}
    feed["joined"] = random.standard_normal((1, 1, 960), "f")
    feed |= {"last": np.int32([1023]), "total": np.array(1024, np.int32)}
    times = race({x: partial(run, feed) for x, run in engines.plain.items()}, 9, steps=100)
    yield row("GroupQueryAttention", "a token after 1,023", times, OURS, [REFERENCE])


def billion_rows(options):
    if not (path := CACHE / "files" / "billion.onnx").exists():
        onnx.save(seeded_decoders.as_genai(seeded_decoders.BILLION), path)
    engines = Engines("billion", path, options.threads, options.keep, openvino=False)
    text = np.random.default_rng(0).integers(0, seeded_decoders.BILLION.vocabulary, 100).tolist()
    yield from token_rows("billion", path, engines, text, options, CONTEXTS[:1])


CASES = {
    **{name: partial(chat_rows, name) for name in ("smollm2-genai", "smollm2")},
    "whisper": whisper_rows,
    "attention": attention_rows,
    "billion": billion_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="use the modules of an earlier run")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    (CACHE / "files").mkdir(parents=True, exist_ok=True)
    print_machine()
    print_table(HEADER, (x for name in options.cases or CASES for x in CASES[name](options)))


if __name__ == "__main__":
    main()
