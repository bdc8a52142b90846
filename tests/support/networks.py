"""Small ONNX networks, each with an input, and the recipes that apply to them."""

import numpy as np

from tests.support.samples import normal, onnx_model


def convolutions():
    padded = {"pads": [1] * 4}
    nodes = [
        ("Conv", "x a", "wide", padded),
        ("MaxPool", "wide", "pooled", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Conv", "pooled b", "mixed"),
        ("Conv", "mixed c", "y", padded | {"strides": [2, 2]}),
    ]
    weights = {"a": normal(16, 16, 3, 3), "b": normal(64, 16, 1, 1), "c": normal(64, 64, 3, 3)}
    return onnx_model(nodes, [1, 16, 14, 14], [1, 64, 4, 4], weights), normal(1, 16, 14, 14)


def transformer(depth=128):
    nodes = [("MatMul", "x w", "dense"), ("Erf", "dense", "curved"), ("Softmax", "curved", "y")]
    return onnx_model(nodes, [20, depth], [20, 192], {"w": normal(depth, 192) / 8}), normal(
        20, depth
    )


def quantized():
    nodes = [
        ("DynamicQuantizeLinear", "x", "bytes scale zero"),
        ("MatMulInteger", "bytes w zero w_zero", "sums"),
        ("Cast", "sums", "y", {"to": 1}),
    ]
    weights = {"w": (normal(64, 48) * 40).astype(np.int8), "w_zero": np.int8(3)}
    return onnx_model(nodes, [1, 16, 64], [1, 16, 48], weights), normal(1, 16, 64)


def dynamic_dense():
    nodes = [("MatMul", "x w", "dense"), ("Relu", "dense", "y")]
    return onnx_model(nodes, ["rows", 32], ["rows", 48], {"w": normal(32, 48)}), normal(5, 32)


def classifier():
    nodes = [
        ("Conv", "x a bias", "sums", {"pads": [1] * 4}),
        ("Relu", "sums", "active"),
        ("MaxPool", "active", "pooled", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Reshape", "pooled shape", "rows"),
        ("MatMul", "rows w", "dense"),
        ("Softmax", "dense", "y"),
    ]
    weights = {"a": normal(32, 16, 3, 3) / 12, "bias": normal(32), "w": normal(512, 512) / 22}
    weights["shape"] = np.array([128, 512])
    return onnx_model(nodes, [8, 16, 32, 32], [128, 512], weights), normal(8, 16, 32, 32)


RECIPE_CASES = [
    ("channels-last", convolutions),
    ("channels-last,im2col,data-tiling", convolutions),
    ("padding", transformer),
    ("data-tiling", quantized),
    ("kernels", convolutions),
    ("kernels", transformer),
    ("kernels", quantized),
    ("chains", convolutions),
]
