"""Convolutions and pools with seeded attributes on dynamic sides, against ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed

SEEDS = range(12)


def drawn_window(seed):
    """A generator for further choices, and the attributes of a window."""
    rng = random.Random(seed)
    taps = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
    mode = rng.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    # With SAME, ONNX Runtime takes no dilation, and crops where a stride skips several elements.
    strides = [rng.randint(1, min(n + 1, 3) if "SAME" in mode else 3) for n in taps]
    window = {"kernel_shape": taps, "auto_pad": f'"{mode}"', "strides": strides}
    if "SAME" not in mode:
        window["dilations"] = [rng.randint(1, 2) for _ in taps]
    if mode == "NOTSET":
        window["pads"] = [rng.randrange(n) for n in taps * 2]
    return rng, window


def windowed(op, window, channels, outputs="y", **constants):
    sides = ",".join("dhw"[: len(window["kernel_shape"])])
    attributes = ", ".join(f"{name}={value}" for name, value in window.items())
    call = f"{op}<{attributes}>({', '.join(['x', *constants])})"
    text = f"(float[n,{channels},{sides}] x) => ({outputs}) {{ {outputs} = {call} }}"
    return parsed(text, 19, **constants)


def images(rng, window, channels, least=7):
    sides = ([rng.randint(least, 10) for _ in window["kernel_shape"]] for _ in range(3))
    return [{"x": normal(batch, channels, *x)} for batch, x in zip((1, 2, 1), sides, strict=True)]


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    rng, window = drawn_window(seed)
    groups, inputs, outputs = (rng.randint(1, 3) for _ in range(3))
    weights = normal(groups * outputs, inputs, *window["kernel_shape"])
    model = windowed("Conv", window | {"group": groups}, "c", k=weights, b=normal(groups * outputs))
    misfit = images(rng, window, groups * inputs + 1)[0]
    feeds = [*images(rng, window, groups * inputs), *images(rng, window, groups * inputs, 1)]
    assert_like_onnx_runtime(model, misfit, *feeds)


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_conv_transpose(seed):
    rng, window = drawn_window(seed)
    groups, inputs, outputs = (rng.randint(1, 2) for _ in range(3))
    window |= {"group": groups, "output_padding": [rng.randrange(n) for n in window["strides"]]}
    if "pads" in window:
        window["pads"] = [rng.randint(0, 3) for _ in window["pads"]]
    weights = normal(groups * inputs, outputs, *window["kernel_shape"])
    model = windowed(
        "ConvTranspose", window, groups * inputs, k=weights, b=normal(groups * outputs)
    )
    feeds = [*images(rng, window, groups * inputs), *images(rng, window, groups * inputs, 1)]
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("mode", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose_to_a_given_shape(mode, groups):
    window = {"kernel_shape": [3], "strides": [2], "output_shape": [10], "auto_pad": f'"{mode}"'}
    model = windowed("ConvTranspose", window | {"group": groups}, 2, k=normal(2, 1, 3))
    assert_like_onnx_runtime(model, *({"x": normal(1, 2, n)} for n in (4, 5, 6, 9)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(op, seed):
    rng, window = drawn_window(seed)
    window["ceil_mode"] = rng.randint(0, 1)
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op]
    window[own] = rng.randint(1, 3) if own == "p" else rng.randint(0, 1)
    model = windowed(op, window, 2, "y, places" if op == "MaxPool" else "y")
    assert_like_onnx_runtime(model, *images(rng, window, 2))


def test_a_maximum_of_bytes_is_found_at_its_first_place_and_never_in_the_padding():
    text = "(int8[1,1,n] x) => (y, i) { y, i = MaxPool<kernel_shape=[3], pads=[2,1]>(x) }"
    assert_like_onnx_runtime(parsed(text), {"x": np.int8([[[-127, -127, 5, 5, -3]]])})


def test_a_window_larger_than_its_image():
    text = "(float[1,1,{}] x) => (y) {{ y = AveragePool<kernel_shape=[3], strides=[3]>(x) }}"
    assert_like_onnx_runtime(parsed(text.format(2)), {"x": normal(1, 1, 2)})
    assert in_numpy(parsed(text.format("n")))({"x": normal(1, 1, 2)}) is None
    text = "(float[1,1,n] x) => (y) { y = MaxPool<kernel_shape=[3]>(x) }"
    assert_like_onnx_runtime(parsed(text), {"x": normal(1, 1, 2)}, {"x": normal(1, 1, 1)})


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool<p=3>"])
def test_global_pools(op):
    model = parsed(f"(float[n,3,h,w] x) => (y) {{ y = {op}(x) }}")
    shapes = [(2, 3, 4, 5), (1, 3, 1, 1), (0, 3, 2, 2), (1, 3, 0, 2)]
    assert_like_onnx_runtime(model, *({"x": normal(*shape)} for shape in shapes))
