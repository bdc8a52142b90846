"""Normalizations. A variance is the mean of squared differences, in a second pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.moves import aligned, checked_indices, element, elementwise, replaced, stretched
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, select
from .activations import swish
from .functions import power, sqrt
from .node import Node, Operator, Result
from .reductions import Along
from .tensors import Refused, Tensor, converted, dtype_of, held_as

_EPSILON = 1e-5
_BERT_EPSILON = 1e-12
"""The default of the operators that ONNX Runtime fuses for BERT."""
_DEVIATION_EPSILON = 1e-9


class Standardized(NamedTuple):
    value: Value
    mean: Value | None
    inverse_deviation: Value


def layer_norm(
    build: Builder, x: Value, scale: Value, bias: Value | None, epsilon: float, axis: int = -1
) -> Value:
    """Over the axes from `axis` on."""
    result = _standardized(_trailing(build, x, axis), x, epsilon)
    return _scaled(build, result.value, scale, bias)


def _trailing(build: Builder, x: Value, axis: int) -> Along:
    return Along.axes(build, x, range(axis % x.rank, x.rank))


def _mean_square(along: Along, x: Value) -> Value:
    return along.mean(elementwise(along.build, lambda a: a * a, x))


def _standardized(along: Along, x: Value, epsilon: float, centres: bool = True) -> Standardized:
    mean = along.mean(x) if centres else None
    centred = along.combine(Scalar.__sub__, x, mean) if mean else x
    inverse = elementwise(
        along.build, lambda v: 1 / sqrt(v + epsilon), _mean_square(along, centred)
    )
    return Standardized(along.combine(Scalar.__mul__, centred, inverse), mean, inverse)


def _onto(build: Builder, function: Callable[..., Scalar], x: Value, other: Value) -> Value:
    """Elementwise, where only `other` may be broadcast."""
    build.require(int(other.rank <= x.rank), "a parameter has more axes than its input")
    shape = list(x.shape)
    for axis, own in enumerate(other.shape, x.rank - other.rank):
        fits = sizes.any_of(sizes.equal(own, 1), sizes.equal(own, shape[axis]))
        build.require(fits, f"a parameter of size {own} does not fit an axis of {shape[axis]}")
        shape[axis] = own if isinstance(own, int) and own != 1 else shape[axis]
    x, other = build.reshape(x, shape), stretched(build, other, shape)
    return build.compute(shape, lambda *at: function(x.at(*at), aligned(other, at)))


def _scaled(build: Builder, x: Value, scale: Value, bias: Value | None) -> Value:
    x = _onto(build, Scalar.__mul__, x, converted(build, scale, x.type))
    return _onto(build, Scalar.__add__, x, converted(build, bias, x.type)) if bias else x


def _by_channel(build: Builder, x: Value, *vectors: Value) -> list[Value]:
    """`x`, and vectors with an element for each of its channels, shaped to broadcast to it."""
    counts = (vector.count for vector in vectors)
    channels = build.same(x.shape[1], *counts, message="its parameters do not fit its channels")
    shape = [channels, *[1] * (x.rank - 2)]
    shaped = (build.reshape(converted(build, vector, x.type), shape) for vector in vectors)
    return [build.reshape(x, replaced(x.shape, 1, channels)), *shaped]


def _layer(centres: bool) -> Operator:
    def read(node: Node) -> list[Result]:
        build, x, scale = node.build, node.input(0), node.input(1)
        along = _trailing(build, x, node.axis(node.attribute("axis", -1), x.rank))
        result = _standardized(along, x, node.attribute("epsilon", _EPSILON), centres)
        y = _scaled(build, result.value, scale, node.optional(2) if centres else None)
        stash = dtype_of(node.attribute("stash_type", 1))
        statistics = [
            Tensor(build.reshape(converted(build, value, held_as(stash)), along.with_ones), stash)
            if node.wants(output)
            else None
            for output, value in enumerate(filter(None, result[1:]), 1)
        ]
        dtype = node.dtype(0 if centres else 1)
        return [Tensor(converted(build, y, held_as(dtype)), dtype), *statistics]

    return read


def _skip_layer(centres: bool) -> Operator:
    def read(node: Node) -> list[Result]:
        build, x, skip, scale = node.build, node.input(0), node.input(1), node.input(2)
        shift, bias = (node.optional(3), node.optional(4)) if centres else (None, node.optional(3))
        x = _onto(build, Scalar.__add__, x, bias) if bias else x
        total = _onto(build, Scalar.__add__, x, skip)
        along = _trailing(build, total, -1)
        result = _standardized(along, total, node.attribute("epsilon", _BERT_EPSILON), centres)
        mean = result.mean or build.full(result.inverse_deviation.shape, 0, x.type)
        statistics = [
            Tensor(build.reshape(converted(build, value, "f32"), along.with_ones), dtype_of(1))
            if node.wants(output)
            else None
            for output, value in enumerate((mean, result.inverse_deviation), 1)
        ]
        return [_scaled(build, result.value, scale, shift), *statistics, total]

    return read


def _embed_layer(node: Node) -> list[Result]:
    build, ids, segments, mask = node.build, node.input(0), node.optional(1), node.optional(7)
    words, places, positions = node.input(2), node.input(3), node.optional(8)
    node.without_effect("mask_index_type", 4)
    batch, length = ids.shape

    def like_ids(x: Value, rows: Size = batch) -> Value:
        for own, size in zip(x.shape, (rows, length), strict=True):
            build.same(own, size, message="its inputs differ in shape")
        return build.reshape(x, (rows, length))

    def rows(table: Value, indices: Value) -> Value:
        index = checked_indices(build, indices, table.shape[0], negative=False)
        shape = [*indices.shape, table.shape[1]]
        return build.compute(shape, lambda *at: element(build, table, index(*at[:-1]), at[-1]))

    if positions is None:
        node.require(sizes.at_most(length, places.shape[0]), "it has too few positions")
        placed = build.compute([length, places.shape[1]], lambda *at: element(build, places, *at))
    else:
        placed = rows(places, like_ids(positions, positions.shape[0]))
    total = _onto(build, Scalar.__add__, rows(words, ids), placed)
    if segments:
        total = _onto(build, Scalar.__add__, total, rows(node.input(4), like_ids(segments)))
    epsilon = node.attribute("epsilon", _BERT_EPSILON)
    result = layer_norm(build, total, node.input(5), node.input(6), epsilon)
    if mask is None:
        return [result, build.full([batch], 0, "i32"), total]
    attended = elementwise(build, lambda x: x.equals(1).to("i32"), like_ids(mask))
    return [result, Along.axes(build, attended, [1]).reduce("sum", attended), total]


def _instance(node: Node) -> Value:
    build = node.build
    node.without_effect("consumed_inputs")
    node.require(node.input().rank >= 3, "its input has fewer than three axes")
    x, scale, bias = _by_channel(build, *node.inputs())
    result = _standardized(_trailing(build, x, 2), x, node.attribute("epsilon", _EPSILON))
    return _scaled(build, result.value, scale, bias)


def _grouped(node: Node, x: Value, axis: int, groups: int) -> Value:
    """`x` with its axis of channels split into the groups and the channels of each."""
    channels = x.shape[axis]
    node.require(groups > 0, "it has no groups")
    node.require(sizes.equal(channels % groups, 0), f"{channels} channels make no {groups} groups")
    return node.build.reshape(x, replaced(x.shape, axis, groups, channels // groups))


def _in_groups(node: Node, x: Value, axis: int, groups: int) -> Value:
    split = _grouped(node, x, axis, groups)
    along = Along.axes(node.build, split, [i for i in range(1, split.rank) if i != axis])
    return _standardized(along, split, node.attribute("epsilon", _EPSILON)).value


def _group(node: Node) -> Value:
    """Before opset 21, it has one scale for each group."""
    build, groups, (x, scale, bias) = node.build, node.attribute("num_groups"), node.inputs()
    node.without_effect("stash_type")
    if node.opset < 21 and scale.count == groups:
        split = _in_groups(node, x, 1, groups)
        return build.reshape(_scaled(build, *_by_channel(build, split, scale, bias)), x.shape)
    x, scale, bias = _by_channel(build, x, scale, bias)
    return _scaled(build, build.reshape(_in_groups(node, x, 1, groups), x.shape), scale, bias)


def _group_with_activation(node: Node) -> Value:
    build, (x, scale, bias) = node.build, node.inputs()
    if node.choice("channels_last", 1, 0):
        axis = x.rank - 1
        channels = build.same(x.shape[axis], scale.count, message="its scales do not fit")
        x = build.reshape(x, replaced(x.shape, axis, channels))
    else:
        axis, (x, scale, bias) = 1, _by_channel(build, x, scale, bias)
    standard = build.reshape(_in_groups(node, x, axis, node.attribute("groups")), x.shape)
    result = _scaled(build, standard, scale, bias)
    return elementwise(build, swish, result) if node.choice("activation", 0, 1) else result


def _batch(node: Node) -> Sequence[Result]:
    """Constant parameters fold into one factor and one addend for each channel."""
    build, (given, *parameters) = node.build, node.inputs()
    node.without_effect("consumed_inputs", "is_test")
    epsilon, momentum = node.attribute("epsilon", _EPSILON), node.attribute("momentum", 0.9)
    if node.opset < 14 and any(node.wanted[1:]):
        raise Refused("in training mode before opset 14")
    x = build.reshape(given, [*given.shape, 1]) if given.rank == 1 else given
    if node.attribute("spatial", 1):
        x, *parameters = _by_channel(build, x, *parameters)
    scale, bias, mean, variance = parameters

    def factor_for(variance: Value) -> Value:
        return elementwise(build, lambda a, b: a / sqrt(b + epsilon), scale, variance)

    def running(position: int, current: Value) -> Tensor:
        earlier = node.input(position)
        current = build.reshape(converted(build, current, earlier.type), earlier.shape)
        mixed = elementwise(build, lambda a, b: a * momentum + b * (1 - momentum), earlier, current)
        return Tensor(mixed, node.dtype(position))

    if node.attribute("training_mode", 0):
        along = Along.axes(build, x, [0, *range(2, x.rank)])
        centred = along.combine(Scalar.__sub__, x, mean := along.mean(x))
        variance = _mean_square(along, centred)
        result = _scaled(build, centred, factor_for(build.reshape(variance, scale.shape)), bias)
        others = [running(3, mean), running(4, variance)]
    else:
        factor = factor_for(variance)
        addend = elementwise(build, Scalar.__sub__, bias, _scaled(build, mean, factor, None))
        result, others = _scaled(build, x, factor, addend), []
    return [build.reshape(result, given.shape) if given.rank == 1 else result, *others]


def _lp(node: Node) -> Value:
    build, x, p = node.build, node.input(), node.choice("p", 2, 1)
    along = Along.axes(build, x, [node.axis(node.attribute("axis", -1), x.rank)])
    total = along.reduce("sum", elementwise(build, lambda a: a * a if p == 2 else abs(a), x))
    norm = elementwise(build, sqrt, total) if p == 2 else total
    return along.combine(lambda a, b: select(b.equals(0), 0, a / b), x, norm)


def _mean_variance(node: Node) -> Value:
    build, x = node.build, node.input()
    older = [0, 1, 2, 3] if node.attribute("across_channels", 0) else [0, 2, 3]
    along = Along.axes(build, x, [node.axis(i, x.rank) for i in node.attribute("axes", older)])
    centred = along.combine(Scalar.__sub__, x, along.mean(x))
    if not node.attribute("normalize_variance", 1):
        return centred
    epsilon = node.attribute("epsilon", _DEVIATION_EPSILON)
    deviation = elementwise(build, lambda v: sqrt(v) + epsilon, _mean_square(along, centred))
    return along.combine(Scalar.__truediv__, centred, deviation)


def _local_response(node: Node) -> Value:
    build, x, size = node.build, node.input(), node.attribute("size")
    node.require(size > 0, "its size is not positive")
    alpha, beta = node.attribute("alpha", 1e-4), node.attribute("beta", 0.75)
    bias, before = node.attribute("bias", 1.0), replaced([0] * x.rank, 1, (size - 1) // 2)
    squares = elementwise(build, lambda a: a * a, x)
    padded = build.pad(squares, before, replaced(x.shape, 1, x.shape[1] + size - 1))
    totals = build.reduce(
        "sum", x.shape, [size], lambda at, over: padded.at(at[0], at[1] + over[0], *at[2:])
    )
    return elementwise(build, lambda a, b: a * power(b * (alpha / size) + bias, -beta), x, totals)


OPERATORS: dict[str, Operator] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LRN": _local_response,
    "LayerNormalization": _layer(centres=True),
    "LpNormalization": _lp,
    "MeanVarianceNormalization": _mean_variance,
    "RMSNormalization": _layer(centres=False),
    "SimplifiedLayerNormalization": _layer(centres=False),
    "com.microsoft.EmbedLayerNormalization": _embed_layer,
    "com.microsoft.GroupNorm": _group_with_activation,
    "com.microsoft.LayerNormalization": _layer(centres=True),
    "com.microsoft.SimplifiedLayerNormalization": _layer(centres=False),
    "com.microsoft.SkipLayerNormalization": _skip_layer(centres=True),
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_layer(centres=False),
}
