"""GroupQueryAttention: a decoder's attention with its cache, in which each row has its own length.

A call is a first prompt if it brings all the tokens there are. Its rows then begin at slot 0, and
shorter ones are padded at their ends. In any other call, a row's tokens are its last ones.
"""

from dataclasses import dataclass
from math import inf

from ..graph import sizes
from ..graph.moves import sliced
from ..graph.routines.append import appended
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, lift, minimum, select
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
from .node import Node, Operator
from .rotary import angles_at, rotated
from .tensors import Refused


@dataclass(frozen=True)
class _Rows:
    """Where a call's tokens lie in the cache."""

    total: Size
    """The length of the longest row, as the caller states it."""
    slots: Size
    """The length of the new cache: the total, or that of a past which has room to spare."""
    is_first: Size
    starts: Value
    """For each row, the slot of its first query."""
    lengths: Value


def _grouped_query_attention(node: Node) -> list[Value | None]:
    build = node.build
    node.choice("sliding_window_cache", 0)
    node.choice("k_quant_type", "NONE")
    node.choice("v_quant_type", "NONE")
    node.choice("kv_cache_bit_width", 0)
    node.without_effect("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
    q, k, v = _heads(node)
    past = [_past(node, position, k) for position in (3, 4)]
    length = build.same(*(x.shape[2] for x in past), message="its past keys and values differ")
    rows = _rows(node, q, length, k.shape[2])
    if table := node.optional(7):
        node.require(sizes.at_most(rows.total, table.shape[0]), "it has too few rotary positions")
    if node.attribute("do_rotary", 0):
        angles = _angles(node, q, rows)
        interleaved = bool(node.attribute("rotary_interleaved", 0))
        q = rotated(build, q, angles, interleaved)
        k = k if k.shape[2] == 0 else rotated(build, k, angles, interleaved)
    else:
        node.without_effect("rotary_interleaved", 8, 9)
    starts = rows.lengths if k.shape[2] == 0 else rows.starts
    k, v = (appended(build, *pair, starts, rows.slots) for pair in zip(past, (k, v), strict=True))

    window, cap = node.attribute("local_window_size", -1), node.attribute("softcap", 0)
    sinks, shows_weights = _sinks(node, q), node.choice("qk_output", 0, 2)
    mask = _mask(node, q, rows, window, slides_on=not (cap > 0 or sinks or node.wants(3)))
    attended = attend(node, (q, k, v), summed(build, [mask, _bias(node, q, rows)]), cap, sinks)
    result = attended.result
    if window >= 0:
        result = zero_where_blind(build, result, mask, HIDDEN)
    weights = None
    if shows_weights:
        weights = sliced(build, ungrouped(build, attended.weights), 3, 0, rows.total)
    return [merged_heads(build, result), k, v, weights]


def _heads(node: Node) -> tuple[Value, Value, Value]:
    build, query, key = node.build, node.input(0), node.optional(1)
    heads, kv_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if query.type != "f32":
        raise Refused(f"on {node.dtype(0).name}")
    batch, tokens, width = query.shape
    size = width // (heads if key else heads + 2 * kv_heads)
    q_width, kv_width = heads * size, kv_heads * size
    if key:  # A layer that shares another's cache brings no keys.
        shape = (batch, 0 if key.shape[1] == 0 else tokens, kv_width)
        k, v = shaped(build, key, shape, "keys"), shaped(build, node.input(2), shape, "values")
    else:
        build.same(width, q_width + 2 * kv_width, message="its packed input is no whole heads")
        packed = split_heads(build, query, heads + 2 * kv_heads)
        k, v = (sliced(build, packed, 1, heads + i * kv_heads, kv_heads) for i in (0, 1))
        return sliced(build, packed, 1, 0, heads), k, v
    k, v = (split_heads(build, x, kv_heads) for x in (k, v))
    return split_heads(build, query, heads), k, v


def _past(node: Node, position: int, new: Value) -> Value:
    (batch, heads, _, size), past = new.shape, node.optional(position)
    if past is None:
        return node.build.full((batch, heads, 0, size), 0, new.type)
    if past.type != new.type:
        raise Refused("with a quantized cache")
    return shaped(node.build, past, (batch, heads, past.shape[2], size), "past")


def _rows(node: Node, q: Value, past: Size, new: Size) -> _Rows:
    build, (batch, _, tokens, _), lasts = node.build, q.shape, node.input(5)
    [total] = build.sizes_of(node.input(6))
    is_first, slots = sizes.equal(total, tokens), sizes.largest(total, past)
    node.require(
        sizes.all_of(sizes.less(0, tokens), sizes.at_most(tokens, total)),
        "it needs a token, and total_sequence_length must count them all",
    )
    node.require(
        sizes.any_of(sizes.equal(total, past + new), sizes.at_most(total, past)),
        "total_sequence_length is neither that of the past and the new keys, nor within the past",
    )
    node.require(
        sizes.any_of(is_first, sizes.equal(tokens, 1), sizes.equal(batch, 1)),
        "several tokens can follow a past only in a batch of 1",
    )
    build.same(lasts.count, batch, message="seqlens_k needs one entry for each row")
    lasts = build.reshape(lasts, (batch,))
    lengths = build.compute((batch,), lambda *row: lasts.at(*row).to("i64") + 1)
    shortest = sizes.choose(is_first, 1, tokens)
    build.require_all(
        (batch,),
        lambda *row: (lengths.at(*row) >= shortest) & (lengths.at(*row) <= slots),
        "an entry of seqlens_k is out of range",
    )
    starts = build.compute(
        (batch,), lambda *row: select(lift(is_first, "i1"), 0, lengths.at(*row) - tokens)
    )
    return _Rows(total, slots, is_first, starts, lengths)


def _angles(node: Node, q: Value, rows: _Rows) -> list[Value]:
    build, (batch, _, tokens, _) = node.build, q.shape
    tables, given = [node.input(7), node.input(8)], node.optional(9)
    if given:
        build.same(given.shape[0], batch, message="position_ids needs a row for each of the batch")
        node.require(sizes.at_most(tokens, given.shape[1]), "position_ids is too short")
        given = build.reshape(given, (given.count,))

    def position(row: Scalar, token: Scalar) -> Scalar:
        if given is None:
            return rows.starts.at(row) + token
        return select(
            lift(rows.is_first, "i1"), given.at(0) + token, given.at(row * tokens + token)
        )

    return angles_at(build, tables, build.compute((batch, tokens), position), tables[0].shape[1])


def _mask(node: Node, q: Value, rows: _Rows, window: int, slides_on: bool) -> Value:
    """Over a row's padding, the window slides on in one of ONNX Runtime's two implementations."""
    is_causal = node.choice("causal", 1, 0)
    node.require(bool(is_causal) or window < 0, "a window needs causal attention")

    def visible(row: Scalar, _: Scalar, token: Scalar, slot: Scalar) -> Scalar:
        length, end = rows.lengths.at(row), rows.starts.at(row) + token + 1
        seen = slot < (minimum(end, length) if is_causal else length)
        first = (end if slides_on else minimum(end, length)) - window
        return seen & (slot >= first) if window >= 0 else seen

    shape = (q.shape[0], 1, q.shape[2], rows.slots)
    return hiding(node.build, shape, visible, -inf if window else HIDDEN)


def _bias(node: Node, q: Value, rows: _Rows) -> Value | None:
    build, bias = node.build, node.optional(10)
    if bias is None:
        return None
    bias = shaped(build, bias, (*bias.shape[:2], q.shape[2], rows.total), "attention_bias")
    padded = build.pad(bias, (0, 0, 0, 0), (*bias.shape[:3], rows.slots))
    return fitted_bias(build, padded, (*q.shape[:3], rows.slots))


def _sinks(node: Node, q: Value) -> Value | None:
    """A smooth softmax has a sink of 0."""
    is_smooth, heads = node.attribute("smooth_softmax", 0) == 1, q.shape[1:2]
    if sinks := node.optional(11):
        return shaped(node.build, sinks, heads, "head_sink")
    return node.build.full(heads, 0, "f32") if is_smooth else None


OPERATORS: dict[str, Operator] = {
    "com.microsoft.GroupQueryAttention": _grouped_query_attention,
}
