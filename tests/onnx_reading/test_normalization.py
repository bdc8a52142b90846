"""The normalizations."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights


def vectors(size, names):
    return {x: np.abs(normal(size, seed=i)) + 0.1 for i, x in enumerate(names.split())}


def single(node, inputs="float[n,c,h,w] x", outputs="y", opset=18, **constants):
    results = ", ".join(f"float[] {x}" for x in outputs.split(", ") if x != '""')
    return parsed(f"({inputs}) => ({results}) {{ {outputs} = {node} }}", opset, **constants)


def images(*shapes):
    return [{"x": normal(*shape) + 3} for shape in shapes]


@pytest.mark.parametrize(
    ("node", "outputs", "opset"),
    [
        ("LayerNormalization<epsilon=0.1>(x, s, b)", "y, mean, inverse", 17),
        ("LayerNormalization<axis=2>(x, s)", "y, mean, inverse", 17),
        ("LayerNormalization(x, s, b)", "y", 12),
        ("SimplifiedLayerNormalization<epsilon=0.1>(x, s)", "y, inverse", 14),
        ("RMSNormalization<axis=-2>(x, s)", "y", 23),
    ],
)
def test_layer_norms(node, outputs, opset):
    model = single(node, outputs=outputs, opset=opset, **vectors(6, "s b"))
    assert_like_onnx_runtime(model, *images((2, 3, 4, 6), (1, 1, 1, 6), (2, 3, 4, 5), (2, 3, 4, 1)))


def test_a_large_mean_does_not_swamp_the_variance():
    model, x = (
        single("LayerNormalization(x, s)", "float[n] x", s=np.ones(64, "f")),
        normal(64) + 3e3,
    )
    exact = (x - x.mean(dtype="f8")) / x.std(dtype="f8")
    np.testing.assert_allclose(in_numpy(model)({"x": x})[0], exact, atol=1e-3)


@pytest.mark.parametrize(
    "node",
    ["SkipLayerNormalization(x, skip, s, b, c)", "SkipSimplifiedLayerNormalization(x, skip, s, c)"],
)
def test_skip_layer_norms(node):
    inputs, outputs = "float[n,t,6] x, float[m,u,6] skip", 'y, "", "", total'
    model = single(f"com.microsoft.{node}", inputs, outputs, **vectors(6, "s b c"))
    shapes = (2, 3), (1, 3), (2, 4)
    assert_like_onnx_runtime(
        model, *({"x": normal(2, 3, 6), "skip": normal(*x, 6, seed=1)} for x in shapes)
    )


@pytest.mark.parametrize("optional", ["", ", mask", ", mask, positions"])
def test_embed_layer_norm(optional):
    text = f"""(int32[n,t] ids, int32[n,t] kinds, int32[n,t] mask, int32[n,t] positions)
        => (float[n,t,6] y, int32[n] lengths, float[n,t,6] total) {{ y, lengths, total =
        com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, types, s, b{optional})
        }}"""
    tables = {"words": normal(9, 6), "places": normal(4, 6), "types": normal(2, 6)}

    def feed(ids):
        ids = np.int32(ids)
        return {"ids": ids, "kinds": ids % 2, "mask": np.int32(ids > 0), "positions": ids // 3}

    feeds = map(feed, ([[8, 3, 0], [1, 0, 0]], [[9]], [[-1]], [[1, 2, 3, 4, 5]]))
    assert_like_onnx_runtime(parsed(text, **tables, **vectors(6, "s b")), *feeds)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("InstanceNormalization<epsilon=0.01>(x, s, b)", 18),
        ("BatchNormalization<epsilon=0.01>(x, s, b, m, v)", 9),
        ("BatchNormalization(x, s, b, m, v)", 15),
        ("GroupNormalization<num_groups=2>(x, s, b)", 21),
    ],
)
def test_norms_with_parameters_for_each_channel(node, opset):
    model = single(node, opset=opset, **vectors(6, "s b m v"))
    assert_like_onnx_runtime(model, *images((2, 6, 3, 4), (1, 6, 1, 5), (2, 4, 3, 4)))


def test_a_constant_batch_norm_is_one_product_and_one_sum():
    model = single("BatchNormalization(x, s, b, m, v)", "float[n,6,h,w] x", **vectors(6, "s b m v"))
    layers = read_onnx(model, {}, Weights()).graph.layers
    assert [x.body.op for x in layers] == ["arith.mulf", "arith.addf"]


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_with_an_activation(channels_last):
    there, back = ("0,2,3,1", "0,3,1,2") if channels_last else ("0,1,2,3",) * 2
    fused = f"""t = Transpose<perm=[{there}]>(x)
        g = com.microsoft.GroupNorm<groups=2, activation=1, channels_last={channels_last}>(t, s, b)
        y = Transpose<perm=[{back}]>(g)"""
    plain = "g = GroupNormalization<num_groups=2>(x, s, b)  gate = Sigmoid(g)  y = Mul(g, gate)"
    models = [
        parsed(f"(float[n,6,h,w] x) => (float[n,6,h,w] y) {{ {x} }}", 21, **vectors(6, "s b"))
        for x in (fused, plain)
    ]
    assert_like_onnx_runtime(models[1], *images((2, 6, 3, 4)), engine=lambda _: in_numpy(models[0]))


@pytest.mark.parametrize(
    "node",
    [
        "LpNormalization<p=1, axis=1>(x)",
        "LpNormalization(x)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<axes=[1,-1]>(x)",
        "LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)",
        "LRN<size=7, alpha=0.5>(x)",
    ],
)
def test_norms_without_parameters(node):
    assert_like_onnx_runtime(single(node), *images((2, 5, 3, 4), (1, 4, 2, 2)))


def test_a_vector_of_zeros_has_a_norm_of_zeros():
    assert_like_onnx_runtime(single("LpNormalization(x)", "float[n] x"), {"x": np.zeros(3, "f")})
