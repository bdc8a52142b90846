"""The attention operators and rotary embedding, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.models.errors import BadInput

TABLES = {"cos": normal(12, 8), "sin": normal(12, 8, seed=1)}
CACHE = "float[b,2,p,size] pk, float[b,2,p,size] pv, int32[b] last, int32 total"
# Tokens, the past's length, each row's last slot, and the total.
CALLS = [
    (4, 0, [3], 4),
    (4, 0, [1, 3, 0], 4),
    (1, 0, [0], 1),
    (1, 5, [5, 2, 0], 6),
    (3, 4, [6], 7),
    (3, 9, [4], 5),
    (1, 9, [2, 7], 4),
    (2, 6, [1, 0], 2),
    (1, 11, [11], 12),
    (1, 12, [12], 13),
    (1, 5, [6], 6),
    (1, 5, [-1], 6),
    (1, 5, [2**31 - 1], 6),
    (1, 2, [4], 5),
    (2, 3, [4, 4], 5),
    (3, 3, [1], 6),
    (3, 4, [2], 2),
    (0, 3, [2], 3),
    (1, 3, [0], 0),
]


def call(tokens, past, last, total, **widths):
    batch = len(last)
    feed = {x: normal(batch, tokens, n, seed=i) for i, (x, n) in enumerate(widths.items())}
    feed |= {"pk": normal(batch, 2, past, 16), "pv": normal(batch, 2, past, 16, seed=1)}
    return feed | {"last": np.int32(last), "total": np.array(total, np.int32)}


@pytest.mark.parametrize(
    "attributes",
    [
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1, scale=0.1",
        "local_window_size=2, softcap=2.0",
        "local_window_size=2",
        "causal=0",
        "smooth_softmax=1",
    ],
)
def test_grouped_queries_in_rows_of_any_length(attributes):
    text = f"""(float[b,n,64] q, float[b,n,32] k, float[b,n,32] v, {CACHE}) => (y, nk, nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>
            (q, k, v, pk, pv, last, total, cos, sin) }}"""
    feeds = (call(*x, q=64, k=32, v=32) for x in CALLS)
    assert_like_onnx_runtime(parsed(text, **TABLES), *feeds)


def test_packed_grouped_queries_with_positions_a_bias_and_sinks():
    inputs = f"float[b,n,128] x, {CACHE}, int64[b,n] places, float[1,4,n,t] bias"
    text = f"""({inputs}) => (y, nk, nv, weights) {{
        y, nk, nv, weights = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, do_rotary=1, qk_output=2>
            (x, "", "", pk, pv, last, total, cos, sin, places, bias, sinks) }}"""

    def feed(tokens, past, last, total, highest=8):
        places = np.random.default_rng(0).integers(highest - 7, highest, (len(last), tokens))
        extra = {"places": places, "bias": normal(1, 4, tokens, total)}
        return call(tokens, past, last, total, x=128) | extra

    feeds = [*(feed(*x) for x in CALLS[:6]), feed(1, 3, [3], 4, highest=20)]
    assert_like_onnx_runtime(parsed(text, sinks=normal(4), **TABLES), *feeds)


def test_grouped_queries_on_another_layers_cache():
    text = f"""(float[b,n,64] q, float[b,0,32] k, {CACHE}) => (y, nk, nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>
            (q, k, k, pk, pv, last, total, cos, sin) }}"""
    calls = (1, 5, [4], 5), (3, 3, [2], 3), (2, 5, [4], 5)
    feeds = (call(*x, q=64) | {"k": normal(1, 0, 32)} for x in calls)
    assert_like_onnx_runtime(parsed(text, **TABLES), *feeds)


def test_an_option_that_is_not_computed_is_refused_by_name():
    text = f"""(float[b,n,128] x, {CACHE}) => (y) {{ y, k, v = com.microsoft.GroupQueryAttention
        <num_heads=4, kv_num_heads=2, sliding_window_cache=1>(x, "", "", pk, pv, last, total) }}"""
    with pytest.raises(BadInput, match="GroupQueryAttention with sliding_window_cache=1"):
        in_numpy(parsed(text))


@pytest.mark.parametrize("shape", [(2, 3, 64), (2, 2, 3, 32)])
@pytest.mark.parametrize(
    "attributes", ["scale=2.0", "interleaved=1", "num_heads=2, rotary_embedding_dim=16"]
)
def test_rotary_embedding(shape, attributes):
    shape = shape if len(shape) == 3 or "dim" in attributes else (2, 2, 3, 16)
    declared = ",".join(map(str, ("b", *shape[1:-2], "n", shape[-1])))
    text = f"""(float[{declared}] x, int64[b,n] places, int64[1] first) => (y, z) {{
        y = com.microsoft.RotaryEmbedding<{attributes}>(x, places, cos, sin)
        z = com.microsoft.RotaryEmbedding<{attributes}>(x, first, cos, sin) }}"""
    feeds = (
        {"x": normal(*shape), "places": np.int64([[4, 1, 2], [0, n, 3]]), "first": np.int64([m])}
        for n, m in ((11, 9), (12, 0), (-1, 0), (0, 10))
    )
    assert_like_onnx_runtime(parsed(text, **TABLES), *feeds)


def test_the_standard_rotary_embedding_on_dynamic_sizes():
    text = """(float[b,n,48] x, int64[b,n] places) => (y) {
        y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=16>(x, cos, sin, places) }"""
    feeds = ({"x": normal(1, 3, 48), "places": np.int64([[4, n, 2]])} for n in (11, 12))
    assert_like_onnx_runtime(parsed(text, 23, **TABLES), *feeds)


@pytest.mark.parametrize("attributes", ["is_causal=1", "softcap=1.5"])
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_the_standard_attention_on_dynamic_sizes(attributes, kind):
    past = "float[b,2,p,8] pk, float[b,2,p,8] pv"
    text = f"""(float[b,n,32] q, float[b,n,16] k, {kind}[c,1,n,t] mask, {past}) => (y, nk, nv) {{
        y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, {attributes}>(q, k, k, mask, pk, pv)
    }}"""

    def feed(tokens, past, rows, keys):
        mask = normal(rows, 1, tokens, keys)
        mask[:, :, 0] = -np.inf
        new = {"q": normal(2, tokens, 32), "k": normal(2, tokens, 16)}
        old = {"pk": normal(2, 2, past, 8), "pv": normal(2, 2, past, 8, seed=1)}
        return new | old | {"mask": mask > -0.5 if kind == "bool" else mask}

    feeds = feed(3, 0, 1, 3), feed(3, 2, 2, 5), feed(2, 4, 2, 7), feed(2, 1, 3, 3)
    assert_like_onnx_runtime(parsed(text, 23), *feeds)


MASKS = {
    "m": [[2, 3], [0, 9], [3, 4, 1, 2], [2, 3, 0, 0, 0, 0, 0, 0], [1, 2, 3]],
    "b,m": [[[1, 1, 0, 1, 0], [1] * 5], [[0, 0, 0, 1, 1], [2, 0, -1, 1, 1]], [[1] * 4] * 2],
    "b,n,t": [(normal(2, 3, 5) > -1).tolist()],
}


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    "node",
    [
        "y, present = com.microsoft.Attention{}(x, w, c, mask, past)",
        "y = com.microsoft.MultiHeadAttention{}(x, memory, memory, c, mask, bias)",
    ],
)
def test_fused_attention_with_each_kind_of_mask(node, mask, causal):
    inputs = f"float[b,n,16] x, int32[{mask}] mask, float[2,b,2,p,8] past, float[b,t,16] memory"
    settings = f"num_heads=2, unidirectional={causal}, mask_filter_value=-100.0"
    node = node.format(f"<{settings}>")
    text = f"({inputs}, float[1,2,n,t] bias) => ({node.split('=')[0]}) {{ {node} }}"
    feed = {"x": normal(2, 3, 16), "past": normal(2, 2, 2, 2, 8), "memory": normal(2, 5, 16)}
    feeds = (feed | {"mask": np.int32(x), "bias": normal(1, 2, 3, 5)} for x in MASKS[mask])
    assert_like_onnx_runtime(parsed(text, w=normal(16, 48) / 4, c=normal(48)), *feeds)


def test_fused_attention_with_wider_values_and_with_integer_weights():
    text = """(float[b,n,16] x, uint8[b,n,16] codes, int32[b] lengths, float[b,1,n,n] bias)
        => (y, z) {
        y = com.microsoft.Attention<num_heads=4, qkv_hidden_sizes=[12,12,24], scale=0.1>
            (x, w, c, "", "", bias)
        z = com.microsoft.QAttention<num_heads=2>(codes, wq, c, step, steps, lengths, zero) }"""
    random = np.random.default_rng(0)
    integers = {"wq": random.integers(-60, 60, (16, 48), np.int8), "zero": np.uint8(120)}
    scales = {"step": np.float32(0.01), "steps": np.abs(normal(48)) / 100}
    model = parsed(text, w=normal(16, 48), c=normal(48), **integers, **scales)
    codes = random.integers(0, 256, (2, 3, 16), np.uint8)
    feed = {"x": normal(2, 3, 16), "codes": codes, "lengths": np.int32([2, 3])}
    assert_like_onnx_runtime(model, feed | {"bias": normal(2, 1, 3, 3)})


def test_multi_head_attention_with_a_cache_and_with_an_encoders_keys():
    text = """(float[b,n,16] x, float[b,2,p,8] pk, float[b,2,p,8] pv) => (y, k, v, z) {
        y, k, v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
            (x, x, x, c, "", "", pk, pv)
        z = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v, c) }"""
    feeds = (
        {"x": normal(2, n, 16), "pk": normal(2, 2, p, 8), "pv": normal(2, 2, p, 8, seed=1)}
        for n, p in ((3, 0), (1, 4), (2, 3))
    )
    assert_like_onnx_runtime(parsed(text, c=normal(48)), *feeds)
