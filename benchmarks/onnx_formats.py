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


def four_bit(source, path, accuracy_level=None):
    model = _with_matmuls(onnx.load(source))
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path, format="protobuf")


def _with_matmuls(model):
    """The quantizer takes only a MatMul of an initializer: no Gemm, and no transposed weights."""
    weights, nodes = {x.name: x for x in model.graph.initializer}, []
    for node in model.graph.node:
        if node.op_type == "Gemm":
            product = f"{node.name}/product"
            nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output))
        elif node.op_type == "Transpose" and node.input[0] in weights:
            turned = onnx.numpy_helper.to_array(weights[node.input[0]]).T
            model.graph.initializer.append(onnx.numpy_helper.from_array(turned, node.output[0]))
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def optimized(source, path):
    """The transformer optimizer finds the heads and the hidden size itself."""
    model = optimize_model(str(source), "bert", opt_level=0)
    model.topological_sort()
    onnx.save(model.model, path, format="protobuf")


def half(source, path):
    model = convert_float_to_float16(onnx.load(source), keep_io_types=True)
    onnx.save(model, path, format="protobuf")
