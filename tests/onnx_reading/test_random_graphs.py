"""A sample of `python -m benchmarks.random_graphs`."""

import pytest

from benchmarks.batch_build import Settings, judge_all
from benchmarks.onnx_reference import reference
from benchmarks.random_graphs.drawing import draw
from benchmarks.random_graphs.judging import assert_right
from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed


def test_compiled_graphs_match_onnx_runtime():
    judged = judge_all(list(map(draw, range(16))), assert_right, Settings())
    assert {graph.seed: x for graph, x in judged if x.kind != "right"} == {}


@pytest.mark.parametrize("spoil", [lambda x: x * 1.01 + 0.01, lambda x: x[None]])
def test_a_wrong_result_is_caught(spoil):
    for graph in map(draw, range(10)):
        run = reference(graph.model)
        with pytest.raises(AssertionError):
            assert_right(graph, lambda feed, run=run: [spoil(x) for x in run(feed) or ()])


def test_a_size_that_holds_a_symbol_twice_may_broadcast():
    model = parsed(
        """(float[n] x, float[m] y) => (float[k] z) {
            last = Slice(x, start, end)
            z = Mul(last, y)
        }""",
        start=[-2],
        end=[2**63 - 1],
    )
    feeds = [{"x": normal(n), "y": normal(m)} for n, m in [(5, 2), (1, 3), (4, 1), (4, 3)]]
    assert_like_onnx_runtime(model, *feeds)
