"""Exports transformers from Hugging Face to ONNX. It needs the bench-torch extra."""

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification


class _FirstOutput(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, **self.options)[0]


def _load(kind, repository):
    return kind.from_pretrained(repository, attn_implementation="eager", dtype=torch.float32)


def _distilbert():
    model = _load(AutoModel, "distilbert/distilbert-base-uncased")
    return _FirstOutput(model), torch.ones(1, 128, dtype=torch.int64)


def _vit():
    model = _load(AutoModelForImageClassification, "google/vit-base-patch16-224")
    return _FirstOutput(model), torch.zeros(1, 3, 224, 224)


def _whisper():
    return _FirstOutput(_load(AutoModel, "openai/whisper-tiny").encoder), torch.zeros(1, 80, 3000)


def _gpt2():
    """One step: the logits of the next token after 32, with no cache."""
    model = _load(AutoModelForCausalLM, "openai-community/gpt2")
    step = _FirstOutput(model, use_cache=False, logits_to_keep=1)
    return step, torch.ones(1, 32, dtype=torch.int64)


MODELS = {"distilbert": _distilbert, "vit": _vit, "whisper": _whisper, "gpt2": _gpt2}


def write(name, path):
    model, example = MODELS[name]()
    torch.onnx.export(model.eval(), (example,), path, opset_version=18, external_data=False)
