"""Fourier transforms and the mel scale, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    assert_like_onnx_runtime,
    assert_same,
    in_numpy,
    normal,
    parsed,
)

# ONNX Runtime's own transform is this far off where the length is no power of two.
TOLERANCE = 1e-3


@pytest.mark.parametrize("samples", [6, "n"])
@pytest.mark.parametrize("length", [None, 4, 9])
@pytest.mark.parametrize(
    ("parts", "onesided", "inverse"), [(1, 1, 0), (1, 0, 1), (2, 0, 0), (2, 0, 1)]
)
def test_dft(parts, onesided, inverse, length, samples):
    call = f"DFT<axis=1, onesided={onesided}, inverse={inverse}>({'x, l' if length else 'x'})"
    model = parsed(f"(float[b,{samples},3,{parts}] x) => (y) {{ y = {call} }}", l=length or 0)
    assert_like_onnx_runtime(model, {"x": normal(2, 6, 3, parts)}, tolerance=TOLERANCE)


@pytest.mark.parametrize("length", [4, 9, 10, 11, 16])
def test_the_inverse_of_a_onesided_dft(length):
    """ONNX Runtime departs from the definition where the length does not fit the spectrum."""
    text = "(float[1,n,2] x) => (float[1,m,1] y) { y = DFT<onesided=1, inverse=1>(x, l) }"
    x = normal(1, 6, 2)
    wanted = np.fft.irfft(x @ [1, 1j], length)[..., None].astype("f")
    assert_same(in_numpy(parsed(text, l=length))({"x": x}), [wanted])


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft_with_constant_settings_and_with_those_of_a_call(onesided):
    body = f"=> (y) {{ y = STFT<onesided={onesided}>(x, step, window) }}"
    settings = {"step": np.array(5), "window": normal(20)}
    feeds = [{"x": normal(2, n, 1)} for n in (20, 63, 9)]
    model = parsed(f"(float[b,n,1] x) {body}", **settings)
    assert_like_onnx_runtime(model, *feeds, tolerance=TOLERANCE)
    model = parsed(f"(float[b,n,1] x, int64 step, float[l] window) {body}")
    assert_like_onnx_runtime(model, *(feed | settings for feed in feeds), tolerance=TOLERANCE)


def test_stft_of_a_complex_signal_without_a_window():
    model = parsed('(float[1,n,2] x) => (y) { y = STFT(x, s, "", l) }', s=3, l=8)
    assert_like_onnx_runtime(model, {"x": normal(1, 21, 2)})


def test_mel_weight_matrix():
    text = """(int64 bands, float low, float high) => (y) {
        y = MelWeightMatrix(bands, l, r, low, high) }"""
    settings = [(80, 0, 8000), (13, 125, 3800), (13, 125, 9000)]
    feeds = [
        {"bands": np.array(n), "low": np.array(a, "f"), "high": np.array(b, "f")}
        for n, a, b in settings
    ]
    assert_like_onnx_runtime(parsed(text, l=400, r=16000), *feeds)


def test_a_negative_mean_has_the_phase_pi_as_pytorch_exports_atan2():
    model = parsed(
        """(float[1,n,1] x) => (float[] phase) {
            bins = STFT(x, step, window)
            real, imaginary = Split<axis=3, num_outputs=2>(bins)
            ratio = Div(imaginary, real)  angle = Atan(ratio)
            more = Add(angle, pi)  less = Sub(angle, pi)
            is_above = Greater(imaginary, zero)  is_left = Less(real, zero)
            turned = Where(is_above, more, less)  phase = Where(is_left, turned, angle)
        }""",
        step=np.int64(3),
        window=np.float32(np.hanning(12)),
        pi=np.float32(np.pi),
        zero=np.float32(0),
    )
    signal = normal(1, 30, 1) - 1
    frames = np.lib.stride_tricks.sliding_window_view(signal.ravel(), 12)[::3] * np.hanning(12)
    [phases] = in_numpy(model)({"x": signal})
    np.testing.assert_allclose(phases[0, :, :, 0], np.angle(np.fft.rfft(frames)), atol=1e-4)
