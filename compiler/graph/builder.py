"""Builds a graph, and folds what constants and sizes alone decide.

y = build.compute(x.shape, lambda i, j: x.at(i, j) + bias.at(j))
z = build.reduce("sum", [rows], [columns], lambda at, over: y.at(*at, *over))
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count, product
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import sizes
from .contents import MOST_LISTED, Contents, exact_size, structure
from .elements import DTYPES, Array, Type, is_floating, is_unsigned, limits, type_of
from .layers import (
    Check,
    Concat,
    CountRuns,
    DataCheck,
    Graph,
    Layer,
    Measure,
    Nest,
    Pad,
    Reshape,
    Routine,
)
from .sizes import Expression, Shape, Size, is_fixed
from .values import Operand, Scalar, Value, apply, lift, select

Reduction = Literal["sum", "product", "max", "min"]
Point = Sequence[Scalar]

_COMBINERS: dict[Reduction, tuple[str, str, str]] = {
    "sum": ("addf", "addi", "addi"),
    "product": ("mulf", "muli", "muli"),
    "max": ("maximumf", "maxsi", "maxui"),
    "min": ("minimumf", "minsi", "minui"),
}


class Invalid(Exception):
    """No call can give this layer what it requires."""

    def __init__(self, layer: str, message: str) -> None:
        super().__init__(f"layer {layer}: {message}")
        self.layer, self.message = layer, message


class Builder:
    def __init__(
        self, around: "Builder | None" = None, prefix: str = "size", name: str = ""
    ) -> None:
        """One with another `around` it builds a body, or layers that may be thrown away."""
        self.layers: list[Layer] = []
        self.name: str = around.name if around else name
        """Of the user's node, for the layers that follow."""
        self.contents: Contents = around.contents if around else Contents(definition)
        self._names: Iterator[str] = around._names if around else (f"{prefix}{i}" for i in count())
        self._done: ChainMap[Hashable, Any] = around._done.new_child() if around else ChainMap()

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        return Graph(tuple(inputs), tuple(self.layers), tuple(outputs))

    def adopt(self, inner: "Builder") -> None:
        """Takes over the layers of a builder that has this one around it."""
        self.layers += inner.layers
        self._done.update(inner._done.maps[0])

    def add(self, layer: Layer) -> tuple[Value, ...]:
        """Gives the layer's results, or constants that stand for them."""
        if layer.results and all(0 in x.shape and is_fixed(*x.shape) for x in layer.results):
            return tuple(self.full(x.shape, 0, x.type) for x in layer.results)
        if (arrays := self.contents.learn(layer)) is not None:
            return tuple(map(self.constant, arrays))
        self.layers.append(layer)
        return layer.results

    def constant(self, data: ArrayLike, kind: Type | None = None) -> Value:
        array = np.asarray(data, kind and DTYPES[kind])
        found = type_of(array.dtype)
        assert found, f"a graph holds no {array.dtype}"
        return Value(found, array.shape, array)

    def full(self, shape: Sequence[Size], element: Operand, kind: Type) -> Value:
        scalar, fixed = lift(element, kind), [n for n in shape if isinstance(n, int)]
        if scalar.op == "number" and len(fixed) == len(shape):
            return self.constant(np.broadcast_to(np.array(scalar.detail, DTYPES[kind]), fixed))
        return self.compute(shape, lambda *_: scalar)

    def compute(self, shape: Sequence[Size], element: Callable[..., Scalar]) -> Value:
        """`element` gets an i64 position for each axis."""
        body = self.contents.resolved(element(*_loops(shape)))
        nest = Nest(self.name, (Value(body.type, tuple(shape)),), body)
        if (listed := self._unrolled(nest)) is not None:
            return self.listing(listed, shape, body.type)
        if nest.is_copy:
            return body.detail
        if body.op == "number" and is_fixed(*shape):
            return self.full(shape, body, body.type)
        return self.add(nest)[0]

    def reduce(
        self,
        reduction: Reduction,
        shape: Sequence[Size],
        over: Sequence[Size],
        term: Callable[[Point, Point], Scalar],
    ) -> Value:
        """`term` gets the positions in the result and along `over`. With none, it is neutral."""
        loops = _loops([*shape, *over])
        body = self.contents.resolved(term(loops[: len(shape)], loops[len(shape) :]))
        if body.type == "i1":  # Kernels reduce no booleans.
            flags = self.reduce(reduction, shape, over, lambda _at, _over: body.to("i32"))
            return self.compute(shape, lambda *at: flags.at(*at) > 0)
        kind, (lowest, highest) = body.type, limits(body.type)
        start = lift({"sum": 0, "product": 1, "max": lowest, "min": highest}[reduction], kind)
        name = f"arith.{_COMBINERS[reduction][0 if is_floating(kind) else 1 + is_unsigned(kind)]}"
        nest = Nest(self.name, (Value(kind, tuple(shape)),), body, tuple(over), name, start)
        if (listed := self._unrolled(nest)) is not None:
            return self.listing(listed, shape, kind)
        return self.accumulate(name, shape, over, lambda _at, _over: body, lambda _: start)

    def accumulate(
        self,
        combiner: str,
        shape: Sequence[Size],
        over: Sequence[Size],
        term: Callable[[Point, Point], Scalar],
        start: Callable[[Point], Scalar],
    ) -> Value:
        """A reduction by an operation such as `arith.addf`, which begins with `start`."""
        at, along = (loops := _loops([*shape, *over]))[: len(shape)], loops[len(shape) :]
        first, body = (self.contents.resolved(x) for x in (start(at), term(at, along)))
        if 0 in over:
            return self.compute(shape, lambda *_: first)
        if all(size == 1 for size in over):
            is_neutral = first.is_number(0) and combiner.startswith("arith.add")
            return self.compute(
                shape, lambda *_: body if is_neutral else apply(combiner, first, body)
            )
        result = Value(body.type, tuple(shape))
        return self.add(Nest(self.name, (result,), body, tuple(over), combiner, first))[0]

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """The caller has required that the numbers of elements agree."""
        if tuple(shape) == x.shape:
            return x
        if x in self.contents.listed and is_fixed(*shape):
            return self.listing(self.contents.listed[x], shape, x.type)
        if isinstance(earlier := self.contents.makers.get(x), Reshape):
            return self.reshape(earlier.source, shape)
        if x.count == 0:
            return self.full(shape, 0, x.type)
        return self.add(Reshape(self.name, (Value(x.type, tuple(shape)),), x))[0]

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        others = [
            self.same(*column, message="its inputs differ in size off the axis") if i != axis else 0
            for i, column in enumerate(zip(*(x.shape for x in parts), strict=True))
        ]

        def shape(length: Size) -> Shape:
            return (*others[:axis], length, *others[axis + 1 :])

        kind, total = parts[0].type, shape(sizes.total_of(x.shape[axis] for x in parts))
        kept = [self.reshape(x, shape(x.shape[axis])) for x in parts if x.shape[axis] != 0]
        if len(kept) <= 1:
            return kept[0] if kept else self.full(total, 0, kind)
        listed = [self.contents.elements(x) for x in kept]
        if None not in listed and _is_small(total):
            arrays = (
                np.array(x, object).reshape(_numbers(y.shape))
                for x, y in zip(listed, kept, strict=True)
            )
            return self.listing(list(np.concatenate(list(arrays), axis).flat), total, kind)
        return self.add(Concat(self.name, (Value(kind, total),), tuple(kept), axis))[0]

    def pad(
        self,
        x: Value,
        before: Sequence[Size],
        shape: Sequence[Size],
        fill: Operand = 0,
        spacing: Sequence[int] | None = None,
    ) -> Value:
        """All of `x` must fit into the new shape, `before` from its start and `spacing` apart."""
        scalar = self.contents.resolved(lift(fill, x.type))
        if tuple(shape) == x.shape or x.count == 0:
            return x if tuple(shape) == x.shape else self.full(shape, scalar, x.type)
        result, steps = Value(x.type, tuple(shape)), tuple(spacing or [1] * x.rank)
        return self.add(Pad(self.name, (result,), x, tuple(before), steps, scalar))[0]

    def listing(self, elements: Sequence[Operand], shape: Sequence[Size], kind: Type) -> Value:
        """A small value from its elements in row-major order: numbers, sizes or formulas."""
        scalars = [lift(x, kind) for x in elements]
        if not is_floating(kind):
            scalars = [x if (size := exact_size(x)) is None else lift(size, kind) for x in scalars]
        if all(x.op == "number" for x in scalars):
            array = np.array([x.detail for x in scalars], DTYPES[kind])
            return self.constant(array.reshape(_numbers(shape)))
        place, body = flat_position(_loops(shape), shape), scalars[-1]
        for number, scalar in enumerate(scalars[:-1]):
            body = select(place.equals(number), scalar, body)
        [result] = self.add(Nest(self.name, (Value(kind, tuple(shape)),), body))
        self.contents.listed[result] = scalars
        return result

    def array(self, value: Value) -> Array | None:
        """The elements of a constant, and None for any other value."""
        return self.contents.array(value)

    def scalars(self, value: Value) -> list[Scalar]:
        """The elements of a value of a fixed shape, in row-major order."""
        points = product(*map(range, _numbers(value.shape)))
        return [self.contents.resolved(value.at(*point)) for point in points]

    def sizes_of(self, value: Value) -> list[Size]:
        """The same as sizes. Where they follow from data, the host waits for them."""
        return [self.measure(x) for x in self.scalars(value)]

    def measure(self, scalar: Scalar, low: float = -inf, high: float = inf) -> Size:
        """A scalar with no loops as a size, which the caller knows to lie within the bounds."""
        low, high = (0, 1) if scalar.type == "i1" else (low, high)
        scalar = self.contents.resolved(scalar).to("i64")
        if (size := exact_size(scalar)) is not None:
            return size
        if (key := structure(scalar)) not in self._done:
            self._done[key] = symbol = self.new_symbol(low, high)
            self.layers.append(Measure(self.name, (), scalar, defines=(str(symbol),)))
        return self._done[key]

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What an earlier call with this key made, where its layers are in reach."""
        if key not in self._done:
            self._done[key] = make()
        return self._done[key]

    def count_runs(self) -> Size:
        """How often this point was passed before, since the module was loaded."""
        symbol = self.new_symbol(0, 2**62)
        self.layers.append(CountRuns(self.name, (), defines=(str(symbol),)))
        return symbol

    def new_symbol(self, low: float = 0, high: float = sizes.LARGEST) -> Expression:
        return sizes.symbol(f"#{next(self._names)}", low, high)

    def require(self, condition: Size, message: str) -> None:
        """Raises `Invalid` if it can never hold. If it cannot be proved, each call checks it."""
        if condition == 0:
            raise Invalid(self.name, message)
        if condition != 1 and condition not in self._done:
            self._done[condition] = 1
            self.layers.append(Check(self.name, (), condition, message))

    def same(self, *equal: Size, message: str) -> Size:
        """Requires sizes to be equal, and gives the plainest of them."""
        plainest = min(equal, key=sizes.complexity)
        for size in equal:
            self.require(sizes.equal(size, plainest), f"{message} ({size} and {plainest})")
        return plainest

    def require_all(
        self, shape: Sequence[Size], holds: Callable[..., Scalar], message: str
    ) -> None:
        """Requires something of data at every position. The layers after it must be safe anyway."""
        every = self.reduce("min", (), shape, lambda _, over: holds(*over))
        if (known := self.contents.elements(every)) and known[0].size is not None:
            self.require(known[0].size, message)
        else:
            self.layers.append(DataCheck(self.name, (), every, message))

    def _unrolled(self, nest: Nest) -> list[Scalar] | None:
        """The elements of a small result that follows from sizes, and not from constants alone."""
        contents, rank = self.contents, nest.result.rank
        known = all(x in contents.listed or x.data is not None for x in nest.inputs)
        varies = any(
            x.op == "size" or (x.op == "read" and x.detail.data is None) for x in nest.body.parts
        )
        if not (known and varies and _is_small(nest.loops)):
            return None
        totals: dict[tuple[int, ...], Scalar] = {}
        for point in product(*map(range, _numbers(nest.loops))):
            term = contents.resolved(nest.body, [lift(x, "i64") for x in point])
            if any(part.op == "read" for part in term.parts):
                return None
            earlier = totals.get(point[:rank])
            totals[point[:rank]] = (
                term if earlier is None else apply(nest.combiner or "", earlier, term)
            )
        return list(totals.values())


def definition(routine: Routine, prefix: str = "defined") -> Graph:
    """Plainer layers that give a routine's results from its operands."""
    build = Builder(prefix=prefix)
    build.name = routine.name
    return build.graph((), routine.define(build))


def flat_position(point: Sequence[Operand], shape: Sequence[Size]) -> Scalar:
    """How many elements lie before a point, in row-major order."""
    offset = lift(0, "i64")
    for position, size in zip(point, shape, strict=True):
        offset = offset * size + position
    return offset


def point_at(offset: Scalar, shape: Sequence[Size]) -> list[Scalar]:
    """The inverse of `flat_position`."""
    point: list[Scalar] = []
    for size in reversed(shape[1:]):
        quotient = offset / size
        point, offset = [offset - quotient * size, *point], quotient
    return [offset, *point] if shape else []


def _loops(shape: Sequence[Size]) -> list[Scalar]:
    return [lift(0, "i64") if n == 1 else Scalar("loop", "i64", (), i) for i, n in enumerate(shape)]


def _numbers(shape: Sequence[Size]) -> list[int]:
    assert is_fixed(*shape), f"the shape {shape} must be fixed"
    return [size for size in shape if isinstance(size, int)]


def _is_small(shape: Sequence[Size]) -> bool:
    return isinstance(elements := sizes.product(shape), int) and 0 < elements <= MOST_LISTED
