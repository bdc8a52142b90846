"""What tells a fault from rounding, on values that NumPy stands in for."""

import numpy as np
import onnx
import pytest

from tests.support.onnx_graphs import normal, parsed
from tiletune.compiler.onnx.model import declared_inputs
from tiletune.models.typical import Case
from tiletune.tuner.reference.closeness import mismatch
from tiletune.tuner.reference.engines import NotComputed, Rejected
from tiletune.tuner.reference.feeds import Feeds
from tiletune.tuner.reference.layers import Walk
from tiletune.tuner.reference.messages import OnnxFile
from tiletune.tuner.reference.stepping import Stepper


def stepper(model, untrusted=False, **saving):
    onnx.save(model, "m.onnx", **saving)
    return Stepper(OnnxFile(path="m.onnx", untrusted=untrusted))


def fault(model, feed, y, rounds=False):
    return Walk(stepper(model), rounds, feed).first_fault({}, {"y": y})


def test_a_large_row_hides_no_spoiled_one():
    wanted = normal(5, 64) * np.float32([[1e6], [1], [1], [1], [1]])
    assert mismatch(wanted * np.float32(1.0001), wanted) is None
    assert "1 of 320" in mismatch(wanted + np.float32(np.arange(320) == 70).reshape(5, 64), wanted)
    masked = np.float32([[-3e38, 0.5, 1]])
    assert mismatch(np.float32([[-3e38, 0.6, 1]]), masked)
    assert mismatch(np.float32([np.inf]), np.float32([-np.inf]))
    assert mismatch(np.int64([2**60 + 1]), np.int64([2**60]))


