"""Slices, splits, concatenations and pads."""

from itertools import product

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed

FAR = 2**63 - 1


def check(node, feeds, outputs="y", **lists):
    """The lists are constants first, and then inputs."""
    arrays = {name: np.int64(x) for name, x in lists.items()}
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    body = f"=> ({results}) {{ {outputs} = {node} }}"
    assert_like_onnx_runtime(parsed(f"(float[n,m] x) {body}", 19, **arrays), *feeds)
    inputs = "".join(f", int64[{len(x)}] {name}" for name, x in lists.items())
    model = parsed(f"(float[n,m] x{inputs}) {body}", 19)
    assert_like_onnx_runtime(model, *(feed | arrays for feed in feeds))


def matrices(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_from_and_to_anywhere(step):
    feeds = matrices((2, 0), (2, 1), (1, 2), (2, 7))
    for start, end in product([-FAR, -3, 0, 2, FAR], [-FAR, -1, 0, 3, FAR if step > 0 else 99]):
        check("Slice(x, s, e, axes, by)", feeds, s=[start], e=[end], axes=[-1], by=[step])


def test_a_slice_of_two_axes():
    feeds = matrices((5, 6), (1, 1))
    check("Slice(x, s, e, axes, by)", feeds, s=[-1, 1], e=[0, 4], axes=[1, 0], by=[-2, 1])
    check("Slice(x, s, e)", feeds, s=[1, 0], e=[9, -1])


def test_split():
    feeds = matrices((2, 5), (2, 6), (0, 5), (1, 7), (1, 2))
    check("Split<axis=1>(x, parts)", feeds, "a, b, c", parts=[2, 0, 3])
    check("Split<axis=-1, num_outputs=3>(x)", feeds, "a, b, c")
    text = "(float[n,m] x) => (float[] a, float[] b) { a, b = Split<axis=1>(x) }"
    assert_like_onnx_runtime(parsed(text, 13), *feeds)


def test_concat():
    model = parsed("(float[a,b] x, float[c,d] z) => (float[] y) { y = Concat<axis=-1>(x, z, x) }")
    pairs = [((2, 3), (2, 1)), ((2, 0), (2, 4)), ((0, 3), (0, 1)), ((2, 3), (1, 3))]
    assert_like_onnx_runtime(model, *({"x": normal(*a), "z": normal(*b)} for a, b in pairs))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    feeds = matrices((4, 5), (3, 4))
    for pads in [0, 0, 0, 0], [1, 2, 2, 0], [0, -1, 1, 2], [-1, 1, 0, -1]:
        check(f'Pad<mode="{mode}">(x, pads)', feeds, pads=pads)
    check(f'Pad<mode="{mode}">(x, pads, "", axes)', feeds, pads=[2, 1], axes=[-1])


def test_a_pad_may_cut_off_more_than_the_input():
    for pads in [0, -4, 0, 3], [0, 3, 0, -4], [0, -3, 0, 0]:
        check("Pad(x, pads)", matrices((2, 3), (2, 6)), pads=pads)


def test_center_crop_pad():
    check("CenterCropPad(x, shape)", matrices((2, 9), (7, 2), (5, 4)), shape=[5, 4])
