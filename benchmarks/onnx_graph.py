"""Writes an ONNX graph from an image to one result, node by node."""

import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self):
        self.nodes, self.constants = [], []

    def add(self, kind, *inputs, **attributes):
        """An input is a value's name, or an array that becomes a constant."""
        output = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def save(self, path, image_shape, result_shape):
        """The input is `image`, and the result is that of the last node."""
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, image_shape)
        last = self.nodes[-1].output[0]
        result = helper.make_tensor_value_info(last, TensorProto.FLOAT, result_shape)
        proto = helper.make_graph(self.nodes, "main", [image], [result], self.constants)
        opset = helper.make_opsetid("", 17)
        onnx.save(helper.make_model(proto, opset_imports=[opset], ir_version=8), path)
