"""Races decoders, built with no tuning, against their peers and against the speed of memory.

Each folder is one that an exporter wrote; docs/benchmarks.md has the commands.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks import seeded_decoders
from benchmarks.tables import print_machine, print_table
from tiletune.runtime import load
from tiletune.tuner.api import Tuner, model_file

CONTEXTS, PROMPT, SPOKEN_TOKENS = (24, 1000, 4000), 1000, 64
ROUNDS, STEPS_A_ROUND = 3, 4
# Long enough for the other side's workers to stop spinning.
PAUSE_SECONDS = 0.1
WHISPER_START = [50258, 50259, 50359, 50363]
HEADER = ["model", "case", "ms", "of memory's rate", "over the fastest peer", "same tokens"]


def seconds_of(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def race(runs, rounds=ROUNDS, steps=STEPS_A_ROUND):
    """The median seconds of each, from turns of a few steps."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            times[name] += [seconds_of(run) for _ in range(steps)]
    return {name: float(np.median(x)) for name, x in times.items()}


def bytes_a_second(threads):
    """Of NumPy's maximum over 1 GiB, which each thread reads its part of in one sequence."""
    parts = np.ones((threads, 2**28 // threads), np.int32)
    with ThreadPoolExecutor(threads) as pool:
        return parts.nbytes / min(seconds_of(lambda: [*pool.map(np.max, parts)]) for _ in range(5))


def weight_bytes(path):
    """Of the products' weights, which each token reads whole."""
    graph = onnx.load(path, load_external_data=False).graph
    kinds = ("MatMul", "MatMulNBits", "Gemm", "Transpose")
    names = {x for node in graph.node if node.op_type in kinds for x in node.input}
    return sum(
        prod(x.dims) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
        for x in graph.initializer
        if x.name in names
    )


class Engines:
    """A model in ours and in its peers. Each of `plain` maps named inputs to a list of outputs."""

    def __init__(self, path, options, name, openvino=True):
        module, threads = options.modules / f"{name}.{options.threads}.vmfb", options.threads
        if not module.exists():
            tuner, start = Tuner(threads=threads, db=f"{options.modules}/db"), time.perf_counter()
            tuner.compile(model_file(path), module, auto_tiles="auto", check=False)
            print(f"{name} compiled in {time.perf_counter() - start:.0f} s", file=sys.stderr)
        self.model, settings = load(module, threads=threads), onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(path, settings)
        self.plain = {
            "ours": lambda feed: self.model(**feed),
            "ONNX Runtime": lambda feed: session.run(None, feed),
        }
        if openvino and (run := in_openvino(path, threads)):
            self.plain["OpenVINO"] = run

    def by_hand(self, engine, pasts):
        """As `with_cache()`, through plain calls."""
        names = [x.name for x in self.model.outputs[1:]]
        prefix = "past_key_values" if "." in names[0] else "past"
        pasts, is_merged = dict(pasts), any("branch" in x.name for x in self.model.inputs)

        def call(**feed):
            if is_merged:
                feed["use_cache_branch"] = np.array([any(x.size for x in pasts.values())])
            logits, *presents = self.plain[engine](feed | pasts)
            pairs = zip(names, presents, strict=True)
            pasts.update({name.replace("present", prefix): x for name, x in pairs if x.size})
            return logits

        return call

    def pasts(self, tokens, size=64):
        """Seeded ones stand for a context, whose prompt would take longer than all the rest."""
        random = np.random.default_rng(0)
        return {
            x.name: random.standard_normal((1, x.shape[1], tokens, size), "f")
            for x in self.model.inputs
            if x.name.startswith("past")
        }


def in_openvino(path, threads):
    """None if it is not installed, or refuses the model."""
    with suppress(ImportError, RuntimeError):
        import openvino

        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        # Its results lie in the request, so the call that reads them must be another request's.
        requests = [compiled.create_infer_request() for _ in range(2)]

        def run(feed):
            requests.reverse()
            return requests[0].infer(feed, share_inputs=True, share_outputs=True).to_tuple()

        return run
    return None


def in_genai(folder, options):
    """By context. Empty if the folder is not for onnxruntime-genai, or that is not installed."""
    script = Path(__file__).with_name("genai_tokens.py")
    command = [options.genai_python, script, folder, *map(str, (options.threads, *CONTEXTS))]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        return {}
    return dict(zip(CONTEXTS, map(float, ended.stdout.split()), strict=True))


class Greedy:
    """Each call gives the decoder the likeliest token after its last ones."""

    def __init__(self, decoder, model, length, tokens, **others):
        self.decoder, self.names = decoder, {x.name for x in model.inputs}
        self.length, self.tokens, self.others, self.picked = length, tokens, others, []

    def __call__(self, **pasts):
        total = self.length + len(self.tokens)
        feed = {
            "input_ids": np.array([self.tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],
        }
        feed = {name: x for name, x in feed.items() if name in self.names}
        logits = self.decoder(**feed, **self.others, **pasts)
        self.length, self.tokens = total, [int(logits[0, -1].argmax())]
        self.picked += self.tokens


def row(model, case, seconds, peers, share=None, same=None):
    peer = min(peers, key=peers.get)
    agreement = {None: "", True: "yes", False: "no"}[same]
    lead = f"{peers[peer] / seconds:.2f}x {peer}"
    return [model, case, f"{seconds * 1e3:.2f}", f"{share:.0%}" if share else "", lead, agreement]


def peers_of(times):
    return {name: x for name, x in times.items() if name not in ("ours", "kept")}


def language_rows(name, path, options, rate, contexts=CONTEXTS):
    engines, weights = Engines(path, options, name), weight_bytes(path)
    genai = in_genai(path.parent, options) if path.with_name("genai_config.json").exists() else {}
    for context in contexts:
        pasts = engines.pasts(context)
        decoders = {x: engines.by_hand(x, pasts) for x in engines.plain}
        decoders["kept"] = engines.model.with_cache()
        runs = {
            x: Greedy(decoder, engines.model, context, [100]) for x, decoder in decoders.items()
        }
        for engine, run in runs.items():
            run(**pasts if engine == "kept" else {})
        times, case = race(runs), f"a token after {context:,}"
        share = (weights + sum(x.nbytes for x in pasts.values())) / times["kept"] / rate
        rivals = peers_of(times) | ({"onnxruntime-genai": genai[context]} if genai else {})
        same = [runs[x].picked == runs["ONNX Runtime"].picked for x in ("kept", "ours")]
        yield row(name, f"{case}, `with_cache()`", times["kept"], rivals, share, same[0])
        yield row(name, f"{case}, plain calls", times["ours"], peers_of(times), None, same[1])
    if PROMPT in contexts:
        prompt = np.random.default_rng(0).integers(100, 20000, PROMPT).tolist()
        empty = engines.pasts(0)
        runs = {
            x: Greedy(engines.by_hand(x, empty), engines.model, 0, prompt) for x in engines.plain
        }
        times = race(runs, rounds=1, steps=1)
        same = runs["ours"].picked == runs["ONNX Runtime"].picked
        yield row(name, f"a prompt of {PROMPT:,}", times["ours"], peers_of(times), None, same)


def whisper_rows(folder, options):
    """Seeded features stand for 30 s of speech, and the text has a fixed number of tokens."""
    encoder, decoder = (
        Engines(folder / f"{x}.onnx", options, f"whisper_{x}", openvino=False)
        for x in ("encoder_model", "decoder_model_merged")
    )
    features, texts = np.random.default_rng(0).standard_normal((1, 80, 3000), "f"), {}

    def transcribe(engine):
        encoded = encoder.plain[engine]({"input_features": features})
        if engine == "ours":
            call = decoder.model.with_cache()
        else:
            call, [encoded] = decoder.by_hand(engine, decoder.pasts(0)), encoded
        step = Greedy(call, decoder.model, 0, WHISPER_START, encoder_hidden_states=encoded)
        for _ in range(SPOKEN_TOKENS):
            step()
        texts[engine] = step.picked

    times = race({x: lambda x=x: transcribe(x) for x in decoder.plain}, steps=1)
    case, same = f"30 s to {SPOKEN_TOKENS} tokens", texts["ours"] == texts["ONNX Runtime"]
    yield row("Whisper", case, times["ours"], peers_of(times), None, same)


def attention_rows(options):
    onnx.save(seeded_decoders.one_grouped_attention(), path := options.modules / "attention.onnx")
    engines = Engines(path, options, "attention", openvino=False)
    joined = np.random.default_rng(0).standard_normal((1, 1, 960), "f")
    lengths = {"last": np.int32([1023]), "total": np.array(1024, np.int32)}
    feed = {"joined": joined, **lengths, **engines.pasts(1023)}
    times = race({x: lambda run=run: run(feed) for x, run in engines.plain.items()}, steps=100)
    yield row("GroupQueryAttention", "a token after 1,023", times["ours"], peers_of(times))


def rows(options, rate):
    for name, folder in (("4 bits", options.four_bit), ("f32", options.f32)):
        if folder:
            yield from language_rows(name, folder / "model.onnx", options, rate)
    if options.whisper:
        yield from whisper_rows(options.whisper, options)
    yield from attention_rows(options)
    if options.billion:
        path = options.modules / "billion.onnx"
        onnx.save(seeded_decoders.as_genai(seeded_decoders.BILLION), path)
        yield from language_rows("a billion weights", path, options, rate, CONTEXTS[:1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--four-bit", type=Path, help="SmolLM2 from onnxruntime-genai's builder")
    parser.add_argument("--f32", type=Path, help="SmolLM2 from optimum")
    parser.add_argument("--whisper", type=Path, help="Whisper-tiny from optimum")
    parser.add_argument("--billion", action="store_true", help="a seeded decoder in 4 bits too")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--modules", type=Path, help="keeps the builds, and uses those it finds")
    parser.add_argument("--genai-python", default=sys.executable, help="has onnxruntime-genai")
    options = parser.parse_args()
    print_machine()
    rate = bytes_a_second(options.threads)
    print(f"Memory is read at {rate / 1e9:.1f} GB/s with --threads {options.threads}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        options.modules = options.modules or Path(folder)
        options.modules.mkdir(exist_ok=True)
        print_table(HEADER, rows(options, rate))


if __name__ == "__main__":
    main()
