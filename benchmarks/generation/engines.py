"""A decoder in our runtime and in its peers, and the loops that feed each its own caches."""

import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.zoo import measuring
from benchmarks.zoo.origins import python_of
from tiletune.runtime import load
from tiletune.tuner.measuring import onnx_runtime, open_vino

OURS, REFERENCE = "ours", "ONNX Runtime"
_HEAD_SIZE = 64


class Engines:
    """Each of `plain` maps named inputs to a list of outputs."""

    def __init__(self, name, path, threads, keep, openvino=True):
        self.model = load(measuring.built(name, path, threads, keep))
        settings = onnx_runtime.OnnxRuntimeSettings(threads, spinning=True)
        session = onnx_runtime.session(path, {}, settings)
        self.plain = {
            OURS: lambda feed: self.model(**feed),
            REFERENCE: lambda feed: session.run(None, feed),
        }
        with suppress(ImportError, RuntimeError):
            if openvino:
                self.plain["OpenVINO"] = open_vino.compiled(path, self.model.inputs, threads, 2)

    def empty_caches(self):
        return {
            x.name: np.zeros((1, x.shape[1], 0, _HEAD_SIZE), np.float32)
            for x in self.model.inputs
            if x.name.startswith("past")
        }


class ByHand:
    """As `with_cache()`, through plain calls."""

    def __init__(self, engines, engine, pasts):
        self.run, self.pasts = engines.plain[engine], dict(pasts)
        presents = [x.name for x in engines.model.outputs[1:]]
        prefix = "past_key_values" if "." in presents[0] else "past"
        self.names = [name.replace("present", prefix) for name in presents]
        self.is_merged = any("branch" in x.name for x in engines.model.inputs)

    def __call__(self, **feed):
        if self.is_merged:
            feed["use_cache_branch"] = np.array([any(x.size for x in self.pasts.values())])
        logits, *presents = self.run(feed | self.pasts)
        self.pasts |= {name: x for name, x in zip(self.names, presents, strict=True) if x.size}
        return logits


class Greedy:
    """Each call gives the decoder `tokens`, which are then the likeliest one after those."""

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


class Genai:
    """onnxruntime-genai in a process of its own. A call gives the seconds of its next token."""

    def __init__(self, folder, threads, most_tokens):
        script = Path(__file__).with_name("genai_tokens.py")
        command = [python_of("transformers5"), script, folder, str(threads), str(most_tokens)]
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def __call__(self, *context):
        """With a context, it first takes the tokens of that which lie past its own."""
        print(*context, file=self.child.stdin, flush=True)
        return float(self.child.stdout.readline())
