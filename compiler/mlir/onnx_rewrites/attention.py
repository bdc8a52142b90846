"""The attention family, as MatMul, Mul, Add, Softmax and MatMul on [batch, heads, tokens, size]."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from .expansion import INT64, Expansion, Rule, Unsupported
from .quantized import integer_product
from .rotary import merge_heads, rotated, split_heads

_HIDDEN = float(np.finfo(np.float32).min)


def _attend(e: Expansion, q: str, k: str, v: str, size: int, biases: list[str]) -> str:
    scores = e.op("MatMul", q, e.op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = e.op("Mul", scores, float(e.attributes.get("scale") or size**-0.5))
    if (cap := e.attributes.get("softcap", 0)) > 0:
        scores = e.op("Mul", e.op("Tanh", e.op("Div", scores, cap)), cap)
    bias = ""
    for term in filter(None, biases):
        bias = e.plus(term, bias)
    return e.op("MatMul", e.op("Softmax", e.plus(scores, bias), axis=-1), v)


def _padding(e: Expansion, mask: str, k: str) -> str:
    """From each row's length, or from zeros at [batch, key] or [batch, query, key]."""
    if not mask:
        return ""
    shape, mask = e.shape(mask), e.op("Cast", mask, to=INT64)
    if len(shape) == 1:
        batch = e.shape(e.node.input[0])[0]
        if batch and shape[0] and batch != shape[0]:
            raise Unsupported("with a mask of starts and ends")
        visible = e.op("Less", e.indices(k, 2), e.op("Unsqueeze", mask, [1, 2, 3]))
    elif len(shape) in (2, 3):
        visible = e.op("Greater", e.op("Unsqueeze", mask, [1, 2] if len(shape) == 2 else [1]), 0)
    else:
        raise Unsupported(f"with a mask of rank {len(shape)}")
    return e.op("Where", visible, 0.0, e.attributes.get("mask_filter_value", -10000.0))


def _causal(e: Expansion, q: str, k: str) -> str:
    """The queries are the last of the keys."""
    if not e.attributes.get("unidirectional"):
        return ""
    places = e.op("Add", e.indices(q, 2), e.op("Sub", e.size(k, 2), e.size(q, 2)))
    visible = e.op("LessOrEqual", e.indices(k, 2), e.op("Unsqueeze", places, [1]))
    return e.op("Where", visible, 0.0, _HIDDEN)


def _after(e: Expansion, past: str, new: str) -> str:
    return e.op("Concat", past, new, axis=2) if past else new


def _columns(e: Expansion, name: str, part: slice) -> str:
    """Some columns of packed weights, as a constant of their own. A scalar holds for all."""
    if not name or all(size == 1 for size in e.shape(name)):
        return name
    array = e.graph.constant(name)
    return e.sliced(name, part.start, part.stop) if array is None else e.value(array[..., part])


