"""Running sums and products along an axis."""

from functools import partial
from typing import Literal

from ..graph import sizes
from ..graph.routines.cumulative import accumulated
from ..graph.values import Value
from .axes import counted_from_start, picked
from .node import Node, Operator


def _cumulative(reduction: Literal["sum", "product"], node: Node) -> Value:
    build, x = node.build, node.input(0)
    [axis] = counted_from_start(node, node.integers(1) or [], x.rank)
    outer = sizes.product(sizes.choose(sizes.less(i, axis), n, 1) for i, n in enumerate(x.shape))
    inner = sizes.product(sizes.choose(sizes.less(axis, i), n, 1) for i, n in enumerate(x.shape))
    lines = build.reshape(x, [outer, picked(axis, x.shape), inner])
    exclusive, reverse = (bool(node.choice(name, 0, 1)) for name in ("exclusive", "reverse"))
    return build.reshape(accumulated(build, lines, reduction, exclusive, reverse), x.shape)


OPERATORS: dict[str, Operator] = {
    "CumProd": partial(_cumulative, "product"),
    "CumSum": partial(_cumulative, "sum"),
}
