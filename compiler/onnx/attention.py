"""ONNX's own Attention, and the fused forms that ONNX Runtime's transformer optimizer writes."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import inf

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.elements import is_floating
from ..graph.moves import sliced
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, lift, select
from .heads import (
    HIDDEN,
    attend,
    fitted_bias,
    hiding,
    merged_heads,
    shaped,
    split_heads,
    summed,
    ungrouped,
    zero_where_blind,
)
from .integer_products import COLUMNS, plus, scaled_product
from .node import Node, Operator
from .products import matmul
from .quantizing import Encoding
from .tensors import Refused, onnx

_Span = tuple[int, int]
"""The first of some columns, and the end of them."""


def _standard(node: Node) -> list[Value | None]:
    build, (q, k, v) = node.build, [node.input(i) for i in range(3)]
    if is_merged := q.rank == 3:
        q = split_heads(build, q, node.attribute("q_num_heads"))
        k, v = (split_heads(build, x, node.attribute("kv_num_heads")) for x in (k, v))
    node.without_effect("q_num_heads", "kv_num_heads")
    if q.type != "f32" or v.type != "f32":
        raise Refused("on float64")
    types = onnx.TensorProto  # Any of them is met well enough by f32.
    node.choice("softmax_precision", 0, types.FLOAT, types.FLOAT16, types.BFLOAT16, types.DOUBLE)
    new = k.shape[2]
    k, v = _after(build, node.optional(4), k), _after(build, node.optional(5), v)
    shape = (*q.shape[:3], k.shape[2])
    mask = _given_mask(node, shape)
    bias = summed(build, [mask, _band(node, shape, k.shape[2] - new)])
    attended = attend(node, (q, k, v), bias, node.attribute("softcap", 0))

    def sighted(x: Value) -> Value:
        may_be_blind = mask or node.optional(6) or node.attribute("left_window_size", -1) >= 0
        return zero_where_blind(build, x, bias, -inf) if bias and may_be_blind else x

    result, shown = sighted(attended.result), None
    step: int = node.choice("qk_matmul_output_mode", 0, 1, 2, 3)
    if node.wants(3):
        steps = attended.scaled, attended.capped, attended.biased, attended.weights
        shown = ungrouped(build, steps[step])
        shown = sighted(shown) if steps[step] is attended.weights else shown
    return [merged_heads(build, result) if is_merged else result, k, v, shown]


def _given_mask(node: Node, shape: Sequence[Size]) -> Value | None:
    """Keys beyond its end are hidden."""
    build, mask = node.build, node.optional(3)
    if mask is None:
        return None
    bias = mask
    if mask.type == "i1":
        bias = hiding(build, mask.shape, mask.at, -inf)
    elif not is_floating(mask.type):
        raise Refused("with a mask of integers")
    if mask.rank:
        node.require(sizes.at_most(mask.shape[-1], shape[3]), "its mask outgrows its keys")
        bias = build.pad(bias, [0] * mask.rank, (*mask.shape[:-1], shape[3]), -inf)
    return fitted_bias(build, bias, shape)


def _band(node: Node, shape: Sequence[Size], past: Size) -> Value | None:
    """Hides the keys that lie too far before or after a query, or beyond its row's length."""
    build, (batch, _, queries, keys), lengths = node.build, shape, node.optional(6)
    before, after = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    after = 0 if node.attribute("is_causal", 0) else after
    is_banded = max(before, after) >= 0
    if lengths:
        node.require(not node.optional(4), "it has both a past and nonpad_kv_seqlen")
        lengths = shaped(build, lengths, (batch,), "nonpad_kv_seqlen")
        build.require_all(
            (batch,),
            lambda *row: (lengths.at(*row) >= 0) & (lengths.at(*row) <= keys),
            "an entry of nonpad_kv_seqlen is out of range",
        )
    elif not is_banded:
        return None

    def visible(row: Scalar, _: Scalar, query: Scalar, key: Scalar) -> Scalar:
        place = query + (lengths.at(row) - queries if lengths else past)
        seen = key < lengths.at(row) if lengths else lift(1, "i1")
        seen = seen & (key >= place - before) if before >= 0 else seen
        return seen & (key <= place + after) if after >= 0 else seen

    rows = (batch if lengths else 1, 1, queries if is_banded else 1)
    return hiding(build, (*rows, keys), visible, -inf)


def _after(build: Builder, past: Value | None, new: Value) -> Value:
    return build.concat([past, new], 2) if past else new


def _fused(
    node: Node, operands: Sequence[Value], past: Size, mask: Value | None, bias: Value | None
) -> Value:
    """The attention of all the fused forms. The queries follow `past` earlier tokens."""
    build, (q, k, _) = node.build, operands
    shape = (*q.shape[:3], k.shape[2])
    hidden = node.attribute("mask_filter_value", -10000.0)
    masked = mask and _padding(build, mask, shape, hidden)
    if node.attribute("unidirectional", 0):
        padding, last = masked, shape[2] - 1  # The last query sees all keys, however many.

        def causal(*at: Scalar) -> Scalar:
            visible = padding.at(*at) if padding else lift(0, "f32")
            return select(at[2].equals(last) | (at[3] <= at[2] + past), visible, HIDDEN)

        masked = build.compute((padding.shape[0] if padding else 1, 1, *shape[2:]), causal)
    if bias:
        bias = shaped(build, bias, (*bias.shape[:2], *shape[2:]), "attention_bias")
        bias = fitted_bias(build, bias, shape)
    return merged_heads(build, attend(node, operands, summed(build, [masked, bias])).result)


