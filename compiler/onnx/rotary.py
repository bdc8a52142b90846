"""Rotary position embedding: pairs of a head's features turn by angles that its position sets."""

from collections.abc import Sequence

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.layers import Nest
from ..graph.moves import checked_indices, element, sliced
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, select
from .heads import merged_heads, shaped, split_heads
from .node import Node, Operator


def rotated(build: Builder, x: Value, angles: Sequence[Value], interleaved: bool) -> Value:
    """`x` is [batch, heads, tokens, size]. Cosines and sines are [batch or 1, tokens, pairs]."""
    (cos, sin), (*rows, size) = angles, x.shape
    pairs = cos.shape[2]
    build.require(sizes.at_most(2 * pairs, size), "it turns more features than a head has")
    step = -1 if interleaved else 1

    def feature_at(head: Sequence[Scalar], side: Scalar, pair: Scalar) -> Scalar:
        return _at_source(
            build, x, [*head, pair * 2 + side if interleaved else side * pairs + pair]
        )

    def at(row: Scalar, head: Scalar, token: Scalar, *feature: Scalar) -> Scalar:
        side, pair = feature[::step]
        own, other = (feature_at((row, head, token), half, pair) for half in (side, 1 - side))
        turned = other * sin.at(row, token, pair)
        return own * cos.at(row, token, pair) + select(side.equals(0), -turned, turned)

    result = build.reshape(build.compute((*rows, *(2, pairs)[::step]), at), (*rows, 2 * pairs))
    if 2 * pairs == size:
        return result
    return build.concat([result, sliced(build, x, 3, 2 * pairs, size - 2 * pairs)], 3)


def _at_source(build: Builder, x: Value, point: list[Scalar]) -> Scalar:
    """An element, read from behind the slices and transposes that give `x`, to save copies."""
    layer = build.contents.makers.get(x)
    if not isinstance(layer, Nest) or layer.combiner or layer.body.op != "read":
        return x.at(*point)
    if len(layer.reads) > 1 or layer.body.detail.type != x.type:
        return x.at(*point)
    positions = [build.contents.resolved(position, point) for position in layer.body.args]
    return _at_source(build, layer.body.detail, positions)


def angles_at(
    build: Builder, tables: Sequence[Value], positions: Value, pairs: Size
) -> list[Value]:
    """The rows of the tables of cosines and sines, at positions that are [batch or 1, tokens]."""
    cos, sin = tables[0], shaped(build, tables[1], tables[0].shape, "sines")
    length, columns = cos.shape
    build.require(sizes.at_most(pairs, columns), "its tables are too narrow")
    index = checked_indices(build, positions, length, negative=False)

    def rows(table: Value) -> Value:
        return build.compute(
            (*positions.shape, pairs), lambda *at: element(build, table, index(*at[:2]), at[2])
        )

    return [rows(cos), rows(sin)]


def _standard(node: Node) -> Value:
    build, x, tables = node.build, node.input(0), [node.input(1), node.input(2)]
    count = node.attribute("num_heads", 0)
    heads = x if x.rank == 4 else split_heads(build, x, count)
    batch, _, tokens, size = heads.shape
    turning = node.attribute("rotary_embedding_dim", 0) or size
    pairs = build.same(tables[0].shape[-1], turning // 2, message="its tables do not fit its heads")
    if positions := node.optional(3):
        positions = shaped(build, positions, (batch, tokens), "positions")
        angles = angles_at(build, tables, positions, pairs)
    else:
        angles = [shaped(build, table, (batch, tokens, pairs), "tables") for table in tables]
    result = rotated(build, heads, angles, bool(node.attribute("interleaved", 0)))
    return result if x.rank == 4 else merged_heads(build, result)


def _microsoft(node: Node) -> Value:
    build, (x, positions, *tables) = node.build, [node.input(i) for i in range(4)]
    node.choice("is_packed_batching", 0)
    node.without_effect("scale")  # ONNX Runtime never applies it.
    pairs = node.attribute("rotary_embedding_dim", 0) // 2 or tables[0].shape[1]
    count = node.attribute("num_heads", 0) or x.shape[-1] // (2 * pairs)
    heads = x if x.rank == 4 else split_heads(build, x, count)
    batch, _, tokens, _ = heads.shape
    if positions.rank < 2:
        build.same(positions.count, 1, message="it needs one position, or one for each token")
        first = build.reshape(positions, ())
        positions = build.compute((1, tokens), lambda *at: first.at() + at[1])
    else:
        positions = shaped(build, positions, (batch, tokens), "positions")
    angles = angles_at(build, tables, positions, pairs)
    result = rotated(build, heads, angles, bool(node.attribute("interleaved", 0)))
    return result if x.rank == 4 else merged_heads(build, result)


OPERATORS: dict[str, Operator] = {
    "RotaryEmbedding": _standard,
    "com.microsoft.RotaryEmbedding": _microsoft,
}
