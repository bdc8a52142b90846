"""Weights of a few bits in blocks, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights


def codes(*shape, dtype=np.uint8):
    bounds = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(bounds.min, bounds.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("depth", [80, 96])
@pytest.mark.parametrize(
    ("bits", "block", "zeros", "has_order"),
    [
        (4, 32, None, False),
        (4, 16, "packed", False),
        (4, 32, "float", False),
        (4, 32, "float", True),  # With a g_idx, ONNX Runtime drops packed zero points.
        (8, 32, "packed", False),
        (2, 32, None, False),
        (2, 16, "packed", False),
    ],
)
def test_matmul(depth, bits, block, zeros, has_order):
    blocks = -(-depth // block)
    constants = {"w": codes(8, blocks, block * bits // 8), "s": normal(8 * blocks), "c": normal(8)}
    if zeros:
        constants["z"] = (
            codes(8, -(-blocks * bits // 8)) if zeros == "packed" else normal(8, blocks)
        )
    if has_order:
        constants["g"] = np.arange(depth, dtype=np.int32) // block
    optional = ", ".join(x if x in constants else '""' for x in "zg")
    text = f"""(float[b,n,k] x) => (y) {{ y = com.microsoft.MatMulNBits
        <K={depth}, N=8, bits={bits}, block_size={block}>(x, w, s, {optional}, c) }}"""
    feeds = ({"x": normal(2, n, k)} for n, k in ((3, depth), (0, depth), (1, 64)))
    assert_like_onnx_runtime(parsed(text, **constants), *feeds)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gathering_rows_of_bytes(bits, has_zeros):
    text = f"""(int64[b,n] ids) => (y) {{ y = com.microsoft.GatherBlockQuantized
        <bits={bits}, block_size=16>(w, ids, s{", z" * has_zeros}) }}"""
    constants = {"w": codes(300, 6 * bits), "s": normal(300, 3), "z": codes(300, -(-3 * bits // 8))}
    feeds = ({"ids": np.int64([ids])} for ids in ([299, 0, -2], [], [300, -301, 2**40]))
    assert_like_onnx_runtime(parsed(text, 21, **constants), *feeds)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("length", [32, 41])
def test_onnxs_four_bit_types(dtype, length):
    text = """(int32[n] ids) => (rows, columns, whole) {
        rows = com.microsoft.GatherBlockQuantized<block_size=16>(w, ids, s, z)
        columns = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis=1>(w, ids, s)
        whole = DequantizeLinear<axis=1, block_size=16>(w, s, z) }"""
    blocks = -(-length // 16)
    w, z = codes(600, length, dtype=dtype), codes(600, blocks, dtype=dtype)
    model = parsed(text, 21, w=w, s=normal(600, blocks), z=z)
    assert_like_onnx_runtime(model, {"ids": np.int32([4, 0, -1, 20])})


def test_weights_that_an_embedding_shares_are_stored_once_and_stay_packed():
    text = """(int64[1,n] ids) => (y) {
        table = Reshape(w, shape)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, s)
        y = com.microsoft.MatMulNBits<K=128, N=512, block_size=32>(x, w, s) }"""
    w = codes(512, 4, 16)
    model = parsed(text, 21, w=w, s=normal(512, 4), shape=np.int64([512, 64]))
    assert_like_onnx_runtime(model, {"ids": np.int64([[511, 7]])})
    layers = read_onnx(model, {}, Weights()).graph.layers
    stored = [x.data for layer in layers for x in layer.inputs if x.data is not None]
    assert max(x.nbytes for x in stored) == w.nbytes
