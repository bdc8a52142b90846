"""Warps, region pools and Col2Im on dynamic sides, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed


@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_far_outside_the_image(mode, padding, aligns):
    call = f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligns}>'
    model = parsed(f"(float[n,2,h,w] x, float[m,a,b,2] g) => (y) {{ y = {call}(x, g) }}", 20)
    grid = normal(2, 5, 6, 2, scale=2)
    shapes = [(2, 2, 4, 7), (2, 2, 2, 3), (1, 2, 4, 7)]
    assert_like_onnx_runtime(model, *({"x": normal(*shape), "g": grid} for shape in shapes))
    grid[0, 0, :3, 0] = np.nan, np.inf, -1e30
    [y] = in_numpy(model)({"x": normal(2, 2, 1, 3), "g": grid})
    assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("aligns", [0, 1])
def test_affine_grid(aligns):
    call = f"AffineGrid<align_corners={aligns}>"
    model = parsed(f"(float[n,2,3] t, int64[4] s) => (y) {{ y = {call}(t, s) }}", 20)
    shapes = [[2, 1, 3, 5], [2, 1, 1, 4]]
    assert_like_onnx_runtime(model, *({"t": normal(2, 2, 3), "s": np.array(s)} for s in shapes))


def test_deform_conv():
    text = """(float[n,4,h,w] x, float[n,24,p,q] o, float[n,12,p,q] m) => (y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1],
            dilations=[1,2], pads=[1,0,0,2]>(x, k, o, b, m) }"""
    feed = {"o": normal(2, 24, 3, 4, scale=2), "m": normal(2, 12, 3, 4)}
    model = parsed(text, 19, k=normal(6, 2, 2, 3), b=normal(6))
    assert_like_onnx_runtime(model, *(feed | {"x": normal(2, 4, 6, w)} for w in (6, 7)))


def test_col2im():
    text = """(float[n,12,l] x, int64[2] s) => (y) {
        y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,2]>(x, s, b) }"""
    feed = {"x": normal(2, 12, 12), "s": np.array([6, 6])}
    model = parsed(text, b=[2, 3])
    assert_like_onnx_runtime(model, feed)
    assert in_numpy(model)(feed | {"s": np.array([6, 7])}) is None


BOXES = np.float32([[1, 2, 13, 9], [-6, -5, 4, 30], [5, 5, 5, 5], [9, 9, 3, 2], [40, 40, 50, 50]])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset, mode, ratio):
    text = f"""(float[2,3,h,w] x, float[r,4] b, int64[r] i) => (y) {{ y = RoiAlign<mode="{mode}",
        sampling_ratio={ratio}, spatial_scale=0.5, output_height=2, output_width=3>(x, b, i) }}"""
    x, indices = normal(2, 3, 7, 8), [[0, 1, 1, 0, 1], [], [0, 2]]
    feeds = [{"x": x, "b": BOXES[: len(i)], "i": np.int64(i)} for i in indices]
    assert_like_onnx_runtime(parsed(text, opset), *feeds)


def test_max_roi_pool():
    text = """(float[2,3,h,w] x, float[r,5] b) => (y) {
        y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, b) }"""
    boxes = [np.insert(BOXES, 0, [0, 1, 1, 0, last], axis=1) for last in (1, 2)]
    assert_like_onnx_runtime(parsed(text), *({"x": normal(2, 3, 7, 8), "b": b} for b in boxes))