def _self_attention(
    e: Expansion, project: Callable[[slice], str], mask: str, past: str, bias: str
) -> list[str]:
    """`project` multiplies the input by some columns of the weights, which hold q, k and v."""
    e.refuse("do_rotary", "past_present_share_buffer")
    heads, third = e.attributes["num_heads"], e.static_size(e.node.input[1], 1) // 3
    widths: list[int] = e.attributes.get("qkv_hidden_sizes") or [third] * 3
    q, k, v = (
        split_heads(e, project(slice(start, end)), heads, (end - start) // heads)
        for start, end in pairwise([0, *accumulate(widths)])
    )
    k, v = (_after(e, past and e.op("Gather", past, i), new) for i, new in enumerate((k, v)))
    result = _attend(e, q, k, v, widths[0] // heads, [_padding(e, mask, k), _causal(e, q, k), bias])
    present = e.op("Concat", *(e.op("Unsqueeze", x, [0]) for x in (k, v)), axis=0)
    return [merge_heads(e, result, widths[2]), present]


def _attention(e: Expansion) -> list[str]:
    x, weights, bias, mask, past, attention_bias = e.inputs(6)

    def project(part: slice) -> str:
        return e.plus(e.op("MatMul", x, _columns(e, weights, part)), _columns(e, bias, part))

    return _self_attention(e, project, mask, past, attention_bias)


def _quantized_attention(e: Expansion) -> list[str]:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past = e.inputs(9)

    def project(part: slice) -> str:
        right = [_columns(e, name, part) for name in (weights, scale, zero)]
        return e.plus(integer_product(e, [x, x_scale, x_zero], right), _columns(e, bias, part))

    return _self_attention(e, project, mask, past, "")


def _multi_head(e: Expansion) -> list[str]:
    query, key, value, bias, mask, attention_bias, past_k, past_v = e.inputs(8)
    if not key or not value:
        raise Unsupported("with packed queries, keys and values")
    heads, width = e.attributes["num_heads"], e.static_size(query, -1)
    is_split = len(e.shape(key)) == 4
    v_width = e.static_size(value, -1) * (heads if is_split else 1)

    def prepared(x: str, start: int, columns: int) -> str:
        biased = e.plus(x, _columns(e, bias, slice(start, start + columns)))
        return split_heads(e, biased, heads, columns // heads)

    q = prepared(query, 0, width)
    k = _after(e, past_k, key if is_split else prepared(key, width, width))
    v = _after(e, past_v, value if is_split else prepared(value, 2 * width, v_width))
    biases = [_padding(e, mask, k), _causal(e, q, k), attention_bias]
    return [merge_heads(e, _attend(e, q, k, v, width // heads, biases), v_width), k, v]


def _grouped_query(e: Expansion) -> list[str]:
    """The new keys and values follow all of the past ones; they are not written into a buffer."""
    query, key, value, past_k, past_v, last, _, cos, sin, positions, bias = e.inputs(11)
    e.refuse("sliding_window_cache", "kv_cache_bit_width")
    if e.attributes.get("smooth_softmax") == 1 or e.attributes.get("causal") == 0:
        raise Unsupported("with smooth_softmax, or without causal")
    heads, groups = e.attributes["num_heads"], e.attributes["kv_num_heads"]
    size = e.static_size(query, -1) // (heads if key else heads + 2 * groups)
    if not key:
        ends = accumulate(size * count for count in (0, heads, groups, groups))
        query, key, value = [e.sliced(query, *span) for span in pairwise(ends)]
    q, k, v = (split_heads(e, *x, size) for x in ((query, heads), (key, groups), (value, groups)))

    lengths = e.op("Add", e.op("Reshape", e.op("Cast", last, to=INT64), [-1, 1]), 1)
    earlier = e.op("Max", e.op("Sub", lengths, e.size(q, 2)), 0)
    places = e.op("Add", earlier, e.indices(q, 2))
    if e.attributes.get("do_rotary"):
        interleaved = bool(e.attributes.get("rotary_interleaved"))
        q, k = (rotated(e, x, size, positions or places, (cos, sin), interleaved) for x in (q, k))
    k, v = _after(e, past_k, k), _after(e, past_v, v)

    def repeated(x: str) -> str:
        if heads == groups:
            return x
        return e.op("Gather", x, [head * groups // heads for head in range(heads)], axis=1)

    biases = [_visible_keys(e, q, k, earlier, places), bias]
    return [
        merge_heads(e, _attend(e, q, repeated(k), repeated(v), size, biases), heads * size),
        k,
        v,
    ]


def _visible_keys(e: Expansion, q: str, k: str, earlier: str, places: str) -> str:
    """A row fills the first `earlier` slots of the past, and its queries stand at `places`."""
    slots, past = e.indices(k, 2), e.op("Sub", e.size(k, 2), e.size(q, 2))
    is_new = e.op("GreaterOrEqual", slots, past)
    shift = e.op("Mul", e.op("Cast", is_new, to=INT64), e.op("Sub", earlier, past))
    key_places = e.op("Unsqueeze", e.op("Add", slots, shift), [1, 2])
    filled = e.op("Unsqueeze", e.op("Or", is_new, e.op("Less", slots, earlier)), [1, 2])
    distance = e.op("Sub", e.op("Unsqueeze", places, [1, 3]), key_places)
    visible = e.op("And", filled, e.op("GreaterOrEqual", distance, 0))
    if (window := e.attributes.get("local_window_size", -1)) > 0:
        visible = e.op("And", visible, e.op("Less", distance, window))
    return e.op("Where", visible, 0.0, _HIDDEN)


RULES: dict[str, Rule] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.GroupQueryAttention": _grouped_query,
}
