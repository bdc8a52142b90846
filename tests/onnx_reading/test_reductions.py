"""Reductions, the softmax family and the losses."""

from itertools import product

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed

REDUCTIONS = [
    f"Reduce{x}" for x in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split()
]


def positive(*shape):
    return np.abs(normal(*shape)) + 0.1


@pytest.mark.parametrize("op", REDUCTIONS)
def test_constant_axes(op):
    feeds = [{"x": positive(*shape)} for shape in [(2, 3, 4), (1, 3, 1), (2, 3, 0)]]
    for axes, keeps, noop in [
        ([1], 1, 0),
        ([-1, 0], 0, 0),
        ([2, -1], 1, 0),
        ([], 0, 0),
        ([], 1, 1),
    ]:
        node = f"{op}<keepdims={keeps}, noop_with_empty_axes={noop}>(x, axes)"
        model = parsed(f"(float[n,3,m] x) => (float[] y) {{ y = {node} }}", axes=np.int64(axes))
        assert_like_onnx_runtime(model, *feeds[: 2 if min(axes, default=0) < 0 else 3])


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceLogSumExp"])
@pytest.mark.parametrize("keeps", [0, 1])
def test_axes_that_a_call_tells(op, keeps):
    node = f"{op}<keepdims={keeps}>(x, axes)"
    model = parsed(f"(float[n,3,m] x, int64[2] axes) => (float[] y) {{ y = {node} }}")
    lists = [0, 1], [2, 0], [-1, -2], [0, 3]
    assert_like_onnx_runtime(model, *({"x": normal(2, 3, 4), "axes": np.int64(x)} for x in lists))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_integers_with_axes_as_an_attribute(op):
    model = parsed(f"(int32[n,m] x) => (int32[n,1] y) {{ y = {op}<axes=[1]>(x) }}", 11)
    assert_like_onnx_runtime(model, {"x": np.int32([[1, 5, 7], [9, -4, 2]])})


def test_log_sum_exp_of_extremes():
    model = parsed("(float[n,2] x) => (float[n,1] y) { y = ReduceLogSumExp<axes=[1]>(x) }", 13)
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]])
    np.testing.assert_allclose(in_numpy(model)({"x": x})[0][:, 0], np.logaddexp(*x.T))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_the_place_of_an_extreme_among_ties(op):
    feeds = [{"x": np.round(normal(*shape))} for shape in [(5, 9), (1, 1)]]
    for axis, keeps, last in product([0, -1], [0, 1], [0, 1]):
        node = f"{op}<axis={axis}, keepdims={keeps}, select_last_index={last}>(x)"
        assert_like_onnx_runtime(parsed(f"(float[n,m] x) => (int64[] y) {{ y = {node} }}"), *feeds)
    run = in_numpy(parsed(f"(float[n] x) => (int64[1] y) {{ y = {op}(x) }}"))
    assert run({"x": np.float32([1, np.nan, 2])})[0] == 1
    assert run({"x": normal(0)}) is None


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_rows_by_each_opset(op, opset):
    feeds = [{"x": normal(*x, scale=60)} for x in [(2, 3, 4), (1, 3, 1), (0, 3, 2)]]
    for axis in ["", "<axis=0>", "<axis=-2>"]:
        text = f"(float[n,3,m] x) => (float[n,3,m] y) {{ y = {op}{axis}(x) }}"
        assert_like_onnx_runtime(parsed(text, opset), *feeds)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses(op, reduction):
    node = f'{op}<reduction="{reduction}", ignore_index=-100>(x, labels, w)'
    text = f"(float[n,c,m] x, int64[n,m] labels) => (float[] y) {{ y = {node} }}"
    labels = [[0, 2], [-100, 1]], [[0, 3], [1, 1]]
    feeds = ({"x": normal(2, 3, 2), "labels": np.int64(x)} for x in labels)
    assert_like_onnx_runtime(parsed(text, w=positive(3)), *feeds)
