"""Operators that make or change a shape."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, compiled, in_numpy, normal, parsed

SHAPES = [(2, 3, 4), (1, 3, 1), (4, 3, 2), (0, 3, 2), (2, 3, 0)]


def check(node, *lists):
    """`node` takes `x`, and each list as `given`: first as a constant, then as an input."""
    for given in map(np.int64, lists):
        feeds = [{"x": normal(*shape)} for shape in SHAPES]
        body = f"=> (float[] y) {{ y = {node} }}"
        assert_like_onnx_runtime(parsed(f"(float[n,3,m] x) {body}", given=given), *feeds)
        model = parsed(f"(float[n,3,m] x, int64[{len(given)}] given) {body}")
        assert_like_onnx_runtime(model, *(dict(feed, given=given) for feed in feeds))


def test_reshape():
    check("Reshape(x, given)", [-1], [6, 4], [-1, 2], [0, 0, 0, 1], [3, -1, 1])
    check("Reshape(x, given)", [0, -1], [-1, 1, 0])
    check("Reshape<allowzero=1>(x, given)", [0, 7])


def test_reshape_of_a_fixed_empty_tensor():
    model = parsed("(float[0,3,2] x) => (float[] y) { y = Reshape(x, shape) }", shape=[0, 6])
    assert_like_onnx_runtime(model, {"x": normal(0, 3, 2)})


def test_squeeze_and_unsqueeze():
    check("Squeeze(x, given)", [0], [-1, 0])
    check("Unsqueeze(x, given)", [0], [-1, 1], [4, 0, 2])


def test_expand_and_tile():
    check("Expand(x, given)", [1], [2, 1, 4], [2, 1, 1, 1], [2])
    check("Tile(x, given)", [1, 1, 1], [2, 1, 3], [0, 2, 1])


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = Flatten<axis={axis}>(x)" for axis in (0, 1, -1, 3)),
        "y = Transpose(x)",
        "y = Transpose<perm=[1,2,0]>(x)",
        "y = Trilu(x)",
        "y = Trilu<upper=0>(x, one)",
        "s = Shape<start=-2>(x)  y = ConstantOfShape<value=float[1] {2.5}>(s)",
        "s = Shape<start=-9, end=-1>(x)  y = Cast<to=1>(s)",
        "s = Size(x)  y = Cast<to=1>(s)",
        "f = Flatten(x)  y = EyeLike<k=1>(f)",
        "s = Size(x)  r = Range(one, s, two)  y = Cast<to=1>(r)",
    ],
)
def test_operators_on_dynamic_sizes(body):
    model = parsed(f"(float[n,3,m] x) => (float[] y) {{ {body} }}", one=1, two=2)
    assert_like_onnx_runtime(model, *({"x": normal(*shape)} for shape in SHAPES))


def test_a_computed_size_of_zero_stands_for_the_inputs_own():
    model = parsed("""(float[n,m] x, float[a,b] like) => (float[] y) {
        shape = Shape(like)  y = Reshape(x, shape) }""")
    pairs = [((2, 3), (3, 2)), ((0, 3), (0, 5)), ((2, 3), (2, 2))]
    assert_like_onnx_runtime(model, *({"x": normal(*a), "like": normal(*b)} for a, b in pairs))


@pytest.mark.parametrize(("kind", "dtype"), [("int32", "i4"), ("float", "f4")])
def test_range(kind, dtype):
    model = parsed(f"({kind} a, {kind} b, {kind} c) => ({kind}[?] y) {{ y = Range(a, b, c) }}")
    triples = (0, 7, 2), (7, 0, -3), (3, 3, 1), (5, 0, 1), (-4, 4.5, 1.5), (0, 3, 0)
    feeds = ({k: np.array(v).astype(dtype) for k, v in zip("abc", x, strict=True)} for x in triples)
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize(
    "op",
    [
        "DepthToSpace<blocksize=2>",
        'DepthToSpace<blocksize=2, mode="CRD">',
        "SpaceToDepth<blocksize=2>",
    ],
)
def test_blocks(op):
    model = parsed(f"(float[n,c,h,w] x) => (float[] y) {{ y = {op}(x) }}")
    shapes = (2, 8, 4, 6), (1, 4, 1, 2), (1, 6, 2, 2)
    assert_like_onnx_runtime(model, *({"x": normal(*shape)} for shape in shapes))


def test_a_squeeze_with_no_axes_drops_the_dynamic_ones_that_are_1():
    body = "s = Squeeze(x) t = Sigmoid(s) y = Mul(t, two)"
    model = parsed(f"(float[n,1,m] x) => (float[] y) {{ {body} }}", two=np.float32(2))
    feeds = [{"x": normal(n, 1, m)} for n, m in [(1, 1), (1, 3), (2, 1), (2, 3)]]
    assert_like_onnx_runtime(model, *feeds, engine=compiled)


def test_a_layer_that_minds_the_squeezed_rank_fails_the_call():
    model = parsed("(float[n,1,3] x) => (float[] y) { s = Squeeze(x) y = Softmax<axis=0>(s) }")
    assert_like_onnx_runtime(model, {"x": normal(2, 1, 3)})
    assert in_numpy(model)({"x": normal(1, 1, 3)}) is None
