"""Random operators: their distributions, and which of their numbers repeat."""

import numpy as np
import pytest
import scipy.stats

from tests.support.onnx_graphs import parsed
from tiletune.compiler.graph.builder import definition
from tiletune.compiler.graph.evaluating import Evaluator
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.randomness import first_noise
from tiletune.compiler.onnx.tensors import Weights

COUNT = 60_000
UNLIKELY = 1e-4


def call(model, *inputs, earlier_calls=0):
    return Evaluator(definition, earlier_calls).run(read_onnx(model, {}, Weights()).graph, inputs)


@pytest.mark.parametrize(
    ("node", "distribution"),
    [
        ("RandomNormal<shape=[200,300], mean=2.0, scale=3.0>()", scipy.stats.norm(2, 3)),
        ("RandomNormalLike(x)", scipy.stats.norm()),
        ("RandomUniform<shape=[200,300], low=-1.0, high=3.0>()", scipy.stats.uniform(-1, 4)),
        ("RandomUniformLike<seed=5.0>(x)", scipy.stats.uniform()),
    ],
)
def test_noise_has_its_distribution_and_is_foretold(node, distribution):
    model = parsed(f"(float[n,m] x) => (float[n,m] y) {{ y = {node} }}")
    [y] = call(model, np.zeros((200, 300), "f"))
    assert y.shape == (200, 300)
    assert scipy.stats.kstest(y.ravel(), distribution.cdf).pvalue > UNLIKELY
    np.testing.assert_array_equal(first_noise(model.graph.node[0], 700), y.ravel()[:700])


def test_calls_nodes_and_neighbours_are_independent_unless_seeded_alike():
    model = parsed("""(float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)
        c = RandomNormalLike<seed=1.0>(x)  d = RandomNormalLike<seed=1.0>(x) }""")
    first, second = (call(model, np.zeros(COUNT, "f"), earlier_calls=n) for n in (0, 1))
    np.testing.assert_array_equal(first[2], first[3])
    series = [*first[:3], *second[:3], *(np.roll(first[0], lag) for lag in (1, 2, 256))]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 5 / np.sqrt(COUNT)


def test_bernoulli():
    model = parsed("(double[n,4] p) => (bool[n,4] y) { y = Bernoulli<dtype=9>(p) }")
    chances = np.tile([0, 0.1, 0.7, 1], (COUNT, 1))
    [y] = call(model, chances)
    np.testing.assert_allclose(y.mean(0), chances[0], rtol=0.05)
    np.testing.assert_array_equal(
        y.ravel(), first_noise(model.graph.node[0], y.size) < chances.ravel()
    )


def test_multinomial():
    model = parsed("(float[n,c] x) => (int32[n,?] y) { y = Multinomial<sample_size=3000>(x) }")
    classes, chances = [[3, 255, 256], [0, 400, 599]], np.array([0.2, 0.5, 0.3])
    scores = np.full((2, 600), -np.inf, "f")
    np.put_along_axis(scores, np.array(classes), np.log(chances) + 200, 1)
    for row, possible in zip(call(model, scores)[0], classes, strict=True):
        drawn, counts = np.unique(row, return_counts=True)
        assert drawn.tolist() == possible
        assert scipy.stats.chisquare(counts, chances * 3000).pvalue > UNLIKELY
