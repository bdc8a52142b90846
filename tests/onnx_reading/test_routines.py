"""The operators that take their elements in turn, by NumPy's quick way and by their definitions."""

from itertools import product

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.compiler.graph.layers import Measure, Routine
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights


@pytest.fixture(params=["quick", "defined"], autouse=True)
def way(request, monkeypatch):
    if request.param == "defined":
        for routine in Routine.__subclasses__():
            monkeypatch.setattr(routine, "evaluate", Routine.evaluate)


def whole(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_apply_their_updates_in_order(reduction):
    model = parsed(
        "(float[a,b,c] x, int64[n,2] at, float[m,c] new) => (float[a,b,c] y)"
        f'{{ y = ScatterND<reduction="{reduction}">(x, at, new) }}'
    )
    feeds = [
        {"x": normal(3, 4, c), "at": whole(-3, 3, n, 2), "new": normal(n, c)}
        for n, c in [(20, 5), (1, 1), (0, 2)]
    ]
    outside = [feeds[1] | {"at": np.int64([[0, i]])} for i in (4, -5, 2**62)]
    assert_like_onnx_runtime(model, *feeds, *outside, feeds[0] | {"new": normal(19, 5)})
    model = parsed(
        "(int32[a,b,c] x, int32[i,j,k] at, int32[i,j,k] new) => (int32[a,b,c] y)"
        f'{{ y = ScatterElements<axis=1, reduction="{reduction}">(x, at, new) }}'
    )
    x, new = whole(-9, 9, 3, 4, 5, dtype="i"), whole(-3, 4, 2, 7, 4, dtype="i")
    feeds = [{"x": x, "at": whole(-4, high, 2, 7, 4, dtype="i"), "new": new} for high in (4, 9)]
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_is_written_at_each_sequences_position(mode):
    model = parsed(
        "(float[b,2,t,3] old, float[b,2,n,3] new, int64[b] at) => (float[b,2,t,3] y)"
        f'{{ y = TensorScatter<mode="{mode}">(old, new, at) }}',
        opset=24,
    )
    cache = {"old": normal(2, 2, 5, 3), "new": normal(2, 2, 2, 3)}
    assert_like_onnx_runtime(model, *(cache | {"at": np.int64([1, i])} for i in (0, 3, 4, 12, -1)))


def test_unpooling_puts_maxima_back():
    model = parsed(
        """(float[n,2,h,w] x) => (float[n,2,h,w] y) {
        most, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        shape = Shape(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(most, at, shape) }"""
    )
    assert_like_onnx_runtime(model, {"x": normal(2, 2, 4, 6)}, {"x": normal(1, 2, 5, 3)})


@pytest.mark.parametrize(("exclusive", "reverse"), list(product((0, 1), repeat=2)))
def test_running_sums_along_any_axis(exclusive, reverse):
    model = parsed(
        "(float[a,b,c] x, int32 axis) => (float[a,b,c] y)"
        f"{{ y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis) }}"
    )
    shapes, axes = [(2, 3, 4), (1, 1, 5), (2, 0, 3)], (0, 1, -1)
    calls = [*product(shapes, axes), (shapes[0], 3)]
    feeds = ({"x": normal(*x), "axis": np.array(i, "i")} for x, i in calls)
    assert_like_onnx_runtime(model, *feeds)


def test_masked_assignment_waits_for_one_count():
    model = parsed(
        """(float[a,b] x) => (float[a,b] y, int64[2,n] found) {
        mask = Greater(x, zero)  found = NonZero(mask)  at = Transpose(found)
        old = GatherND(x, at)  new = Neg(old)
        again = NonZero(mask)  to = Transpose(again)  y = ScatterND(x, to, new) }""",
        zero=np.float32(0),
    )
    xs = [normal(3, 7), -abs(normal(2, 2)), abs(normal(1, 4))]
    assert_like_onnx_runtime(model, *({"x": x} for x in xs))
    assert sum(isinstance(x, Measure) for x in read_onnx(model, {}, Weights()).graph.layers) == 1


@pytest.mark.parametrize("axis", ["", "<axis=-1>"])
def test_compress_takes_a_condition_of_any_length(axis):
    result = "float[a,m]" if axis else "float[m]"
    model = parsed(f"(float[a,b] x, bool[n] c) => ({result} y) {{ y = Compress{axis}(x, c) }}")
    feeds = ({"x": normal(2, 5), "c": whole(0, 2, n, dtype=bool)} for n in (0, 3, 5, 14))
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize(("axis", "largest"), [(0, 1), (1, 0), (-1, 1)])
def test_top_k_keeps_equal_elements_in_order(axis, largest):
    model = parsed(
        "(float[a,b,c] x, int64[1] k) => (float[d,e,f] y, int64[d,e,f] at)"
        f"{{ y, at = TopK<axis={axis}, largest={largest}>(x, k) }}"
    )
    x = whole(-3, 3, 5, 6, 7, dtype="f")
    assert_like_onnx_runtime(model, *({"x": x, "k": np.int64([k])} for k in (0, 1, 5, 8, -1)))


def test_nan_is_the_largest_element():
    model = parsed(
        "(float[4] x) => (float[3] y, int64[3] at) { y, at = TopK(x, k) }", k=np.int64([3])
    )
    assert list(in_numpy(model)({"x": np.float32([1, np.nan, np.inf, np.nan])})[1]) == [1, 3, 2]


@pytest.mark.parametrize(("axis", "in_order"), list(product(["", "axis=1,"], (0, 1))))
def test_unique_elements_and_slices(axis, in_order):
    model = parsed(
        f"(int64[a,b] x) => (int64[{'a,' * bool(axis)}n] y, int64[n] i, int64[m] j, int64[n] c)"
        f"{{ y, i, j, c = Unique<{axis} sorted={in_order}>(x) }}"
    )
    assert_like_onnx_runtime(model, *({"x": whole(-1, 2, *x)} for x in [(2, 15), (1, 1), (3, 4)]))


@pytest.mark.parametrize(("centred", "floor"), [(0, ""), (1, ", floor")])
def test_suppression_of_overlapping_boxes(centred, floor):
    model = parsed(
        "(float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] iou) => (int64[m,3] y)"
        f"{{ y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, iou{floor}) }}",
        floor=np.float32([1]),
    )
    feeds = [
        {
            "boxes": whole(-1, 5, 2, n, 4, dtype="f"),
            "scores": whole(-2, 6, 2, 3, n, dtype="f"),
            "most": np.int64([most]),
            "iou": np.float32([iou]),
        }
        for n, most, iou in [
            (30, 2**62, 0.25),
            (30, 4, 0),
            (1, 3, 1),
            (0, 3, 0.5),
            (9, 0, 0.5),
            (9, 3, 1.5),
        ]
    ]
    assert_like_onnx_runtime(model, *feeds)
