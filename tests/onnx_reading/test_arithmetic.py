"""Elementwise operators, activations and casts."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.compiler.graph.layers import DataCheck, Measure
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights
from tiletune.models.errors import BadInput

INTEGERS = "int8 uint8 int32 uint32 int64 uint64".split()


def layers(model):
    return read_onnx(model, {}, Weights()).graph.layers


def edge_values(kind):
    info = np.iinfo(kind)
    numbers = [info.min + 1, -7, -1, 0, 1, 2, 7, 100, info.max // 2 + 1, info.max]
    return np.array([x for x in numbers if x >= info.min], kind)


@pytest.mark.parametrize("kind", INTEGERS)
def test_integer_arithmetic_keeps_to_its_sign(kind):
    ops = "Add Sub Mul Div Mod Max Min BitwiseAnd BitwiseOr BitwiseXor".split()
    tests = "Less LessOrEqual Greater GreaterOrEqual Equal".split()
    results = [f"{kind}[n,m] {x}" for x in (*ops, "Abs", "Sign", "BitwiseNot")]
    results += [f"bool[n,m] {x}" for x in tests]
    body = " ".join(f"{x} = {x}(a, b)" for x in ops + tests)
    body += " Abs = Abs(Add) Sign = Sign(Add) BitwiseNot = BitwiseNot(Add)"
    model = parsed(f"({kind}[n,1] a, {kind}[m] b) => ({', '.join(results)}) {{ {body} }}")
    values = edge_values(kind)
    assert_like_onnx_runtime(model, {"a": values[:, None], "b": values[values != 0]})


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divisor_of_zero_fails_the_call(op):
    model = parsed(f"(int32[2] a, int32[2] b) => (int32[2] y) {{ y = {op}(a, b) }}")
    feeds = ({"a": np.int32([5, -5]), "b": np.int32(b)} for b in ([2, 3], [2, 0]))
    assert_like_onnx_runtime(model, *feeds)


def test_sizes_broadcast_as_a_call_decides():
    text = "(bool[a,1] c, float[b,n] x, float[m] z) => (float[?,?] y) { y = Where(c, x, z) }"
    shapes = [(3, 3, 4, 4), (1, 3, 1, 4), (3, 1, 4, 1), (1, 0, 1, 2), (2, 3, 4, 4), (3, 3, 4, 2)]
    feeds = [{"c": normal(a, 1) > 0, "x": normal(b, n), "z": normal(m)} for a, b, n, m in shapes]
    assert_like_onnx_runtime(parsed(text), *feeds)


def test_arithmetic_on_sizes_needs_no_layer():
    text = """(float[n,m,6] x) => (float[?,?,?] y) {
        shape = Shape(x)  rows = Gather(shape, first)  columns = Gather(shape, second)
        doubled = Mul(columns, four)  halved = Div(doubled, two)  narrow = Cast<to=6>(halved)
        real = Cast<to=1>(narrow)  same = Floor(real)  wide = Cast<to=7>(same)
        odd = Mod(doubled, two)  shifted = Sub(wide, odd)  most = Max(shifted, first)
        wanted = Concat<axis=0>(rows, most, open)  is_open = Equal(wanted, open)
        is_given = Not(is_open)  target = Where(is_given, wanted, three)
        y = Reshape(x, target) }"""
    numbers = {"first": [0], "second": [1], "two": [2], "three": [3], "four": [4], "open": [-1]}
    model = parsed(text, **numbers)
    graph = read_onnx(model, {}, Weights()).graph
    assert not any(isinstance(x, Measure | DataCheck) for x in graph.layers)
    assert (graph.layers[-1].inputs, graph.layers[-1].results) == (graph.inputs, graph.outputs)
    assert_like_onnx_runtime(model, {"x": normal(2, 5, 6)}, {"x": normal(1, 1, 6)})


@pytest.mark.parametrize(
    ("exponent", "steps"),
    [(2, ["mulf"]), (3, ["mulf", "mulf"]), (0.5, ["sqrt"]), (-1, ["divf"])],
)
def test_a_simple_power_is_plain_arithmetic(exponent, steps):
    model = parsed("(float[n] x) => (float[n] y) { y = Pow(x, e) }", e=np.float32(exponent))
    [layer] = layers(model)
    assert [x.op.split(".")[1] for x in layer.body.parts if "." in x.op] == steps
    assert_like_onnx_runtime(model, {"x": normal(9)})


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_powers_of_integers(kind):
    model = parsed(f"(int64[n,1] a, {kind}[m] b) => (int64[n,m] y) {{ y = Pow(a, b) }}")
    dtype = "f4" if kind == "float" else kind
    assert_like_onnx_runtime(
        model,
        {"a": np.int64([[-3], [-1], [1], [2], [7]]), "b": np.array([-2, -1, 0, 1, 2, 13], dtype)},
        {"a": np.int64([[-1], [0], [1]]), "b": np.array([64, 65, 128, 1001], dtype)},
    )


@pytest.mark.parametrize(
    "op",
    [
        *"Relu Sigmoid Tanh Softplus Softsign Mish HardSwish Gelu Selu Sign Round".split(),
        *(f"{x}<alpha=0.3>" for x in "LeakyRelu Elu Celu ThresholdedRelu Swish".split()),
        "HardSigmoid<alpha=0.3, beta=0.1>",
        "Shrink<lambd=1.5, bias=0.5>",
        'Gelu<approximate="tanh">',
        *(f"com.microsoft.{x}" for x in ("Gelu", "FastGelu", "QuickGelu", "QuickGelu<alpha=1.0>")),
    ],
)
def test_activations(op):
    opset = 24 if op.startswith("Swish") else 22
    model = parsed(f"(float[n] x) => (float[n] y) {{ y = {op}(x) }}", opset)
    far = np.float32([-1e4, -100, -2.5, -0.5, 0, 0.5, 1.5, 100, 1e4])
    assert_like_onnx_runtime(model, {"x": normal(99, scale=3)}, {"x": far}, {"x": normal(0)})


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_a_bias_must_fit_the_last_axis(op):
    text = f"(float[n,m] x) => (float[n,m] y) {{ y = com.microsoft.{op}(x, bias) }}"
    feeds = ({"x": normal(3, m)} for m in (4, 1, 5))
    assert_like_onnx_runtime(parsed(text, bias=normal(4)), *feeds)


def test_the_fused_operators_of_diffusion_models():
    inputs, feed = "(float[n,3,8] x) => (float[n,3,4] y)", {"x": normal(2, 3, 8)}
    fused = "s = com.microsoft.BiasAdd(x, a, x)  y = com.microsoft.BiasSplitGelu(s, b)"
    plain = (
        "s = Sum(x, a, x, b)  l, r = Split<axis=2, num_outputs=2>(s)  g = Gelu(r)  y = Mul(l, g)"
    )
    models = [
        parsed(f"{inputs} {{ {body} }}", 20, a=normal(8), b=normal(8, seed=1))
        for body in (fused, plain)
    ]
    assert_like_onnx_runtime(models[1], feed, engine=lambda _: in_numpy(models[0]))


@pytest.mark.parametrize("bounds", ["low, high", "high, low", "low", '"", high'])
def test_clip_with_bounds_of_a_call(bounds):
    text = f"(float[n] x, float low, float high) => (float[n] y) {{ y = Clip(x, {bounds}) }}"
    feed = {"x": np.float32([-3, 0, 3, np.nan]), "low": np.array(-1, "f"), "high": np.array(2, "f")}
    assert_like_onnx_runtime(parsed(text), feed)


def test_casts_between_plain_types():
    kinds = [*INTEGERS, "int16", "uint16", "bool", "float16", "float", "double"]
    numbers = {x: getattr(onnx.TensorProto, x.upper()) for x in kinds}
    results = ", ".join(f"{x}[n] to_{x}" for x in kinds)
    body = " ".join(f"to_{x} = Cast<to={numbers[x]}>(x)" for x in kinds)
    for kind in kinds:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(numbers[kind])
        x = edge_values(kind) if "int" in kind else np.array([0, 0.9, 1.5, 2.5, 126.7], dtype)
        model = parsed(f"({kind}[n] x) => ({results}) {{ {body} }}")
        with np.errstate(over="ignore"):
            assert_like_onnx_runtime(model, {"x": x})


def there_and_back(dtype, x, attributes=""):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    body = f"narrow = Cast<to={number}{attributes}>(x)  y = Cast<to=1>(narrow)"
    return in_numpy(parsed(f"(float[n] x) => (float[n] y) {{ {body} }}", 24))({"x": x})[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name",
    "float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz".split(),
)
def test_a_cast_to_a_narrow_float_rounds(name):
    dtype = getattr(ml_dtypes, name, np.float16)
    x = (np.arange(2**17, dtype=np.uint32) << 15).view("f4")
    wanted = x.astype(dtype).astype("f4")
    np.testing.assert_array_equal(there_and_back(dtype, x, ", saturate=0"), wanted)
    if name.startswith("float8"):
        largest = float(ml_dtypes.finfo(dtype).max)
        wanted = x.clip(-largest, largest).astype(dtype).astype("f4")
        np.testing.assert_array_equal(there_and_back(dtype, x), wanted)


def test_casts_to_the_narrowest_types():
    x = np.float32([-9, -2.6, 0.2, 0.75, 1.25, 5, 7, 17])
    assert there_and_back(ml_dtypes.float4_e2m1fn, x).tolist() == [-6, -3, 0, 1, 1, 4, 6, 6]
    assert there_and_back(ml_dtypes.int4, x).tolist() == [7, -3, 0, 1, 1, 5, 7, 1]
    assert there_and_back(ml_dtypes.uint4, x).tolist() == [7, 13, 0, 1, 1, 5, 7, 1]
    x = np.float32([0.3, 1, 1.4, 1.5])
    rounded = {"up": [0.5, 1, 2, 2], "down": [0.25, 1, 1, 1], "nearest": [0.25, 1, 1, 2]}
    for mode, wanted in rounded.items():
        got = there_and_back(ml_dtypes.float8_e8m0fnu, x, f', round_mode="{mode}"')
        assert got.tolist() == wanted


def test_a_float_that_no_integer_holds_is_no_position():
    text = "(float[n] x) => (float[n] y) { i = Cast<to=7>(x)  y = Gather(table, i) }"
    run = in_numpy(parsed(text, table=np.float32([4, 5, 6])))
    assert run({"x": np.float32([2.5, -1.5])})[0].tolist() == [6, 6]
    assert all(run({"x": np.float32([x])}) is None for x in (np.nan, np.inf, 1e30))


def test_dropout_only_infers():
    text = "(float[n] x, bool t) => (float[n] y, bool[n] kept) { y, kept = Dropout(x, r, t) }"
    model, x = parsed(text, r=np.float32(0.5)), normal(4)
    assert_like_onnx_runtime(model, {"x": x, "t": np.array(False)})
    assert in_numpy(model)({"x": x, "t": np.array(True)}) is None
    assert_like_onnx_runtime(parsed(text, r=np.float32(0)), {"x": x, "t": np.array(True)})
    with pytest.raises(BadInput, match="Dropout in training mode"):
        in_numpy(parsed(text, r=np.float32(0.5), t=True))
