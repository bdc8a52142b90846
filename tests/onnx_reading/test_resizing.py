"""Resize and Upsample on dynamic sides, against ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed
from tiletune.compiler.graph.layers import Nest
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights

SEEDS = range(30)
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_attributes(seed):
    rng = random.Random(seed)
    mode = rng.choice(["nearest", "linear", "cubic"])
    antialias = rng.randint(0, mode != "nearest")
    attributes = f"""mode="{mode}", nearest_mode="{rng.choice(ROUNDINGS)}", antialias={antialias},
        coordinate_transformation_mode="{rng.choice(TRANSFORMS)}",
        exclude_outside={rng.randint(0, mode == "cubic" or antialias)}"""
    if rng.randint(0, 1):
        kind, inputs = "float", 'x, "", t'
        target = np.float32([1, 1, *rng.choices([0.3, 0.5, 0.75, 1, 1.7, 2, 3], k=2)])
    else:
        kind, inputs = "int64", 'x, "", "", t'
        target = np.array([1, 2, rng.randint(1, 20), rng.randint(1, 20)])
    body = f"=> (y) {{ y = Resize<{attributes}>({inputs}) }}"
    feeds = [{"x": normal(1, 2, rng.randint(4, 12), rng.randint(4, 12))} for _ in range(3)]
    assert_like_onnx_runtime(parsed(f"(float[1,2,h,w] x) {body}", 19, t=target), *feeds)
    at_run_time = parsed(f"(float[1,2,h,w] x, {kind}[4] t) {body}", 19)
    assert_like_onnx_runtime(at_run_time, *(feed | {"t": target} for feed in feeds))


@pytest.mark.parametrize("scale", [1 / 300, 300])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_long_signal_is_read_at_the_same_rounded_positions(mode, scale):
    text = f'(float[1,2,n] x) => (y) {{ y = Resize<mode="{mode}">(x, "", s) }}'
    feeds = [
        {"x": normal(1, 2, n)} for n in ((299, 300, 90_000, 90_299) if scale < 1 else (1, 401))
    ]
    assert_like_onnx_runtime(parsed(text, s=np.float32([1, 1, scale])), *feeds, tolerance=2e-6)


def test_a_whole_factor_only_repeats_elements():
    text = '(float[1,2,h,w] x) => (y) { y = Resize(x, "", s) }'
    model = parsed(text, s=np.float32([1, 1, 2, 3]))
    [nest] = [x for x in read_onnx(model, {}, Weights()).graph.layers if isinstance(x, Nest)]
    assert {part.op for part in nest.body.parts} <= {"read", "loop", "number"}
    assert_like_onnx_runtime(model, {"x": normal(1, 2, 3, 4)}, {"x": normal(1, 2, 0, 4)})


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_forms_and_invalid_scales(op, opset, mode):
    model = parsed(
        f'(float[1,1,h,w] x, float[4] s) => (y) {{ y = {op}<mode="{mode}">(x, s) }}', opset
    )
    scales = [(1.5, 2.6), (0.6, 1.4), (0, 1), (-1, 1), (np.nan, 1)]
    feeds = [{"x": normal(1, 1, 7, 5), "s": np.float32([1, 1, *s])} for s in scales]
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_crop_that_leaves_the_image(mode):
    text = f"""(float[1,1,h,w] x, float[8] roi) => (y) {{ y = Resize<mode="{mode}",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0>(x, roi, "", t) }}"""
    feed = {"x": normal(1, 1, 6, 7), "roi": np.float32([0, 0, -0.2, 0.9, 1, 1, 0.7, 0.1])}
    assert_like_onnx_runtime(parsed(text, t=[1, 1, 5, 4]), feed)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_a_kept_aspect_ratio(policy):
    text = f"""(float[1,1,h,w] x) => (y) {{ y = Resize<mode="linear",
        axes=[3,2], keep_aspect_ratio_policy="{policy}">(x, "", "", t) }}"""
    feeds = [{"x": normal(1, 1, *sides)} for sides in ((5, 9), (12, 7), (4, 6))]
    assert_like_onnx_runtime(parsed(text, t=[9, 10]), *feeds)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_bytes(mode):
    text = f'(uint8[1,1,h,w] x) => (y) {{ y = Resize<mode="{mode}">(x, "", s) }}'
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 9, 8), np.uint8)
    assert_like_onnx_runtime(parsed(text, s=np.float32([1, 1, 1.7, 2.3])), {"x": x}, {"x": x | 255})


def test_nan_stays_in_its_channel_when_a_call_gives_the_scales():
    model = parsed('(float[1,2,h,w] x, float[4] s) => (y) { y = Resize<mode="linear">(x, "", s) }')
    x = normal(1, 2, 3, 3)
    x[0, 1] = np.nan
    assert_like_onnx_runtime(model, {"x": x, "s": np.float32([1, 1, 2, 2])})
