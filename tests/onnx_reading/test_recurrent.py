"""LSTM, GRU and RNN."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    assert_like_onnx_runtime,
    assert_same,
    in_numpy,
    normal,
    parsed,
)

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
SIZE, FEATURES = 5, 3


def recurrent(op, direction, attributes, optional=True):
    ways, width = 1 + (direction == "bidirectional"), GATES[op] * SIZE
    constants = {"w": normal(ways, width, FEATURES), "r": normal(ways, width, SIZE, scale=0.4)}
    inputs, names, outputs = (
        "float[t,n,3] x",
        "x, w, r",
        ["y", "last", "memory"][: 2 + (op == "LSTM")],
    )
    if optional:
        constants |= {"b": normal(ways, 2 * width), "p": normal(ways, 3 * SIZE)}
        inputs += ", int32[k] lengths, float[d,e,f] h, float[d,e,f] c"
        names += ", b, lengths, h" + ", c, p" * (op == "LSTM")
    results = ", ".join(f"float[{'?,' * (x == 'y')}?,?,?] {x}" for x in outputs)
    settings = f'hidden_size={SIZE}, direction="{direction}"{", " * bool(attributes)}{attributes}'
    text = f"({inputs}) => ({results}) {{ {', '.join(outputs)} = {op}<{settings}>({names}) }}"
    return parsed(text, **constants)


def feed(direction, steps, lengths):
    state = (1 + (direction == "bidirectional"), len(lengths), SIZE)
    x = normal(steps, len(lengths), FEATURES)
    return {"x": x, "lengths": np.int32(lengths), "h": normal(*state), "c": normal(*state, seed=1)}


@pytest.mark.parametrize(
    ("op", "direction", "attributes"),
    [
        ("LSTM", "bidirectional", ""),
        ("LSTM", "reverse", "clip=0.6, input_forget=1"),
        (
            "LSTM",
            "bidirectional",
            'activations=["HardSigmoid","Softsign","Elu","Sigmoid","ScaledTanh","LeakyRelu"],'
            "activation_alpha=[0.3,0.7,1.5,0.1], activation_beta=[0.4,0.8]",
        ),
        ("GRU", "bidirectional", "clip=0.9"),
        ("GRU", "forward", "linear_before_reset=1"),
        ("GRU", "reverse", 'linear_before_reset=1, clip=1.5, activations=["Sigmoid","Softplus"]'),
        ("RNN", "bidirectional", 'activations=["Relu","Tanh"], clip=2.0'),
        ("RNN", "reverse", 'activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]'),
        ("RNN", "forward", 'activations=["ThresholdedRelu"], activation_alpha=[0.5]'),
    ],
)
def test_cells_with_lengths_and_states(op, direction, attributes):
    calls = [(4, [4, 2, 0, 1]), (1, [1]), (5, [2, 3]), (2, [0, 0]), (3, [4]), (3, [-1, 2])]
    feeds = [feed(direction, *call) for call in calls]
    short = feeds[0] | {"lengths": np.int32([1])}
    assert_like_onnx_runtime(recurrent(op, direction, attributes), *feeds, short)


@pytest.mark.parametrize("op", GATES)
def test_cells_without_optional_inputs_in_both_layouts(op):
    model, x = recurrent(op, "bidirectional", "", optional=False), normal(4, 3, FEATURES)
    assert_like_onnx_runtime(model, {"x": x}, {"x": x[:1, :1]})
    every, *last = in_numpy(model)({"x": x})
    batch_first = in_numpy(recurrent(op, "bidirectional", "layout=1", optional=False))
    wanted = [every.transpose(2, 0, 1, 3), *(y.swapaxes(0, 1) for y in last)]
    assert_same(batch_first({"x": x.swapaxes(0, 1)}), wanted)


@pytest.mark.parametrize(("direction", "columns"), [("reverse", ()), ("bidirectional", (20,))])
def test_an_lstm_that_rounds_its_input_and_its_state(direction, columns):
    count, random = 1 + (direction == "bidirectional"), np.random.default_rng(0)
    constants = {
        "w": random.integers(-60, 60, (count, 3, 20), np.int8),
        "r": random.integers(-60, 60, (count, 5, 20), np.int8),
        "b": normal(count, 40),
        "p": normal(count, 15),
        "s": np.float32(random.uniform(0.01, 0.02, (count, *columns))),
        "z": np.zeros((count, *columns), np.int8),
    }
    node = f'com.microsoft.DynamicQuantizeLSTM<hidden_size=5, direction="{direction}">'
    model = parsed(
        f"(float[t,n,3] x, float[{count},n,5] first) => (float[] y, float[] h, float[] c) "
        f'{{ y, h, c = {node}(x, w, r, b, "", first, first, p, s, z, s, z) }}',
        **constants,
    )
    sizes = [(4, 1), (3, 2)]
    feeds = [{"x": normal(t, n, 3), "first": normal(count, n, 5)} for t, n in sizes]
    assert_like_onnx_runtime(model, *feeds, tolerance=1e-3)
