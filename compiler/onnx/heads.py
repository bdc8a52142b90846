"""What all attention operators share. Tensors are [batch, heads, tokens, size] here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.moves import broadcast_to, elementwise, transposed
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, lift, maximum, select
from .functions import exp, sqrt, tanh
from .node import Node
from .reductions import softmax

HIDDEN = float(np.finfo(np.float32).min)
"""Added to a score, it leaves that key no weight."""
_SWAPPED = (0, 2, 1, 3)


@dataclass(frozen=True)
class Attended:
    """The result, and the steps before it, which are [batch, kv_heads, group, queries, keys]."""

    result: Value
    scaled: Value
    capped: Value
    biased: Value
    weights: Value


def shaped(build: Builder, x: Value, shape: Sequence[Size], what: str) -> Value:
    """Requires a shape, and gives `x` with these very formulas for its sizes."""
    build.require(int(x.rank == len(shape)), f"its {what} must have {len(shape)} axes")
    for own, size in zip(x.shape, shape, strict=True):
        build.same(own, size, message=f"the shape of its {what} does not fit")
    return build.reshape(x, shape)


def split_heads(build: Builder, x: Value, heads: Size) -> Value:
    """From [batch, tokens, heads * size]."""
    batch, tokens, width = x.shape
    build.require(sizes.less(0, heads), "it has no heads")
    build.require(sizes.equal(width % heads, 0), f"{width} features are not {heads} equal heads")
    return transposed(build, build.reshape(x, (batch, tokens, heads, width // heads)), _SWAPPED)


def merged_heads(build: Builder, x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return build.reshape(transposed(build, x, _SWAPPED), (batch, tokens, heads * size))


def ungrouped(build: Builder, x: Value) -> Value:
    batch, kv_heads, group, *rest = x.shape
    return build.reshape(x, (batch, kv_heads * group, *rest))


def hiding(
    build: Builder, shape: Sequence[Size], visible: Callable[..., Scalar], hidden: float = HIDDEN
) -> Value:
    """A bias that is 0 where a key is visible."""
    return build.compute(shape, lambda *at: select(visible(*at), lift(0, "f32"), hidden))


def summed(build: Builder, biases: Sequence[Value | None]) -> Value | None:
    given = [bias for bias in biases if bias]
    return elementwise(build, lambda *x: reduce(Scalar.__add__, x), *given) if given else None


def fitted_bias(build: Builder, bias: Value, shape: Sequence[Size]) -> Value:
    """It gets the four axes of the scores, and keeps its sizes of 1."""
    bias = build.reshape(bias, (*[1] * (len(shape) - bias.rank), *bias.shape))
    pairs = zip(bias.shape, shape, strict=True)
    return broadcast_to(build, bias, [1 if own == 1 else size for own, size in pairs])


def attend(
    node: Node,
    operands: Sequence[Value],
    bias: Value | None,
    cap: float = 0,
    sinks: Value | None = None,
) -> Attended:
    """Several heads of queries may share one of keys and values, which is never repeated.

    `bias` is fitted. `sinks` has a score for each head, which takes weight as a key does.
    """
    build, (q, k, v) = node.build, operands
    (batch, heads, queries, size), (_, kv_heads, keys, _) = q.shape, k.shape
    group = heads // kv_heads
    build.same(heads, kv_heads * group, message="its heads do not form equal groups")
    k = shaped(build, k, (batch, kv_heads, keys, size), "keys")
    v = shaped(build, v, (batch, kv_heads, keys, v.shape[-1]), "values")
    q = build.reshape(q, (batch, kv_heads, group, queries, size))
    scale = node.attribute("scale", 0) or 1 / sqrt(lift(size, "f32"))

    products = build.reduce(
        "sum",
        (*q.shape[:4], keys),
        [size],
        lambda at, over: q.at(*at[:4], *over) * k.at(*at[:2], at[4], *over),
    )
    capped = scaled = build.compute(products.shape, lambda *at: products.at(*at) * scale)
    if cap > 0:
        capped = build.compute(scaled.shape, lambda *at: tanh(scaled.at(*at) / cap) * cap)
    biased = capped
    if bias:
        split = (1, 1) if bias.shape[1] == 1 else (kv_heads, group)
        added = build.reshape(bias, (bias.shape[0], *split, *bias.shape[2:]))
        biased = build.compute(capped.shape, lambda *at: capped.at(*at) + added.at(*at))
    if sinks:
        weights = _softmax_with_sinks(build, biased, build.reshape(sinks, (kv_heads, group)))
    else:
        weights = softmax(build, biased, 4)
    result = build.reduce(
        "sum",
        (*q.shape[:4], v.shape[3]),
        [keys],
        lambda at, over: weights.at(*at[:4], *over) * v.at(*at[:2], *over, at[4]),
    )
    result = build.reshape(result, (batch, heads, queries, v.shape[3]))
    return Attended(result, scaled, capped, biased, weights)


def zero_where_blind(build: Builder, x: Value, bias: Value, hidden: float) -> Value:
    """A query from which the bias hides every key gives zeros."""
    most = build.reduce("max", bias.shape[:3], bias.shape[3:], lambda at, over: bias.at(*at, *over))
    return build.compute(x.shape, lambda *at: select(most.at(*at[:3]) <= hidden, 0, x.at(*at)))


def _softmax_with_sinks(build: Builder, x: Value, sinks: Value) -> Value:
    rows, keys = x.shape[:4], x.shape[4:]
    most = build.reduce("max", rows, keys, lambda at, over: x.at(*at, *over))

    def power(score: Scalar, at: Sequence[Scalar]) -> Scalar:
        return exp(score - maximum(most.at(*at[:4]), sinks.at(*at[1:3])))

    powers = build.compute(x.shape, lambda *at: power(x.at(*at), at))
    sums = build.reduce("sum", rows, keys, lambda at, over: powers.at(*at, *over))
    totals = build.compute(rows, lambda *at: sums.at(*at) + power(sinks.at(*at[1:3]), at))
    return build.compute(x.shape, lambda *at: powers.at(*at) / totals.at(*at[:4]))
