"""Reductions along axes, and the softmax family."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..graph import sizes
from ..graph.builder import Builder, Point, Reduction
from ..graph.elements import is_floating
from ..graph.moves import elementwise, replaced
from ..graph.sizes import Shape, Size
from ..graph.values import Scalar, Value, select
from . import axes
from .casts import as_type
from .functions import exp, log, sqrt
from .node import Node, Operator
from .tensors import converted


@dataclass(frozen=True)
class Along:
    """Some axes of a shape. Reducing drops them, and gives one element for each of the rest."""

    build: Builder
    shape: Shape
    marks: Sequence[Size]
    """For each axis, whether it is among them. One that only a call tells is not dropped, and
    then has the size 1."""

    @staticmethod
    def axes(build: Builder, x: Value, listed: Sequence[int]) -> "Along":
        chosen = {axis % x.rank for axis in listed}
        return Along(build, x.shape, [int(axis in chosen) for axis in range(x.rank)])

    @property
    def count(self) -> Size:
        return sizes.product(self._reduced_sizes())

    @property
    def with_ones(self) -> list[Size]:
        """The shape with 1 for each of the axes."""
        return [sizes.choose(mark, 1, n) for mark, n in zip(self.marks, self.shape, strict=True)]

    def reduce(self, reduction: Reduction, x: Value) -> Value:
        return self.reduce_terms(reduction, x.at)

    def reduce_terms(self, reduction: Reduction, term: Callable[..., Scalar]) -> Value:
        """`term` gets a position for each axis of the whole shape."""

        def at(kept: Point, over: Point) -> Scalar:
            outer, inner = iter(kept), iter(over)
            parts = (
                (0 if x == 1 else next(outer), 0 if x == 0 else next(inner)) for x in self.marks
            )
            return term(*(a + b for a, b in parts))

        shape = [n for mark, n in zip(self.marks, self.with_ones, strict=True) if mark != 1]
        if not (over := self._reduced_sizes()):
            return self.build.compute(shape, term)
        return self.build.reduce(reduction, shape, over, at)

    def mean(self, x: Value) -> Value:
        return elementwise(self.build, lambda total: total / self.count, self.reduce("sum", x))

    def read(self, reduced: Value, point: Point) -> Scalar:
        """The element of a reduced value that belongs to a point of the whole shape."""
        pairs = zip(point, self.marks, strict=True)
        return reduced.at(*(i * (1 - mark) for i, mark in pairs if mark != 1))

    def combine(
        self, function: Callable[[Scalar, Scalar], Scalar], x: Value, reduced: Value
    ) -> Value:
        """`function` gets an element of `x`, and that of the reduced value which belongs to it."""
        return self.build.compute(
            self.shape, lambda *at: function(x.at(*at), self.read(reduced, at))
        )

    def _reduced_sizes(self) -> list[Size]:
        pairs = zip(self.marks, self.shape, strict=True)
        return [sizes.choose(mark, n, 1) for mark, n in pairs if mark != 0]


Reducer = Callable[[Along, Value], Value]


def softmax(build: Builder, x: Value, axis: int) -> Value:
    return _softmax(Along.axes(build, x, [axis]), x)


def log_softmax(build: Builder, x: Value, axis: int) -> Value:
    along = Along.axes(build, x, [axis])
    lowered = along.combine(Scalar.__sub__, x, along.reduce("max", x))
    total = along.reduce("sum", elementwise(build, exp, lowered))
    return along.combine(Scalar.__sub__, lowered, elementwise(build, log, total))


def _softmax(along: Along, x: Value) -> Value:
    weights = along.combine(lambda a, top: exp(a - top), x, along.reduce("max", x))
    return along.combine(Scalar.__truediv__, weights, along.reduce("sum", weights))


def _hardmax(build: Builder, x: Value, axis: int) -> Value:
    along, first = Along.axes(build, x, [axis]), _place_of("max", build, x, axis, last=False)
    return build.compute(x.shape, lambda *at: along.read(first, at).equals(at[axis]).to(x.type))


def _over_rows(function: Callable[[Builder, Value, int], Value]) -> Operator:
    """Before opset 13, a row is all axes from the given one on."""

    def read(node: Node) -> Value:
        build, x = node.build, node.input()
        axis = node.axis(node.attribute("axis", -1 if node.opset >= 13 else 1), x.rank)
        if node.opset >= 13:
            return function(build, x, axis)
        rows = build.reshape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
        return build.reshape(function(build, rows, axis), x.shape)

    return read


def _place_of(extreme: Reduction, build: Builder, x: Value, axis: int, last: bool) -> Value:
    """Where the extreme stands. As in NumPy, a NaN is more extreme than any number."""
    along = Along.axes(build, x, [axis])
    best = along.reduce(extreme, x)

    def candidate(*at: Scalar) -> Scalar:
        element = x.at(*at)
        found = element.equals(along.read(best, at))
        found = found | element.is_nan() if is_floating(x.type) else found
        return select(found, at[axis].to("i32"), 0 if last else x.shape[axis] - 1)

    return converted(build, along.reduce_terms("max" if last else "min", candidate), "i64")


def _arg(extreme: Reduction) -> Operator:
    def read(node: Node) -> Value:
        x, last = node.input(), bool(node.attribute("select_last_index", 0))
        axis = node.axis(node.attribute("axis", 0), x.rank)
        node.require(sizes.less(0, x.shape[axis]), "its axis is empty")
        places = _place_of(extreme, node.build, x, axis, last)
        keeps = node.attribute("keepdims", 1)
        return node.build.reshape(places, replaced(x.shape, axis, 1)) if keeps else places

    return read


def _reducing(reducer: Reducer) -> Operator:
    def read(node: Node) -> Value:
        x, listed = node.input(), node.integers(1, "axes")
        if not node.attribute("noop_with_empty_axes", 0):
            listed = listed or list(range(x.rank))
        listed = _distinct(listed or [], x.rank)
        along = Along(node.build, x.shape, axes.marks(node, listed, x.rank))
        keeps, result = node.attribute("keepdims", 1), reducer(along, x)
        dropped = axes.without_marked(x.shape, along.marks, len(listed))
        return node.build.reshape(result, along.with_ones if keeps else dropped)

    return read


def _distinct(listed: Sequence[Size], rank: int) -> list[Size]:
    """ONNX Runtime lets a reduction name an axis twice."""
    counted = (x + rank if isinstance(x, int) and -rank <= x < 0 else x for x in listed)
    return list(dict.fromkeys(counted))


def _plain(reduction: Reduction) -> Reducer:
    return lambda along, x: along.reduce(reduction, x)


def _sum_of(function: Callable[[Scalar], Scalar]) -> Reducer:
    return lambda along, x: along.reduce("sum", elementwise(along.build, function, x))


def _in_floats(reducer: Reducer) -> Reducer:
    def reduced(along: Along, x: Value) -> Value:
        if is_floating(x.type):
            return reducer(along, x)
        result = reducer(along, converted(along.build, x, "f64"))
        return elementwise(along.build, lambda y: as_type(y, x.type), result)

    return reduced


def _mean(along: Along, x: Value) -> Value:
    """That of no elements is 0, as in ONNX Runtime. Integers are summed in 64 bits."""
    wide = x if is_floating(x.type) or x.type == "u64" else converted(along.build, x, "i64")
    count, total = sizes.largest(along.count, 1), along.reduce("sum", wide)
    return elementwise(along.build, lambda y: (y / count).to(x.type), total)


_sum_of_squares = _sum_of(lambda x: x * x)


def _length(along: Along, x: Value) -> Value:
    return elementwise(along.build, sqrt, _sum_of_squares(along, x))


def _log_sum(along: Along, x: Value) -> Value:
    return elementwise(along.build, log, along.reduce("sum", x))


def _log_sum_exp(along: Along, x: Value) -> Value:
    build = along.build
    top = elementwise(build, lambda y: select(abs(y) < math.inf, y, 0), along.reduce("max", x))
    total = along.reduce("sum", along.combine(lambda a, b: exp(a - b), x, top))
    return elementwise(build, lambda a, b: log(a) + b, total, top)


OPERATORS: dict[str, Operator] = {
    "ArgMax": _arg("max"),
    "ArgMin": _arg("min"),
    "Hardmax": _over_rows(_hardmax),
    "LogSoftmax": _over_rows(log_softmax),
    "ReduceL1": _reducing(_sum_of(abs)),
    "ReduceL2": _reducing(_in_floats(_length)),
    "ReduceLogSum": _reducing(_in_floats(_log_sum)),
    "ReduceLogSumExp": _reducing(_in_floats(_log_sum_exp)),
    "ReduceMax": _reducing(_plain("max")),
    "ReduceMean": _reducing(_mean),
    "ReduceMin": _reducing(_plain("min")),
    "ReduceProd": _reducing(_plain("product")),
    "ReduceSum": _reducing(_plain("sum")),
    "ReduceSumSquare": _reducing(_sum_of_squares),
    "Softmax": _over_rows(softmax),
}
