"""Generates text with GPT-2, and checks that ONNX Runtime picks the same tokens.

python examples/gpt2_export.py
tiletune compile gpt2.onnx --auto-tiles --typical length=1,128 --typical past=160,0 -o gpt2.vmfb
python examples/gpt2_generate.py "The best way to tune a compiler is"
"""

import sys

import numpy as np

from tiletune.runtime import load


def empty_cache(model):
    """Each cache input with no tokens in it."""
    shapes = ([n if isinstance(n, int) else 0 for n in spec.shape] for spec in model.inputs[1:])
    return [np.zeros(shape, np.float32) for shape in shapes]


def greedy_tokens(step, prompt, cache, count):
    """One module serves the prompt and each next token. Its results feed it with no copy."""
    tokens = prompt
    for _ in range(count):
        logits, *cache = step(np.array([tokens], np.int64), *cache)
        tokens = [int(logits.argmax())]
        yield tokens[0]


def onnx_runtime_step(session):
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def main(text, count=32):
    import onnxruntime
    from transformers import AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained("openai-community/gpt2"), load("gpt2.vmfb")
    prompt, cache = tokenizer.encode(text), empty_cache(model)
    ours = list(greedy_tokens(model, prompt, cache, count))
    print(text + tokenizer.decode(ours))
    reference = onnx_runtime_step(onnxruntime.InferenceSession("gpt2.onnx"))
    if ours != list(greedy_tokens(reference, prompt, cache, count)):
        sys.exit("ONNX Runtime picks other tokens")
    print("ONNX Runtime picks the same tokens")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "The best way to tune a compiler is")
