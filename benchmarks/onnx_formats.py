"""Converts an f32 model with ONNX Runtime's own quantizer and optimizer, as its users do."""

import logging

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model

logging.disable(logging.INFO)  # The tools log a line for every node.


class _SeededImages(quantization.CalibrationDataReader):
    def __init__(self):
        self.images = iter(np.random.default_rng(0).standard_normal((8, 1, 3, 224, 224), "f4"))

    def get_next(self):
        image = next(self.images, None)
        return None if image is None else {"image": image}


def qdq(source, path):
    """Signed activations and weights, with a scale for each channel."""
    quantization.quantize_static(source, path, _SeededImages(), per_channel=True)


def qoperator(source, path):
    """Unsigned activations, which ONNX Runtime advises for this form on x86."""
    quantization.quantize_static(
        source,
        path,
        _SeededImages(),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def four_bit(source, path):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path, format="protobuf")


def optimized(source, path):
    """The transformer optimizer finds the heads and the hidden size itself."""
    model = optimize_model(str(source), "bert", opt_level=0)
    model.topological_sort()
    onnx.save(model.model, path, format="protobuf")


def half(source, path):
    model = convert_float_to_float16(onnx.load(source), keep_io_types=True)
    onnx.save(model, path, format="protobuf")
