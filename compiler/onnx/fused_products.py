"""Products and convolutions with an activation, as ONNX Runtime's optimizer writes them."""

from dataclasses import replace
from typing import Any

from ..graph.moves import broadcast_to, elementwise
from ..graph.values import Scalar, Value, clamp
from . import activations
from .convolutions import conv
from .functions import tanh
from .node import Node, Operator
from .products import gemm, matmul
from .tensors import Refused, Tensor

_PARAMETERS = ("alpha", "beta", "gamma")
_SCALED = {"ScaledTanh": tanh, "ParametricSoftplus": activations.softplus}


def _activated(node: Node, x: Value, name: str, given: dict[str, Any]) -> Value:
    if name in _SCALED:
        alpha, beta = given.get("alpha", 1.0), given.get("beta", 1.0)
        return node.build.compute(x.shape, lambda *at: _SCALED[name](x.at(*at) * beta) * alpha)
    if name not in activations.OPERATORS:
        raise Refused(f"with activation={name}")
    tensors: list[Tensor | None] = [Tensor(x, node.dtype(0))]
    y = activations.OPERATORS[name](
        replace(node, op=name, tensors=tensors, attributes=given, asked=set())
    )
    assert isinstance(y, Value)
    return y


def _fused_conv(node: Node) -> Value:
    build, y = node.build, conv(node)
    if (addend := node.optional(3)) is not None:
        y = elementwise(build, Scalar.__add__, y, broadcast_to(build, addend, y.shape))
    name, given = node.attribute("activation", ""), node.attribute("activation_params", [])
    if name == "Clip":
        return build.compute(y.shape, lambda *at: clamp(y.at(*at), *given))
    return _activated(node, y, name, dict(zip(_PARAMETERS, given, strict=False))) if name else y


def _fused_gemm(node: Node) -> Value:
    present = (x for x in _PARAMETERS if f"activation_{x}" in node.attributes)
    given = {x: node.attribute(f"activation_{x}") for x in present}
    name, y = node.attribute("activation", ""), gemm(node)
    return _activated(node, y, name, given) if name else y


def _gemm_fast_gelu(node: Node) -> Value:
    build, y = node.build, matmul(node.build, node.input(0), node.input(1))
    if (bias := node.optional(2)) is not None:
        y = elementwise(build, Scalar.__add__, y, broadcast_to(build, bias, y.shape))
    return elementwise(build, activations.tanh_gelu, y)


OPERATORS: dict[str, Operator] = {
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.GemmFastGelu": _gemm_fast_gelu,
}
