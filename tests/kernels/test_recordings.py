"""Graphs of kernels alone, whose memory we place and whose commands IREE records once."""

import random

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, compiled, normal, parsed
from tiletune.compiler.build import lowered, prepared
from tiletune.compiler.graph.layers import KernelCall
from tiletune.compiler.iree.slots import Tenant, slots_for
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights
from tiletune.compiler.typical_sizes import dynamic_sizes
from tiletune.tuner.api import Tuner


def kernels_of(model):
    read, processor = read_onnx(model, {}, Weights()), Tuner(threads=1).target.backend.processor
    graph = prepared(read.graph)
    sizes = dynamic_sizes(read.interface.inputs, {}, graph)
    layers = lowered(graph, sizes, processor, True, False).walk()
    return [x.kernel for x in layers if isinstance(x, KernelCall)]


def test_no_slot_has_two_tenants_at_a_time():
    draws = random.Random(0)
    for _ in range(200):
        starts = [draws.randrange(20) for _ in range(draws.randrange(1, 30))]
        tenants = [
            Tenant(key, first, first + draws.randrange(6), 1, draws.randrange(1, 99))
            for key, first in enumerate(starts)
        ]
        slots = slots_for(tenants)
        assert sorted(x.key for slot in slots for x in slot.tenants) == list(range(len(starts)))
        for slot in slots:
            steps = [step for x in slot.tenants for step in range(x.first, x.last + 1)]
            assert len(steps) == len(set(steps))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_workspace_serves_calls_that_grow_shrink_and_are_empty(threads):
    """Which of a slot's tenants is the largest changes from call to call."""
    model = parsed(
        """(float[n,32] x, float[m,32] z) => (float[n,32] y, float[n,32] same, float[32,32] w) {
            a = MatMul(x, weights)  b = MatMul(z, weights)  t = Transpose(b)
            s = MatMul(a, t)  c = MatMul(s, b)  d = Tanh(c)  y = MatMul(d, weights)
            same = Identity(x)  w = Identity(weights)
        }""",
        weights=normal(32, 32, scale=0.05),
    )
    sizes = [(3, 2), (700, 1), (1, 900), (0, 4), (4300, 4300), (5, 5)]
    feeds = [{"x": normal(n, 32), "z": normal(m, 32, scale=0.1)} for n, m in sizes]
    assert_like_onnx_runtime(model, *feeds, engine=lambda x: compiled(x, threads=threads))


def test_values_outlive_a_wait_for_a_size_and_a_branch():
    model = parsed(
        """(float[n,8] x) => (float[k,8] y, float[n,8] z) {
            a = MatMul(x, w)  top = ReduceMax<keepdims=0>(a, last)  positive = Greater(top, one)
            kept = Compress<axis=0>(a, positive)  sum = ReduceSum<keepdims=0>(a)
            up = Greater(sum, one)
            y = If(up) <
                then_branch = twice () => (float[i,8] r) { r = Concat<axis=0>(kept, kept) },
                else_branch = again () => (float[j,8] q) { q = MatMul(a, w) }
            >
            z = MatMul(a, w)
        }""",
        w=normal(8, 8),
        one=np.float32(1),
        last=np.int64([1]),
    )
    feeds = [{"x": sign * normal(n, 8)} for n in (1, 9, 200) for sign in (1, -1)]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


BRANCHES = """(float[b,16,h,w] x) => (float[b,8,h,w] y{more}) {{
    s = Conv(x, first)  a = Conv<pads=[1,1,1,1]>(s, wide)  r = Relu(a)  n = Conv(s, narrow)
    p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(s)
    c = Concat<axis=1>(n, p, r)  y = Conv(c, last)  {rest}
}}"""


@pytest.mark.parametrize(
    ("more", "rest", "copies"),
    [("", "", 0), (", float[b,8,h,w] z", "z = Conv(p, other)", 1)],
    ids=["each part has one reader", "a part has two"],
)
@pytest.mark.parametrize("in_a_loop", [False, True], ids=["recorded", "beside a loop"])
def test_layers_write_into_their_parts_of_a_concatenation(more, rest, copies, in_a_loop):
    if in_a_loop:
        more += ", float[1] count"
        rest += """ count = Loop(twice, , start) <body = step (int64 i, bool go, float[1] v)
            => (bool on, float[1] u) { on = Identity(go)  u = Add(v, v) }>"""
    model = parsed(
        BRANCHES.format(more=more, rest=rest),
        first=normal(24, 16, 1, 1),
        wide=normal(40, 24, 3, 3, scale=0.1),
        narrow=normal(17, 24, 1, 1),
        last=normal(8, 81, 1, 1),
        other=normal(8, 24, 1, 1),
        start=np.float32([1]),
    )
    model.graph.input.add(name="twice").type.tensor_type.elem_type = 7
    model.graph.input[-1].type.tensor_type.shape.SetInParent()
    kernels = kernels_of(model)
    parts = [x for x in kernels if any(program.part for program in x.programs.values())]
    assert "concatenation" not in {x.name for x in kernels}
    assert (len(parts), sum(x.family == "rows" for x in parts)) == (3, copies)
    shapes = [(1, 16, 9, 13), (3, 16, 1, 2), (2, 16, 30, 17)]
    feeds = [{"x": normal(*shape), "twice": np.array(2)} for shape in shapes]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


def test_a_part_may_span_several_loops():
    model = parsed(
        """(float[n,5,32] x, float[n,2,32] z) => (float[n,7,24] y) {
            a = MatMul(x, w)  b = MatMul(z, w)  s = Softmax(b)  y = Concat<axis=1>(s, a)
        }""",
        w=normal(32, 24),
    )
    feeds = [{"x": normal(n, 5, 32), "z": normal(n, 2, 32)} for n in (0, 1, 11)]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


def test_each_side_of_a_branch_keeps_its_own_workspace_and_its_own_count_of_runs():
    """IREE joins globals that start alike, and overlooks the stores inside a branch."""
    model = parsed(
        """(bool flag, float[n,8] x) => (float[n,8] y) {
            y = If(flag) <
                then_branch = one () => (float[n,8] a) {
                    u = RandomUniformLike(x)  a = MatMul(u, w) },
                else_branch = other () => (float[n,8] b) {
                    v = RandomNormalLike(x)  p = MatMul(v, w)  b = MatMul(p, w) }
            >
        }""",
        w=normal(8, 8),
    )

    def answers(*flags):
        run = compiled(model)
        return [run({"flag": np.array(x), "x": normal(5, 8)})[0].tobytes() for x in flags]

    mixed = answers(True, False, False, True)
    assert len(set(mixed)) == 4
    assert answers(False, False, True, True) == [mixed[i] for i in (1, 2, 0, 3)]
