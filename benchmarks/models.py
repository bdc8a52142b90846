"""The whole models of the benchmarks, each written once into the cache."""

import sys
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import kernels, resnet, seeded_networks, single_layers
from tiletune.system.files import replacing
from tiletune.tuner.api import model_file

CACHE = Path(__file__).parent.parent / ".cache" / "models"
RESULTS = CACHE.parent / "results"
MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET18 = "timm/resnet18.a1_in1k"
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


def _rescaled(*sizes):
    return lambda path: path.write_text(kernels.rescaled_matmul(*sizes))


def _converted(name, conversion):
    def write(path):
        from benchmarks import onnx_formats  # ONNX Runtime's tools take seconds to import.

        getattr(onnx_formats, conversion)(load(name).path, path)

    return write


# The file's name, how to write it, and the sizes to fix.
MODELS = {
    "resnet18": ("resnet18.onnx", lambda path: resnet.build(RESNET18, path), {}),
    "minilm": ("minilm.onnx", _minilm("onnx/model.onnx"), TOKENS),
    "minilm-int8": ("minilm-int8.onnx", _minilm("onnx/model_quantized.onnx"), TOKENS),
    "resnet50": ("resnet50.onnx", lambda path: resnet.build("timm/resnet50.a1_in1k", path), {}),
    **{n: (f"{n}.onnx", _exported(n), {}) for n in ("distilbert", "vit", "whisper", "gpt2")},
    "mobilenet-int8": ("mobilenet-int8.mlir", _mobilenet, {}),
    "mobilenetv2": ("mobilenetv2.onnx", seeded_networks.mobilenetv2, {}),
    "unet": ("unet.onnx", seeded_networks.unet, {}),
    "resnet18-qdq": ("resnet18-qdq.onnx", _converted("resnet18", "qdq"), {}),
    "resnet18-qoperator": ("resnet18-qoperator.onnx", _converted("resnet18", "qoperator"), {}),
    "minilm-4bit": ("minilm-4bit.onnx", _converted("minilm", "four_bit"), TOKENS),
    "minilm-optimized": ("minilm-optimized.onnx", _converted("minilm", "optimized"), TOKENS),
    "minilm-f16": ("minilm-f16.onnx", _converted("minilm", "half"), TOKENS),
    "minilm-dynamic": ("minilm.onnx", _minilm("onnx/model.onnx"), {}),
    "minilm-int8-dynamic": ("minilm-int8.onnx", _minilm("onnx/model_quantized.onnx"), {}),
    "resnet18-dynamic": ("resnet18-dynamic.onnx", lambda p: resnet.build(RESNET18, p, "batch"), {}),
    **{n: (f"{n}.onnx", partial(single_layers.write, n), {}) for n in single_layers.LAYERS},
    "rescale-large": ("rescale-large.mlir", _rescaled(256, 512, 256), {}),
    "rescale-small": ("rescale-small.mlir", _rescaled(49, 320, 960), {}),
}
_SENTENCES = {"batch_size": (1, 3, 1, 8), "sequence_length": (8, 37, 128, 256)}
# The sizes at which a dynamic model is tuned and raced, as `--typical` takes them.
TYPICAL = {
    "minilm-dynamic": _SENTENCES,
    "minilm-int8-dynamic": _SENTENCES,
    "resnet18-dynamic": {"batch": (1, 3, 16)},
}


def load(name):
    file, write, dims = MODELS[name]
    if not (CACHE / file).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with replacing(CACHE / file) as draft:
            write(draft)
    return model_file(CACHE / file, dims=dims, typical=TYPICAL.get(name))


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(load(wanted).path)
