"""The whole models of the benchmarks, built from Hugging Face by name."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import resnet
from tiletune.tuner.api import model_file
from tiletune.tuner.system.files import replacing

CACHE = Path(__file__).parent.parent / ".cache" / "models"
RESULTS = CACHE.parent / "results"
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = {"batch_size": 1, "sequence_length": 128}


def _minilm(file):
    return lambda path: path.write_bytes(Path(hf_hub_download(MINILM, file)).read_bytes())


def _exported(name):
    def write(path):
        from benchmarks import exports  # Needs PyTorch, which the other models do not.

        exports.write(name, path)

    return write


def _mobilenet(path):
    from benchmarks import mobilenet

    path.write_text(mobilenet.text())


# The file's name, how to write it, and the sizes to fix.
MODELS = {
    "resnet18": ("resnet18.onnx", lambda path: resnet.build("timm/resnet18.a1_in1k", path), {}),
    "minilm": ("minilm.onnx", _minilm("onnx/model.onnx"), TOKENS),
    "minilm-int8": ("minilm-int8.onnx", _minilm("onnx/model_quantized.onnx"), TOKENS),
    "resnet50": ("resnet50.onnx", lambda path: resnet.build("timm/resnet50.a1_in1k", path), {}),
    **{n: (f"{n}.onnx", _exported(n), {}) for n in ("distilbert", "vit", "whisper", "gpt2")},
    "mobilenet-int8": ("mobilenet-int8.mlir", _mobilenet, {}),
}


def load(name):
    file, write, dims = MODELS[name]
    if not (CACHE / file).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with replacing(CACHE / file) as draft:
            write(draft)
    return model_file(CACHE / file, dims=dims)


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(load(wanted).path)
