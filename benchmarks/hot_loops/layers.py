"""Single layers with seeded weights, one for each kind of inner loop."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_TOKENS, _WIDTH = 120, 384


class _Model:
    def __init__(self):
        self.nodes, self.inputs, self.constants = [], [], []
        self._random = np.random.default_rng(0)

    def input(self, *shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", element, shape))
        return self.inputs[-1].name

    def weights(self, *shape, dtype=np.float32):
        values = self._random.integers(1, 128, shape).astype(dtype)
        self.constants.append(numpy_helper.from_array(values, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"y{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def _matmul(m):
    return m.add("MatMul", m.input(_TOKENS, _WIDTH), m.weights(_WIDTH, _WIDTH))


def _byte_matmul(m, dtype):
    rows = m.input(_TOKENS, _WIDTH, dtype=dtype)
    return m.add("MatMulInteger", rows, m.weights(_WIDTH, _WIDTH, dtype=np.int8))


def _convolution(m, kind, inputs, weights, groups=1):
    image = m.add("Transpose", m.input(1, 60, 60, 128, dtype=inputs), perm=[0, 3, 1, 2])
    filters = m.weights(128, 128 // groups, 3, 3, dtype=weights)
    result = m.add(kind, image, filters, pads=[1] * 4, strides=[2, 2], group=groups)
    return m.add("Transpose", result, perm=[0, 2, 3, 1])


def _attention(m):
    queries, keys, values = (m.input(1, 6, _TOKENS, 64) for _ in range(3))
    scores = m.add("MatMul", queries, m.add("Transpose", keys, perm=[0, 1, 3, 2]))
    return m.add("MatMul", m.add("Softmax", scores), values)


def _four_bit_matmul(m, **level):
    codes = m.weights(_WIDTH, _WIDTH // 32, 16, dtype=np.uint8)
    operands = m.input(_TOKENS, _WIDTH), codes, m.weights(_WIDTH * _WIDTH // 32)
    sizes = {"K": _WIDTH, "N": _WIDTH, "bits": 4, "block_size": 32}
    return m.add("MatMulNBits", *operands, domain="com.microsoft", **sizes, **level)


LAYERS = {
    "f32-matmul": _matmul,
    "i8-matmul": lambda m: _byte_matmul(m, np.int8),
    "u8-matmul": lambda m: _byte_matmul(m, np.uint8),
    "f32-convolution": lambda m: _convolution(m, "Conv", np.float32, np.float32),
    "u8-convolution": lambda m: _convolution(m, "ConvInteger", np.uint8, np.int8),
    "depthwise": lambda m: _convolution(m, "Conv", np.float32, np.float32, groups=128),
    "attention": _attention,
    "4-bit-matmul": lambda m: _four_bit_matmul(m, accuracy_level=4),
}


def save_layer(name, path):
    model = _Model()
    result = helper.make_empty_tensor_value_info(LAYERS[name](model))
    graph = helper.make_graph(model.nodes, "main", model.inputs, [result], model.constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
