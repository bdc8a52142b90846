"""If, Loop and Scan."""

from itertools import product

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, normal, parsed


def branching(then, otherwise, after="y = Identity(r)", **constants):
    return parsed(
        f"""(bool c, float[n,m] x) => (float[] y) {{
        r = If(c) <then_branch = a () => (float[] t) {{ {then} }},
                   else_branch = b () => (float[] t) {{ {otherwise} }}>
        {after} }}""",
        **constants,
    )


def both_ways(*shapes):
    return [{"c": np.array(c), "x": normal(*x)} for c, x in product([True, False], shapes)]


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("u = Neg(x)  t = Exp(u)", "u = Abs(x)  t = Sqrt(u)"),
        ("t = Transpose(x)", "t = Concat<axis=0>(x, x)"),
        ("t = Identity(x)", "t = Constant<value=float[1,2] {1, 2}>()"),
        (
            "t = Neg(x)",
            """d = Not(c)  t = If(d) <then_branch = e () => (float[] u) { u = Exp(x) },
                                      else_branch = f () => (float[] u) { u = Abs(x) }>""",
        ),
    ],
)
def test_branches_with_their_own_names_and_shapes(then, otherwise):
    model = branching(then, otherwise, "y = Add(r, r)")
    assert_like_onnx_runtime(model, *both_ways((2, 3), (1, 1), (0, 2)))


def test_a_check_in_a_branch_holds_only_there():
    model = branching("t = Reshape(x, shape)", "t = Neg(x)", shape=[3, 2])
    assert_like_onnx_runtime(model, *both_ways((2, 3), (2, 2)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_side_that_is_never_valid_fails_only_the_calls_that_take_it(order):
    sides = ["r0 = Reshape(x, shape)  t = Gather(r0, nine)", "t = Neg(x)"][::order]
    assert_like_onnx_runtime(branching(*sides, shape=[2, 3], nine=[9]), *both_ways((2, 3)))


def test_sides_of_different_ranks():
    after = "y = Transpose<perm=[1,0]>(r)"
    for sides in ("t = Neg(x)", "t = Squeeze(x, zero)"), ("t = Squeeze(x, zero)", "t = Neg(x)"):
        assert_like_onnx_runtime(branching(*sides, after, zero=[0]), *both_ways((1, 3)))


def test_single_numbers_of_different_ranks():
    model = branching("t = ReduceMax(x)", "t = ReduceMin<keepdims=0>(x)", "y = Sub(x, r)")
    assert_like_onnx_runtime(model, *both_ways((2, 3)))


def test_a_shape_that_data_decides_within_a_branch():
    then = """s = ReduceMax<keepdims=0>(x)  n = Cast<to=7>(s)
        places = Range(zero, n, one)  t = Cast<to=1>(places)"""
    model = branching(then, "t = Reshape(x, flat)", zero=0, one=1, flat=[-1])
    assert_like_onnx_runtime(
        model, *({"c": np.array(c), "x": np.float32([[4, 2]])} for c in (True, False))
    )


@pytest.mark.parametrize("limits", ["count, go", 'count, ""', '"", go'])
def test_a_loop_ends_by_its_count_or_its_condition(limits):
    goes_on = "Identity(going)" if limits.endswith('""') else "Less(top, limit)"
    text = f"""(int64 count, bool go, float[n] x) => (float[] last, float[] all) {{
        last, all = Loop({limits}, x) <body = b (int64 i, bool going, float[n] v)
            => (bool more, float[n] next, float[n] seen) {{
            step = Cast<to=1>(i)  next = Add(v, step)  seen = Mul(next, x)
            top = ReduceMax<keepdims=0>(next)  more = {goes_on} }}> }}"""
    feeds = ({"count": np.array(n), "go": np.array(True), "x": normal(3)} for n in (1, 3, 20))
    assert_like_onnx_runtime(parsed(text, limit=np.float32(12)), *feeds)


def test_a_loop_whose_state_grows_or_that_never_runs():
    model = parsed("""(int64 count, bool go, float[n] x) => (float[] y) {
        y = Loop(count, go, x) <body = b (int64 i, bool going, float[?] v)
            => (bool more, float[?] next) {
            more = Identity(going)  next = Concat<axis=0>(v, x) }> }""")
    cases = (3, True, 2), (0, True, 2), (-1, True, 1), (3, False, 2), (2, True, 0)
    feeds = ({"count": np.array(n), "go": np.array(go), "x": normal(size)} for n, go, size in cases)
    assert_like_onnx_runtime(model, *feeds)


def test_nested_loops_that_index_by_their_counters():
    text = """(int64 count, float[n] x) => (float[] y) {
        y = Loop(count, "", zero) <body = a (int64 i, bool g, float s) => (bool h, float t) {
            h = Identity(g)
            t = Loop(i, "", s) <body = b (int64 j, bool k, float u) => (bool l, float v) {
                l = Identity(k)  e = Gather(x, j)  v = Add(u, e) }> }> }"""
    feeds = ({"count": np.array(n), "x": normal(3)} for n in (1, 4, 5))
    assert_like_onnx_runtime(parsed(text, zero=np.float32(0)), *feeds)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions=[1,0], scan_output_axes=[-1],",
        "scan_input_axes=[1,0], scan_output_directions=[1],",
    ],
)
def test_scan(attributes):
    model = parsed(f"""(float[3] s, float[n,m] x, float[k] w) => (float[] last, float[] all) {{
        last, all = Scan(s, x, w) <num_scan_inputs=2, {attributes}
            body = b (float[3] v, float[3] row, float f) => (float[3] next, float[3] seen) {{
            scaled = Mul(v, f)  next = Add(scaled, row)  seen = Neg(next) }}> }}""")
    feeds = ({"s": normal(3), "x": normal(3, 3), "w": normal(k, seed=1)} for k in (3, 2))
    assert_like_onnx_runtime(model, *feeds)
