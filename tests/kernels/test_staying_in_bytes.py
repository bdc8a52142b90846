"""A statically quantized network stores no floats between its layers."""

import numpy as np

from tests.support.onnx_graphs import assert_like_onnx_runtime, compiled, parsed
from tiletune.compiler.build import lowered, prepared
from tiletune.compiler.graph.layers import KernelCall
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights
from tiletune.compiler.typical_sizes import dynamic_sizes

RANDOM = np.random.default_rng(0)


def rounded(name, scale, zero):
    return f"""
        {name}_codes = QuantizeLinear({name}_real, {scale}, {zero})
        {name} = DequantizeLinear({name}_codes, {scale}, {zero})"""


def network():
    """Scales are powers of two, so that both sides round the same sums."""
    body = f"""
        image = DequantizeLinear(x, fine, middle)
        filters = DequantizeLinear<axis=0>(w, scales)
        sums_real = Conv(image, filters) {rounded("sums", "coarse", "signed")}
        gate_real = Sigmoid(sums) {rounded("gate", "finest", "low")}
        swish_real = Mul(sums, gate) {rounded("swish", "coarse", "middle")}
        left_real, right_real = Split<axis=1, num_outputs=2>(swish)
        {rounded("left", "coarse", "middle")} {rounded("right", "fine", "signed")}
        joined_real = Concat<axis=1>(right, image, left) {rounded("joined", "coarse", "middle")}
        spread = DequantizeLinear<axis=1>(v, scales)
        large = ConvTranspose<strides=[2,2]>(joined, spread)
        y = QuantizeLinear(large, coarse, middle)
    """
    return parsed(
        f"(uint8[1,8,rows,columns] x) => (uint8[] y) {{ {body} }}",
        w=RANDOM.integers(-60, 60, (16, 8, 1, 1), np.int8),
        v=RANDOM.integers(-60, 60, (24, 16, 3, 2), np.int8),
        scales=np.float32(2.0 ** RANDOM.integers(-8, -6, 16)),
        coarse=np.float32(2**-4),
        fine=np.float32(2**-6),
        finest=np.float32(2**-8),
        middle=np.uint8(120),
        low=np.uint8(0),
        signed=np.int8(-3),
    )


def kernel_calls(model, tuner):
    read = read_onnx(model, {}, Weights())
    graph = prepared(read.graph)
    sizes = dynamic_sizes(read.interface.inputs, {}, graph)
    graph = lowered(graph, sizes, tuner.target.backend.processor, kernels=True, rounds=False)
    return [x for x in graph.layers if isinstance(x, KernelCall)]


def test_its_kernels_give_bytes_and_an_activation_is_a_table(tuner):
    calls = kernel_calls(network(), tuner)
    assert {x.result.type for x in calls} <= {"i8", "u8"}
    products = [x.kernel for x in calls if x.kernel.family == "matmul"]
    assert [(x.weights, x.epilogue.has("gather")) for x in products] == [
        ("i8", True),
        ("i8", False),
    ]


def test_it_gives_the_codes_of_onnx_runtime():
    sides = [(1, 1), (5, 7), (16, 9)]
    feeds = ({"x": RANDOM.integers(0, 256, (1, 8, *side), np.uint8)} for side in sides)
    assert_like_onnx_runtime(network(), *feeds, engine=compiled)


def test_a_pool_of_unsigned_bytes_is_a_kernel(tuner):
    body = "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"
    model = parsed(f"(uint8[1,20,rows,9] x) => (uint8[] y) {{ {body} }}")
    assert "channelwise" in [x.kernel.family for x in kernel_calls(model, tuner)]
    feed = {"x": RANDOM.integers(0, 256, (1, 20, 6, 9), np.uint8)}
    assert_like_onnx_runtime(model, feed, engine=compiled)
