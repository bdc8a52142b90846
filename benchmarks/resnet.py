"""Builds timm's ResNets as ONNX graphs straight from their weights, so no PyTorch is needed."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks.onnx_graph import Graph

BATCH_NORM_EPSILON = 1e-5


class _ResNet(Graph):
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.weights = weights

    def conv(self, x: str, conv: str, norm: str, stride: int) -> str:
        """A convolution with its batch norm folded in, as PyTorch's exporter writes it."""
        w = self.weights
        scale = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        kernel = w[f"{conv}.weight"] * scale[:, None, None, None]
        bias = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * scale
        pads = [kernel.shape[-1] // 2] * 4
        return self.add("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    def block(self, x: str, name: str, stride: int) -> str:
        bottleneck = f"{name}.conv3.weight" in self.weights
        strides = [1, stride, 1] if bottleneck else [stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = self.conv(y, f"{name}.conv{i}", f"{name}.bn{i}", step)
            y = self.add("Relu", y) if i < len(strides) else y
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", self.add("Add", y, x))


def build(repository: str, path: Path, batch: int | str = 1) -> None:
    graph = _ResNet(load_file(hf_hub_download(repository, "model.safetensors")))
    x = graph.add("Relu", graph.conv("image", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        block = 0
        while f"layer{layer}.{block}.conv1.weight" in graph.weights:
            x = graph.block(x, f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1)
            block += 1
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, graph.weights["fc.weight"], graph.weights["fc.bias"], transB=1)
    graph.save(path, [batch, 3, 224, 224], [batch, 1000])
