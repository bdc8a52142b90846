"""A model's own functions, the order of its nodes, and what is refused."""

import numpy as np
import onnx.parser
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.models.errors import BadInput

HEAD = '<domain: "own", opset_import: ["": 18, "own": 1]>'


def with_functions(body, *functions):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "own": 1]>
        main (float[n] x) => (float[n] y) {{ {body} }} {"".join(HEAD + x for x in functions)}"""
    )


def refusal(model):
    with pytest.raises(BadInput) as error:
        in_numpy(model)
    return str(error.value)


def test_functions_pass_attributes_on_and_have_defaults():
    model = with_functions(
        "a = own.Twice<slope=0.5>(x)  b = own.Leak(a)  y = Add(a, b)",
        "Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
        """Twice <slope> (x) => (y) {
            a = own.Leak<alpha: float = @slope>(x)  y = own.Leak<alpha: float = @slope>(a) }""",
    )
    assert in_numpy(model)({"x": np.float32([-16, 1])})[0].tolist() == [-5, 2]


def test_a_function_may_be_called_without_an_input():
    model = with_functions(
        "top = ReduceMean<keepdims=0>(x)  a, b = own.Cut(x)  y, c = own.Cut(a, top)",
        "Cut (x, low) => (y, other) { y = Clip(x, low)  other = Neg(x) }",
    )
    assert_like_onnx_runtime(model, {"x": normal(5)})


def test_a_missing_input_stays_missing_within_a_branch():
    model = with_functions(
        "y = own.Cut(x)",
        """Cut (x, low) => (y) { top = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(top)
            y = If(c) <then_branch = a () => (float[n] t) { t = Clip(x, low) },
                       else_branch = b () => (float[n] t) { t = Neg(x) }> }""",
    )
    assert_like_onnx_runtime(model, {"x": normal(5)})


def test_a_function_that_calls_itself_is_refused():
    model = with_functions("y = own.Again(x)", "Again (x) => (y) { y = own.Again(x) }")
    assert "without end" in refusal(model)


def test_nodes_may_come_in_any_order():
    model = parsed("(float[n] x) => (float[n] y) { y = Add(a, b)  b = Exp(a)  a = Neg(x) }")
    assert_like_onnx_runtime(model, {"x": normal(3)})


def test_a_refusal_names_every_operator_and_attribute_at_fault():
    text = refusal(
        parsed("""(float[n] x) => (float[n] y) {
            a = Odd(x)  b = Odd(a)  c = com.microsoft.Rare(b)  d = Relu<leak=1>(x)
            e = Cast<to=8>(x)  f = Neg(x, x)  y = Sum(c, d, e, f) }""")
    )
    for line in (
        "Odd: layer Odd_0 and 1 more",
        "com.microsoft.Rare: layer Rare_2",
        "Relu with leak: layer Relu_3",
        "Cast on strings: layer Cast_4",
        "Neg with its input 1: layer Neg_5",
    ):
        assert line in text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nowhere)", "nothing gives the value 'nowhere'"),
        ("y = Neg(a)  a = Neg(y)", "nothing gives the value"),
        ("y = Concat(x, x)", "it lacks axis"),
        ("y = Softmax<axis=4>(x)", "the axis 4 does not exist"),
        ("y = Add(x, three)", "neither equal nor 1"),
        ("i = Cast<to=7>(x)  y = Add(x, i)", "break its operator's definition"),
        ("y = Relu()", "it lacks its input 0"),
        ('y = LeakyRelu<alpha="steep">(x)', "break its operator's definition"),
        ("y = Tile(x, x)", "layer Tile_0"),
        ("y = If<then_branch=1, else_branch=2>(yes)", "break its operator's definition"),
        ("y = Exp(yes)", "layer Exp_0"),
    ],
)
def test_an_invalid_model_is_refused_with_its_cause(body, message):
    model = parsed(f"(float[2] x) => (float[2] y) {{ {body} }}", three=normal(3), yes=True)
    assert message in refusal(model)
