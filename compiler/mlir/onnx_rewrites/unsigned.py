"""Operators on 8-bit integers that IREE lowers as if every byte had a sign."""

import numpy as np

from .expansion import INT32, Expansion, Rule
from .graph import onnx

_UINT8: int = onnx.TensorProto.UINT8


def _in_floats(e: Expansion) -> list[str] | None:
    """Every byte is exact in f32. This is also the form that a QDQ file gives the operator."""
    x, *rest = e.node.input
    if e.graph.dtype(x) != np.uint8:
        return None
    unit = 1.0, np.zeros((), np.uint8)
    real = e.op("DequantizeLinear", x, *unit)
    first, *others = e.ops(len(e.node.output), e.node.op_type, real, *rest)
    e.nodes[-1].attribute.extend(e.node.attribute)
    gives_indices = e.node.op_type.startswith("Arg")
    return [first if gives_indices else e.op("QuantizeLinear", first, *unit), *others]


def _cast(e: Expansion) -> list[str] | None:
    """IREE converts a float straight to a signed byte, which is undefined from 128 on."""
    [x] = e.inputs(1)
    dtype = e.graph.dtype(x)
    if e.attributes["to"] != _UINT8 or dtype is None or dtype.kind != "f":
        return None
    return [e.op("Cast", e.op("Cast", x, to=INT32), to=_UINT8)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("MaxPool", "ArgMax", "ArgMin", "Resize"), _in_floats),
    "Cast": _cast,
}
