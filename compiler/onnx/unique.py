"""Unique, as a stable sort and a comparison of neighbours."""

from collections.abc import Sequence

from ..graph import control, sizes
from ..graph.builder import Builder, Point
from ..graph.elements import is_floating
from ..graph.moves import replaced, transposed
from ..graph.routines.compaction import nonzero_positions
from ..graph.routines.cumulative import accumulated
from ..graph.routines.scatter import scattered
from ..graph.routines.top import top
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, maximum, minimum, select
from .node import Node, Operator


def _unique(node: Node) -> list[Value]:
    build, x, axis = node.build, node.input(0), node.attribute("axis", None)
    x, axis = (build.reshape(x, [x.count]), 0) if axis is None else (x, node.axis(axis, x.rank))
    count, width = x.shape[axis], sizes.product(replaced(x.shape, axis))
    leading = transposed(build, x, [axis, *range(axis), *range(axis + 1, x.rank)])
    rows = build.reshape(leading, [count, width])
    order = _row_order(build, rows)

    def differs(at: Point, column: Point) -> Scalar:
        a, b = (rows.at(order.at(i), *column) for i in (at[0], maximum(at[0] - 1, 0)))
        return ~(a.equals(b) | (a.is_nan() & b.is_nan()) if is_floating(x.type) else a.equals(b))

    changes = build.reduce("max", [count], [width], differs)
    is_first = build.compute([count], lambda *at: at[0].equals(0) | changes.at(*at))
    starts = nonzero_positions(build, is_first)
    groups = starts.count

    def length(group: Scalar) -> Scalar:
        following = starts.at(minimum(group + 1, groups - 1))
        return select(group + 1 < groups, following, count) - starts.at(group)

    firsts, counts = _taken(build, order, starts), build.compute([groups], length)
    flags = build.compute([1, count, 1], lambda *at: changes.at(at[1]).to("i64"))
    inverse = _placed(build, build.reshape(accumulated(build, flags), [count]), order)
    if not node.attribute("sorted", 1):
        seen = _order(build, firsts)
        firsts, counts = _taken(build, firsts, seen), _taken(build, counts, seen)
        inverse = _taken(
            build, _placed(build, build.compute([groups], lambda *at: at[0]), seen), inverse
        )
    unique = build.compute(
        replaced(x.shape, axis, groups),
        lambda *at: x.at(*at[:axis], firsts.at(at[axis]), *at[axis + 1 :]),
    )
    return [unique, firsts, inverse, counts]


def _order(build: Builder, keys: Value) -> Value:
    """The positions that sort a list."""
    row = build.reshape(keys, [1, keys.count])
    return build.reshape(top(build, row, keys.count, largest=False)[1], keys.shape)


def _row_order(build: Builder, rows: Value) -> Value:
    """The same for rows, by a stable sort on each column from the last."""
    count, width = rows.shape
    if width == 1:
        return _order(build, build.reshape(rows, [count]))

    def by_column(build: Builder, done: Size, carried: Sequence[Value]) -> tuple[Size, list[Value]]:
        keys = build.compute([count], lambda *at: rows.at(carried[0].at(*at), width - 1 - done))
        return sizes.less(done + 1, width), [_taken(build, carried[0], _order(build, keys))]

    unsorted = build.compute([count], lambda *at: at[0])
    return control.loop(build, sizes.less(0, width), [unsorted], by_column)[0]


def _taken(build: Builder, values: Value, positions: Value) -> Value:
    return build.compute(positions.shape, lambda *at: values.at(positions.at(*at)))


def _placed(build: Builder, values: Value, permutation: Value) -> Value:
    """The inverse of `_taken`."""
    column = build.reshape(values, [values.count, 1])
    return build.reshape(scattered(build, column, permutation, values), values.shape)


OPERATORS: dict[str, Operator] = {"Unique": _unique}