def test_a_quantization_step_at_a_tie_is_rounding_and_elsewhere_a_fault():
    text = """(float[n,m] x) => (float[n,m] y) {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    model, x = parsed(text, s=np.float32(0.1), z=np.int8(0)), normal(8, 64)
    x[0, :2] = 0.250001, 0.41
    y = np.rint(x / np.float32(0.1)) * np.float32(0.1)
    y[0, 0] = 0.2
    assert fault(model, {"x": x}, y) is None
    y[0, 1] = 0.5
    assert "QuantizeLinear" in fault(model, {"x": x}, y).detail
    assert fault(model, {"x": x}, np.floor(x * 10) / 10)


def test_a_tie_may_go_either_way():
    model = parsed("(float[n,m] x) => (int64[n] y) { y = ArgMax<axis=1, keepdims=0>(x) }")
    feed = {"x": np.float32([[0.3, 0.3000001, 0.1], [0.1, 0.2, 0.7]])}
    assert fault(model, feed, np.int64([0, 2])) is None
    assert fault(model, feed, np.int64([1, 1]))


def test_inputs_may_be_rounded_to_bytes_only_where_the_model_asks():
    w, x = normal(128, 96), normal(16, 128)
    model = parsed("(float[n,128] x) => (float[n,96] y) { y = MatMul(x, w) }", w=w)
    step = np.abs(x).max(1, keepdims=True) / 127
    y = np.rint(x / step) * step @ w
    assert fault(model, {"x": x}, y, rounds=True) is None
    assert fault(model, {"x": x}, y)
    assert fault(model, {"x": x}, x[:, 1:] @ w[1:], rounds=True)


def test_sums_of_bytes_do_not_saturate():
    w, x = np.full((64, 8), 127, np.int8), np.full((4, 64), 255, np.uint8)
    model = parsed("(uint8[n,64] x) => (int32[n,8] y) { y = MatMulInteger(x, w) }", w=w)
    assert fault(model, {"x": x}, x.astype(np.int32) @ w) is None


def test_the_evaluator_decides_where_onnx_runtime_departs_from_the_specification():
    text = '(float[1,1,3] x) => (float[1,1,3] y) { y = Resize<mode="linear">(x, , s) }'
    model, feed = parsed(text, 19, s=np.float32([1, 1, 1.25])), {"x": np.float32([[[0, 1, 2]]])}
    assert fault(model, feed, np.float32([[[0, 0.7, 1.5]]])) is None
    assert fault(model, feed, np.float32([[[0, 0.5, 1.5]]]))


def test_a_call_is_invalid_if_both_engines_refuse_it():
    model = parsed("(int64[n] i) => (float[n] y) { y = Gather(t, i) }", t=normal(5))
    with pytest.raises(Rejected, match="Gather_0"):
        stepper(model).outputs({"i": np.int64([5])})


def test_an_upload_may_name_no_other_file():
    model = parsed("(float[600] x) => (float[600] y) { y = Add(x, w) }", w=normal(600))
    with pytest.raises(NotComputed, match="no other file"):
        stepper(model, untrusted=True, save_as_external_data=True, location="w.bin")


def test_seeded_inputs_suit_their_roles():
    text = """(int64[b,n] ids, int64[b,total] mask, int64[b,n] position_ids, int64[b] lengths,
        int64 sr, float[1] speed) => (float[] y, bool fast) {
        flat = Flatten(ids) y = Gather(table, flat) fast = Equal(sr, usual) }"""
    model = parsed(text, table=normal(50, 2), usual=np.int64(16000))
    feeds = Feeds(stepper(model), declared_inputs(model), seed=0)
    case = Case(by_name={"b": 2, "n": 40, "total": 43})
    feed, other = (feeds.feed(case, "by role", choice, {}) for choice in (0, 1))
    assert 25 < feed["ids"].max() < 50 and feed["mask"].all() and feed["speed"] > 0
    assert feed["position_ids"][1].tolist() == list(range(3, 43))
    assert feed["lengths"].tolist() == [40, 40]
    assert (feed["sr"], other["sr"]) == (16000, 8000)


def test_an_empty_bin_may_hold_the_rounding_of_a_strong_one():
    body = "bins = STFT(x, step, window) y = Gather<axis=3>(bins, imaginary)"
    window = np.float32(np.hanning(21)[:20])
    text = f"(float[1,n,1] x) => (float[1,m,11] y) {{ {body} }}"
    model = parsed(text, step=np.int64(5), window=window, imaginary=np.int64(1))
    feed, y = {"x": np.full((1, 60, 1), 0.3, np.float32)}, np.zeros((1, 9, 11), np.float32)
    assert fault(model, feed, y) is None
    assert fault(model, feed, y + np.float32(1e-3))


def test_rounded_inputs_may_move_each_gated_element_by_its_own_share():
    w, x, gate = normal(64, 512), normal(24, 64), normal(24, 512, seed=1) ** 5
    text = "(float[n,64] x, float[n,512] g) => (float[n,512] y) { p = MatMul(x, w) y = Mul(p, g) }"
    step = np.abs(x).max(1, keepdims=True) / 127
    model, feed, y = parsed(text, w=w), {"x": x, "g": gate}, np.rint(x / step) * step @ w * gate
    assert fault(model, feed, y, rounds=True) is None
    assert fault(model, feed, y * np.float32(1.1), rounds=True)


@pytest.mark.parametrize("operator", ["QLinearConv", "QGemm"])
def test_a_bias_at_the_end_of_32_bits_does_not_wrap_round(operator):
    """ONNX Runtime's quantizer writes one for a channel that training left with no weights."""
    calls = {
        "QLinearConv": ("QLinearConv(x, xs, xz, w, ws, wz, ys, yz, b)", (1, 1)),
        "QGemm": ("com.microsoft.QGemm<transB=1>(x, xs, xz, w, ws, wz, b, ys, yz)", ()),
    }
    call, sides = calls[operator]
    shape = ",".join(map(str, (1, 2, *sides)))
    model = parsed(
        f"(uint8[{shape}] x) => (uint8[{shape}] y) {{ y = {call} }}",
        **{"xs": np.float32(1), "ys": np.float32(1), "ws": np.float32([1e-8, 0.01])},
        **{"xz": np.uint8(0), "yz": np.uint8(100), "wz": np.int8([0, 0])},
        w=np.int8([[-60, -60], [3, 4]]).reshape(2, 2, *sides),
        b=np.int32([-(2**31) + 5, 100]),
    )
    feed = {"x": np.full((1, 2, *sides), 100, np.uint8)}
    assert fault(model, feed, np.uint8([79, 108]).reshape(1, 2, *sides)) is None
    assert fault(model, feed, np.uint8([60, 108]).reshape(1, 2, *sides))


def test_rounding_inputs_as_our_module_does_takes_one_run_of_a_layer(monkeypatch):
    codes = np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8)
    model = parsed(
        """(float[n,64] x) => (float[n,8] y) {
            y = com.microsoft.MatMulNBits<K=64, N=8, bits=4, block_size=32>(x, codes, scales) }""",
        codes=codes,
        scales=np.ones(16, np.float32),
    )
    runs = normal(5, 2, 32).astype(float)
    step = np.abs(runs).max(-1, keepdims=True) / 127
    weights = np.stack([codes & 15, codes >> 4], -1).reshape(8, 64) - 8.0
    y = np.float32((np.rint(runs / step) * step).reshape(5, 64) @ weights.T)
    monkeypatch.delattr("tiletune.tuner.reference.layers.Segment")
    assert fault(model, {"x": np.float32(runs).reshape(5, 64)}, y, rounds=True) is None
