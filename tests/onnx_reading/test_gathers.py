"""Operators that read at positions which are data."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed
from tiletune.compiler.graph.layers import DataCheck
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights
from tiletune.models.errors import BadInput

INDICES = [[0, 2], [-1, -3]], [[1]], [[0, 3]], [[-4, 0]], [[2**31 - 1]], np.zeros((0, 2))


@pytest.mark.parametrize("kind", ["int32", "int64"])
@pytest.mark.parametrize(
    "op", ["Gather", "Gather<axis=-1>", "GatherElements", "GatherElements<axis=1>"]
)
def test_an_index_outside_its_axis_fails_the_call(op, kind):
    model = parsed(f"(float[n,m] x, {kind}[a,b] i) => (float[] y) {{ y = {op}(x, i) }}")
    assert_like_onnx_runtime(model, *({"x": normal(3, 3), "i": np.array(x, kind)} for x in INDICES))


@pytest.mark.parametrize("batch", [0, 1])
def test_gather_nd(batch):
    node = f"GatherND<batch_dims={batch}>(x, i)"
    model = parsed(f"(float[n,3,m] x, int64[a,2] i) => (float[] y) {{ y = {node} }}")
    lists = [[0, 2], [-1, -3]], [[0, 0], [0, 4]], [[-4, 0], [0, 0]]
    assert_like_onnx_runtime(model, *({"x": normal(2, 3, 4), "i": np.int64(x)} for x in lists))


def test_constant_indices():
    text = "(float[{}] x) => (float[] y) {{ y = Gather(x, i) }}"
    feeds = ({"x": normal(n)} for n in (5, 3, 2, 0))
    assert_like_onnx_runtime(parsed(text.format("n"), i=[2, -3]), *feeds)
    with pytest.raises(BadInput, match="Gather_0: an index lies outside"):
        read_onnx(parsed(text.format(2), i=[2]), {}, Weights())


def test_positions_within_their_table_by_construction_are_not_checked():
    text = """(float[n] x) => (float[n] y) {
        n = Size(x)  places = Range(zero, n, one)  y = Gather(x, places) }"""
    model = parsed(text, zero=0, one=1)
    assert not any(isinstance(x, DataCheck) for x in read_onnx(model, {}, Weights()).graph.layers)
    assert_like_onnx_runtime(model, {"x": normal(4)}, {"x": normal(0)})


@pytest.mark.parametrize("axis", [0, -1])
def test_one_hot(axis):
    text = f"(int64[n] i, int64 depth) => (float[] y) {{ y = OneHot<axis={axis}>(i, depth, v) }}"
    feeds = ({"i": np.int64([0, 2, -1, 7, -9]), "depth": np.array(n)} for n in (3, 1, 0))
    assert_like_onnx_runtime(parsed(text, v=np.float32([-1, 5])), *feeds)


@pytest.mark.parametrize("attributes", ["", "<batch_axis=0, time_axis=1>"])
def test_reverse_sequence(attributes):
    node = f"ReverseSequence{attributes}(x, lengths)"
    model = parsed(f"(float[n,m,2] x, int64[b] lengths) => (float[] y) {{ y = {node} }}")
    lists = [3, 1, 2], [1, 4, 1], [1, -1, 1], [1, 1]
    assert_like_onnx_runtime(
        model, *({"x": normal(3, 3, 2), "lengths": np.int64(x)} for x in lists)
    )
