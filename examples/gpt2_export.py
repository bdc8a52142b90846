"""Writes GPT-2 with a key-value cache to gpt2.onnx. It needs the bench-torch extra."""

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Step(torch.nn.Module):
    """From new tokens and the cache so far, the next token's logits and the longer cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(
            "openai-community/gpt2", attn_implementation="eager", dtype=torch.float32
        )

    def forward(self, input_ids, past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        output = self.model(input_ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        present = (x for layer in output.past_key_values.layers for x in (layer.keys, layer.values))
        return output.logits, *present


def export(path):
    step = Step().eval()
    config = step.model.config
    names = [f"{kind}.{layer}" for layer in range(config.n_layer) for kind in ("key", "value")]
    cache = [torch.zeros(1, config.n_head, 3, config.n_embd // config.n_head) for _ in names]
    torch.onnx.export(
        step,
        (torch.ones(1, 5, dtype=torch.int64), cache),
        path,
        opset_version=18,
        external_data=False,
        dynamic_shapes=({1: "length"}, [{2: "past"} for _ in names]),
        input_names=["input_ids", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
    )


if __name__ == "__main__":
    export("gpt2.onnx")
