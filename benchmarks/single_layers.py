"""ONNX models of one layer each, with seeded weights."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

# The inputs, the nodes that compute `y`, and the shape of the weights `w`.
LAYERS = {
    "grouped": (
        "float[1,256,14,14] x",
        "y = Conv<group=32, pads=[1,1,1,1]>(x, w)",
        (256, 8, 3, 3),
    ),
    "transposed": (
        "float[1,96,20,20] x",
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)",
        (96, 48, 4, 4),
    ),
    "depthwise": (
        "float[1,144,56,56] x",
        "y = Conv<group=144, pads=[1,1,1,1]>(x, w)",
        (144, 1, 3, 3),
    ),
    "softmax": ("float[12,197,197] x", "y = Softmax(x)", None),
    "attention": (
        "float[8,384,64] q, float[8,64,384] k, float[8,384,64] v",
        "s = MatMul(q, k) t = Mul(s, w) p = Softmax(t) y = MatMul(p, v)",
        (),
    ),
}


def write(name, path):
    inputs, nodes, shape = LAYERS[name]
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = parser.parse_model(f"{header} main ({inputs}) => (float[] y) {{ {nodes} }}")
    if shape is not None:
        weights = np.asarray(np.random.default_rng(0).normal(0, 0.1, shape), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(onnx.shape_inference.infer_shapes(model), path, format="protobuf")
