"""Loops through the real compiler, whose passes are at their weakest there."""

from functools import partial

import numpy as np
import pytest

from benchmarks import onnx_cases
from benchmarks.batch_build import Settings, judge_all
from tests.support.onnx_graphs import assert_like_onnx_runtime, compiled, normal, parsed

LOOPS = """(float[n,4] x, float[t,n,4] steps, int64 most) => (
    float[a,4] grown, float[b,n,4] trail, float[n,4] state, float[t,n,4] states) {
    grown, last, trail = Loop(most, true, x, x) <body = turn (
        int64 i, bool go, float[m,4] all, float[n,4] y) => (
        bool again, float[k,4] longer, float[n,4] next, float[n,4] each) {
        product = MatMul(y, w)  next = Tanh(product)  longer = Concat<axis=0>(all, next)
        each = Neg(next)  again = Less(i, limit) }>
    state, states = Scan(last, steps) <num_scan_inputs=1, body = step (
        float[n,4] before, float[n,4] input) => (float[n,4] after, float[n,4] shown) {
        mixed = MatMul(before, w)  after = Add(mixed, input)  shown = Relu(after) }> }"""


@pytest.mark.parametrize("kernels", [True, False])
def test_loops_carry_tensors_of_dynamic_and_of_growing_sizes(kernels):
    model = parsed(LOOPS, w=normal(4, 4), true=np.array(True), limit=np.array(3))
    feeds = [
        {"x": normal(n, 4), "steps": normal(t, n, 4), "most": np.array(most)}
        for n, t, most in [(3, 5, 2), (1, 1, 9), (2, 2, 1)]
    ]
    assert_like_onnx_runtime(model, *feeds, engine=partial(compiled, kernels=kernels))


def test_a_recurrent_cell_runs_as_a_loop_where_it_has_no_kernel(monkeypatch):
    monkeypatch.setattr("tiletune.compiler.passes.routines.routine_kernel", lambda *_: None)
    text = """(float[t,n,3] x) => (float[t,2,n,4] y, float[2,n,4] h) {
        y, h = GRU<direction="bidirectional", hidden_size=4>(x, w, r) }"""
    model = parsed(text, w=normal(2, 12, 3), r=normal(2, 12, 4))
    assert_like_onnx_runtime(model, {"x": normal(5, 2, 3)}, engine=compiled)


def test_a_loops_flag_overwrites_no_size_that_it_carries():
    """Together, these get registers in which IREE's moves overlap if they differ in width."""
    names = {f"test_range_{x}_type_positive_delta_expanded" for x in ("float16", "float")}
    cases = sorted((x for x in onnx_cases.all_cases() if x.name in names), key=lambda x: x.name)
    verdicts = [x.kind for _, x in judge_all(cases, onnx_cases.assert_expected, Settings())]
    assert verdicts == ["right"] * 2


@pytest.mark.parametrize("starts", ["start, start", "x, x", "zeros, zeros"])
def test_a_loop_starts_two_states_from_one_tensor(starts):
    text = f"""(float[n,4] x, int64 most) => (float[n,4] y, float[t,n,4] trail) {{
        start = Relu(x)  shape = Shape(x)  zeros = ConstantOfShape(shape)
        h, c, trail = Loop(most, true, {starts}) <body = turn (
            int64 i, bool go, float[n,4] hidden, float[n,4] cell) => (
            bool again, float[n,4] next, float[n,4] kept, float[n,4] shown) {{
            mixed = MatMul(hidden, w)  fed = Add(mixed, x)  kept = Add(fed, cell)
            next = Tanh(kept)  shown = Identity(next)  again = Identity(go) }}>
        y = Add(h, c) }}"""
    model = parsed(text, w=normal(4, 4), true=np.array(True))
    assert_like_onnx_runtime(model, {"x": normal(3, 4), "most": np.array(2)}, engine=compiled)
