"""What only the compiler shows: operations that the host or a CPU lacks, and undefined results."""

import numpy as np
import pytest

from benchmarks import onnx_cases
from benchmarks.batch_build import Settings, judge_all
from tests.support.onnx_graphs import assert_like_onnx_runtime, compiled, normal, parsed
from tiletune.system import host

CLASSICAL = ("ArrayFeatureExtractor", "Binarizer", "TfIdfVectorizer", "TreeEnsemble")


def test_a_size_may_follow_from_floats():
    model = parsed(
        """(float[1,1,h,w] x, float[4] scales, double limit) => (float[1,1,a,b] y, double[n] z) {
            y = Resize(x, , scales)
            z = Range(start, limit, step)
        }""",
        start=0.25,
        step=0.5,
    )
    feeds = [
        {"x": normal(1, 1, 9, 5), "scales": np.float32([1, 1, a, b]), "limit": np.array(limit)}
        for a, b, limit in [(0.3, 2.7, 3.0), (1.5, 0.5, -1.0)]
    ]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


@pytest.mark.parametrize("kernels", [True, False])
def test_nan_gets_the_lowest_code(kernels):
    model = parsed(
        "(float[n] x) => (int8[n] y) { y = QuantizeLinear(x, scale, zero) }",
        scale=np.float32(0.5),
        zero=np.int8(3),
    )
    x = np.float32([np.nan, 1, np.inf, -np.inf, -np.nan] * 7)
    [codes] = compiled(model, kernels=kernels)({"x": x})
    assert codes.tolist() == [-128, 5, 127, -128, -128] * 7


@pytest.mark.skipif(host.architecture() != "x86_64", reason="needs an x86 CPU")
def test_doubles_are_rounded_on_a_cpu_without_instructions_for_that():
    model = parsed(
        """(double[n] x) => (double[n] up, double[n] down, double[n] nearest) {
            up = Ceil(x)
            down = Floor(x)
            nearest = Round(x)
        }"""
    )
    x = np.array([-2.5, -0.25, 0, 0.5, 1.5, 3, 2.0**60, np.inf, np.nan])
    results = compiled(model, device="x86-64")({"x": x})
    np.testing.assert_array_equal(results, [np.ceil(x), np.floor(x), np.rint(x)])


def test_a_long_filter_of_one_channel_is_right():
    model = parsed(
        "(float[1,1,n] x) => (float[1,6,m] y) { y = Conv<strides = [8], pads = [9, 9]>(x, w) }",
        w=normal(6, 1, 256),
    )
    feeds = [{"x": normal(1, 1, n)} for n in (250, 1001)]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


@pytest.mark.parametrize("half", [0, 1])
def test_one_of_onnxs_own_cases_for_each_operator_is_right(half):
    cases = onnx_cases.one_for_each_operator(onnx_cases.all_cases())[half::2]
    assert len(cases) > 70
    judged = judge_all(cases, onnx_cases.assert_expected, Settings())
    faults = {case.operator: x for case, x in judged if x.kind != "right"}
    assert {name: x for name, x in faults.items() if name not in CLASSICAL} == {}
    assert all(x.kind == "refused" for x in faults.values())
