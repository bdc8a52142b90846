"""Quantizing, integer products and the QLinear family, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_graphs import (
    assert_like_onnx_runtime,
    in_numpy,
    normal,
    parsed,
    reference,
)


def codes(*shape, dtype=np.uint8):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(bounds.min, bounds.max + 1, shape, dtype)


def weights(*shape):
    """Seven bits, with which ONNX Runtime is exact on AVX2 too."""
    return codes(*shape, dtype=np.int8) // 2


def steps(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.004, shape).astype(np.float32)


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantizing_along_an_axis_with_scales_that_a_call_gives(domain, dtype):
    text = f"""(float[n,c,2] x, float[m] s, {dtype.__name__}[m] z) => (q, y) {{
        q = {domain}QuantizeLinear<axis=-2>(x, s, z)
        y = {domain}DequantizeLinear<axis=1>(q, s, z) }}"""

    def feed(rows, channels, scales):
        x = normal(rows, channels, 2)
        x[:1, 0] = np.inf, -1e30
        return {"x": x, "s": steps(scales), "z": codes(scales, dtype=dtype)}

    feeds = feed(4, 3, 3), feed(4, 3, 1), feed(0, 3, 3), feed(4, 3, 2), feed(4, 1, 3)
    assert_like_onnx_runtime(parsed(text, 21), *feeds)


def test_quantizing_in_blocks_along_a_dynamic_axis():
    text = """(float[n,3] x, float[m,3] s) => (q, y) {
        q = QuantizeLinear<axis=0, block_size=4, output_dtype=3>(x, s)
        y = DequantizeLinear<axis=0, block_size=4>(q, s) }"""
    feeds = ({"x": normal(n, 3), "s": steps(m, 3) * 9} for n, m in ((8, 2), (9, 3), (9, 2)))
    assert_like_onnx_runtime(parsed(text, 21), *feeds)


@pytest.mark.parametrize("name", ["int4", "uint4", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_types_round_ties_to_even_and_saturate(name):
    text = "(float[n] x) => (y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    model = parsed(text, 21, s=np.float32(2), z=np.zeros((), getattr(ml_dtypes, name)))
    assert_like_onnx_runtime(model, {"x": np.float32([*range(-70, 70), 1e6, -1e6])})


def test_dynamic_quantization():
    text = """(float[b,n,16] x) => (q, s, z, sums, y, fused) {
        q, s, z = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, z, wz)
        y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, c)
        fused = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, c) }"""
    model = parsed(text, w=weights(16, 8), wz=weights(8), ws=steps(8), c=normal(8))
    x = normal(2, 3, 16)
    assert_like_onnx_runtime(model, *({"x": y} for y in (x, np.abs(x), -np.abs(x), x * 0)))


def test_half_precision_scales():
    text = """(float16[n,4] x) => (q, y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    model = parsed(text, 21, s=steps(4).astype(np.float16) * 9, z=weights(4))
    assert_like_onnx_runtime(model, {"x": normal(50, 4).astype(np.float16)}, tolerance=1e-3)


def test_an_integer_convolution_pads_with_its_zero_point():
    text = """(uint8[1,4,h,h] x, uint8 z) => (y) {
        y = ConvInteger<pads=[1,0,2,1], group=2, strides=[2,1]>(x, w, z, wz) }"""
    feed = {"x": codes(1, 4, 5, 5), "z": np.array(99, np.uint8)}
    assert_like_onnx_runtime(parsed(text, w=codes(6, 2, 3, 3), wz=np.uint8(7)), feed)


IMAGE, ROWS, RESULT = "x, s, z", "rows, s, z", "t, tz"
QLINEAR = [
    f"QLinearConv<pads=[1,1,1,1]>({IMAGE}, filters, ws, wz, {RESULT}, c)",
    f"QLinearConv<strides=[2,2]>({IMAGE}, filters, each, wz, {RESULT}, c)",
    f"QLinearMatMul({ROWS}, w, ws, wz, {RESULT})",
    f"QLinearMatMul({ROWS}, w, each, zeros, {RESULT})",
    f"com.microsoft.QGemm<transB=1>({ROWS}, w, each, zeros, c, {RESULT})",
    f"com.microsoft.QGemm<alpha=0.5>({ROWS}, w, ws, wz, c, {RESULT})",
    f"com.microsoft.QLinearAdd({IMAGE}, line, t, tz, {RESULT})",
    f"com.microsoft.QLinearMul({IMAGE}, line, t, tz, {RESULT})",
    f"com.microsoft.QLinearConcat<axis=1>({RESULT}, {IMAGE}, x, t, tz)",
    f"com.microsoft.QLinearWhere(flags, {IMAGE}, line, t, tz, {RESULT})",
    f"com.microsoft.QLinearSigmoid({IMAGE}, {RESULT})",
    f"com.microsoft.QLinearLeakyRelu<alpha=0.2>({IMAGE}, {RESULT})",
    f"com.microsoft.QLinearGlobalAveragePool<channels_last=1>({IMAGE}, {RESULT})",
    f"com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({IMAGE}, {RESULT})",
    f"com.microsoft.QLinearSoftmax<axis=2, opset=11>({IMAGE}, fine, lowest)",
    f"com.microsoft.QLinearSoftmax<axis=1, opset=13>({IMAGE}, fine, lowest)",
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("operator", QLINEAR)
def test_the_qlinear_family(operator, dtype):
    """A code may be off by one, where a float lay between two of them."""
    kind, low = dtype.__name__, np.iinfo(dtype).min
    text = f"({kind}[b,4,h,6] x, {kind}[n,8] rows, float s) => (y) {{ y = {operator} }}"
    constants = {
        "z": dtype(low + 120),
        "t": np.float32(0.03),
        "tz": dtype(low + 131),
        "fine": np.float32(1 / 256),
        "lowest": dtype(low),
        "filters": weights(8, 4, 3, 3),
        "w": weights(8, 8),
        "ws": steps(),
        "wz": np.int8(0),
        "each": steps(8),
        "zeros": np.zeros(8, np.int8),
        "c": codes(8, dtype=np.int16).astype(np.int32) // 4,
        "line": codes(6, dtype=dtype),
        "flags": normal(4, 1, 6) > 0,
    }
    feed = {"x": codes(2, 4, 5, 6, dtype=dtype), "rows": codes(3, 8, dtype=dtype)}
    feed["s"] = np.array(0.02, np.float32)
    model = parsed(text, **constants)
    [got], [wanted] = in_numpy(model)(feed), reference(model)(feed)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(got.astype(int), wanted, atol=1)


def test_a_quantized_mean():
    """ONNX Runtime has no kernel for it."""
    text = """(uint8[n,3,4] x) => (y) {
        y = com.microsoft.QLinearReduceMean<axes=[0,-1], keepdims=1>(x, s, z, s, z) }"""
    x = codes(5, 3, 4)
    [y] = in_numpy(parsed(text, s=np.float32(0.5), z=np.uint8(100)))({"x": x})
    np.testing.assert_array_equal(y, x.mean((0, 2), keepdims=True).round())