def _padding(build: Builder, mask: Value, shape: Sequence[Size], hidden: float) -> Value:
    """From zeros at [batch, key] or [batch, query, key]; or from each row's end, and its start."""
    batch, _, queries, keys = shape
    if mask.rank == 1:
        count = mask.count
        has_starts = sizes.equal(count, 2 * batch)
        fits = sizes.equal(count, batch), has_starts, sizes.equal(count, 3 * batch + 2)
        build.require(sizes.any_of(*fits), "the length of its mask does not fit its batch")

        def within(row: Scalar, _head: Scalar, _query: Scalar, key: Scalar) -> Scalar:
            start = mask.at(row + batch * has_starts).to("i64") * has_starts
            return (key >= start) & (key < mask.at(row).to("i64"))

        return hiding(build, (batch, 1, 1, keys), within, hidden)
    if mask.rank > 3:
        raise Refused(f"with a mask of rank {mask.rank}")
    if mask.shape[1:] == (1,) and keys != 1:  # It adds the same to all of a row's scores.
        return build.full((1, 1, 1, 1), 0, "f32")
    middle = (queries,) if mask.rank == 3 else ()
    flags = shaped(build, mask, (batch, *middle, keys), "mask")
    flags = build.reshape(flags, (batch, 1, sizes.product(middle), keys))
    return hiding(build, flags.shape, lambda *at: flags.at(*at) > 0, hidden)


def _columns(build: Builder, x: Value, span: _Span) -> Value:
    """A part of packed weights. A single number holds for all columns."""
    return x if x.count == 1 else sliced(build, x, x.rank - 1, span[0], span[1] - span[0])


def _self_attention(
    node: Node,
    project: Callable[[_Span], Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
) -> list[Value | None]:
    """`project` multiplies the input by some columns of the weights, which hold q, k and v."""
    build, columns = node.build, node.fixed(node.input(1).shape[1], "weights have a width that")
    node.choice("do_rotary", 0)
    node.choice("past_present_share_buffer", 0)
    node.without_effect("rotary_embedding_dim")
    widths: list[int] = node.attribute("qkv_hidden_sizes", [columns // 3] * 3)
    node.require(sum(widths) == columns, "its weights do not split into queries, keys and values")
    spans = pairwise([0, *accumulate(widths)])
    q, k, v = (split_heads(build, project(span), node.attribute("num_heads")) for span in spans)
    if past:
        node.require(bias is None, "it has both a past and an attention_bias")
        old = (*k.shape[:2], past.shape[3], k.shape[3])
        both = shaped(build, past, (2, *old), "past")
        k, v = (
            _after(build, build.reshape(sliced(build, both, 0, i, 1), old), new)
            for i, new in enumerate((k, v))
        )
    result, present = _fused(node, (q, k, v), k.shape[2] - q.shape[2], mask, bias), None
    if node.wants(1):
        present = build.concat([build.reshape(x, (1, *x.shape)) for x in (k, v)], 0)
    return [result, present]


def _packed_weights(node: Node) -> list[Value | None]:
    build, x, weights, bias = node.build, node.input(0), node.input(1), node.optional(2)
    bias = bias and shaped(build, bias, weights.shape[1:], "bias")

    def project(span: _Span) -> Value:
        product = matmul(build, x, _columns(build, weights, span))
        return plus(build, product, bias and _columns(build, bias, span), COLUMNS)

    return _self_attention(node, project, *map(node.optional, (3, 4, 5)))


def _quantized(node: Node) -> list[Value | None]:
    build, x, weights = node.build, node.input(0), node.input(1)
    left = Encoding(node.input(3), node.optional(6))

    def part(position: int, span: _Span) -> Value | None:
        numbers = node.optional(position)
        if numbers is None or numbers.count == 1:
            return numbers
        return _columns(build, shaped(build, numbers, weights.shape[1:], f"input {position}"), span)

    def project(span: _Span) -> Value:
        right = Encoding(part(4, span) or node.input(4), part(7, span))
        return scaled_product(build, x, left, _columns(build, weights, span), right, part(2, span))

    return _self_attention(node, project, node.optional(5), node.optional(8), None)


def _multi_head(node: Node) -> list[Value | None]:
    build, query, key, value = node.build, node.input(0), node.optional(1), node.optional(2)
    if key is None or value is None:
        raise Refused("with packed queries, keys and values")
    heads, bias, width = node.attribute("num_heads"), node.optional(3), query.shape[-1]
    v_width = value.shape[-1] * (heads if value.rank == 4 else 1)
    bias = bias and shaped(build, bias, (2 * width + v_width,), "bias")

    def prepared(x: Value, start: Size) -> Value:
        if x.rank == 4:  # Those of an encoder, which were projected before.
            return shaped(build, x, (x.shape[0], heads, *x.shape[2:]), "keys and values")
        own = bias and sliced(build, bias, 0, start, x.shape[-1])
        return split_heads(build, plus(build, x, own, COLUMNS), heads)

    key = shaped(build, key, (*key.shape[:2], width), "keys") if key.rank == 3 else key
    q, k, v = prepared(query, 0), prepared(key, width), prepared(value, 2 * width)
    new = k.shape[2]
    k, v = _after(build, node.optional(6), k), _after(build, node.optional(7), v)
    if (mask := node.optional(4)) and mask.rank == 1:
        node.require(1 - sizes.equal(mask.count, 2 * q.shape[0]), "its mask cannot have starts")
    return [_fused(node, (q, k, v), k.shape[2] - new, mask, node.optional(5)), k, v]


OPERATORS: dict[str, Operator] = {
    "Attention": _standard,
    "com.microsoft.Attention": _packed_weights,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.QAttention": _quantized,
}
