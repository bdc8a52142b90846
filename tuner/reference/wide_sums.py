"""Quantized products whose bias is added in floats.

A quantizer gives a channel with next to no weights a bias at the very end of 32 bits. Both engines
add that in 32 bits, where the sum can wrap round and change its sign.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.buffers import Array

OPERATORS = {"QLinearConv": "Conv", "QGemm": "Gemm"}
"""From each to its like in floats, which has the same attributes."""


def with_wide_sums(
    node: Any, inputs: list[Any], in_floats: Callable[[Array, Array], Array]
) -> Array:
    """The node's result. `in_floats` runs its like."""
    x, x_scale, x_zero, w, w_scale, w_zero, *rest = inputs
    rest.extend([None] * (3 - len(rest)))
    given = {attribute.name: attribute for attribute in node.attribute}
    if is_convolution := node.op_type == "QLinearConv":
        (y_scale, y_zero, bias), along = rest, (-1, *[1] * (w.ndim - 1))
    else:
        is_turned = "transB" in given and given["transB"].i
        (bias, y_scale, y_zero), along = rest, (-1, 1) if is_turned else (-1,)
    centred = (x.astype(np.float32) - x_zero, w.astype(np.float32) - w_zero.reshape(along))
    channels = (-1, *[1] * (x.ndim - 2))
    sums = in_floats(*centred).astype(np.float64)
    if bias is not None:
        factor = given["alpha"].f if "alpha" in given else 1.0
        sums += factor * (bias.reshape(channels) if is_convolution else bias)
    real = sums * x_scale * w_scale.reshape(channels)
    if y_scale is None:
        return real.astype(np.float32)
    limits = np.iinfo(y_zero.dtype)
    return (np.rint(real / y_scale) + y_zero).clip(limits.min, limits.max).astype(y_zero.dtype)
