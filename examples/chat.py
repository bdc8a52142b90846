"""A chat with SmolLM2. Each line of the input is a message.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 \
    -p int4 -e cpu --extra_options hf_token=false
tiletune compile smollm2/model.onnx --auto-tiles -o smollm2/model.vmfb
python examples/chat.py smollm2
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from tiletune.runtime import load

LONGEST_REPLY = 256


class Chat:
    def __init__(self, module, tokenizer):
        self.decoder, self.length = load(module).with_cache(), 0
        self.tokenizer = Tokenizer.from_file(str(tokenizer))

    def next_token(self, tokens):
        """The decoder has all earlier tokens, so it is given the new ones alone."""
        total = self.length + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],  # Only optimum's export takes it.
        }
        logits = self.decoder(**{x.name: inputs[x.name] for x in self.decoder.inputs})
        self.length = total
        return int(logits[0, -1].argmax())

    def reply(self, message):
        """Yields its text piece by piece."""
        turn = f"<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n"
        tokens = self.tokenizer.encode("<|im_end|>\n" * bool(self.length) + turn).ids
        stream, end = DecodeStream(), self.tokenizer.token_to_id("<|im_end|>")
        for _ in range(LONGEST_REPLY):
            if (tokens := [self.next_token(tokens)]) == [end]:
                return
            yield stream.step(self.tokenizer, tokens[0]) or ""


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "smollm2")
    chat = Chat(folder / "model.vmfb", folder / "tokenizer.json")
    for line in sys.stdin:
        for piece in chat.reply(line.strip()):
            print(piece, end="", flush=True)
        print()
