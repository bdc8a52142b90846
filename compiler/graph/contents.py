"""What is known of values' elements before any call: constants, formulas in sizes, and bounds."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import inf, isfinite

import numpy as np

from . import sizes
from .elements import DTYPES, Array, is_floating, limits
from .evaluating import Evaluator
from .layers import Concat, Graph, Layer, Nest, Pad, Reshape, Routine
from .rewriting import sizes_in
from .sizes import Size
from .values import Scalar, Value, lift, rebuilt

MOST_LISTED = 64
"""A value of up to so many elements is followed one element at a time, as a shape must be."""
_ALWAYS_FOLDED_BYTES = 2**14
_NARROW = ("i8", "u8", "f16", "bf16")
_LARGEST_EXACT_DENOMINATOR = 1024

Span = tuple[Size, Size]


class Contents:
    def __init__(self, define: Callable[[Routine], Graph]) -> None:
        self.makers: dict[Value, Layer] = {}
        self.listed: dict[Value, list[Scalar]] = {}
        """Small values whose elements follow from sizes alone, in row-major order."""
        self._sources: dict[Value, frozenset[Value]] = {}
        """For a constant that was not worth computing, the stored ones that it follows from."""
        self._spans: dict[Value, Span | None] = {}
        self._define = define

    def is_constant(self, value: Value) -> bool:
        return value.data is not None or value in self._sources

    def array(self, value: Value) -> Array | None:
        """A constant's elements, computed now if they were not before."""
        if value.data is not None or value not in self._sources:
            return value.data
        layer = self.makers[value]
        return self._evaluated(layer)[layer.results.index(value)]

    def learn(self, layer: Layer) -> Sequence[Array] | None:
        """Notes a new layer, and gives its results if they should be stored in its place.

        A constant that is larger than what it is made of, as dequantized weights are, stays a
        layer: a kernel then reads the narrow form.
        """
        self.makers |= dict.fromkeys(layer.results, layer)
        computable = isinstance(layer, Nest | Reshape | Pad | Concat | Routine)
        if not computable or not all(map(self.is_constant, layer.inputs)):
            return None
        if next(sizes_in(layer), None) is not None:
            return None
        sources = frozenset[Value]().union(*(self._sources.get(x, {x}) for x in layer.inputs))
        widens = any(x.type in _NARROW and _bytes([x]) > MOST_LISTED for x in sources)
        if _bytes(layer.results) <= max(_bytes(sources), 0 if widens else _ALWAYS_FOLDED_BYTES):
            return self._evaluated(layer)
        self._sources |= dict.fromkeys(layer.results, sources)
        return None

    def elements(self, value: Value) -> list[Scalar] | None:
        """Those of a small value that follows from constants and sizes."""
        if value.data is not None and value.data.size <= MOST_LISTED:
            return [lift(x.item(), value.type) for x in value.data.flat]
        return self.listed.get(value)

    def resolved(self, scalar: Scalar, loops: Sequence[Scalar] | None = None) -> Scalar:
        """The scalar at a point of its loops, with the elements of listed values filled in."""

        def leaf(part: Scalar, args: list[Scalar]) -> Scalar:
            if part.op == "loop" and loops is not None:
                return loops[part.loop]
            if part.op != "read":
                return part
            value: Value = part.detail
            if isinstance(fill := self.makers.get(value), Nest) and fill.is_fill:
                return fill.body
            if value in self.listed and all(arg.op == "number" for arg in args):
                place = np.ravel_multi_index([x.detail for x in args], _fixed(value), mode="clip")
                return self.listed[value][int(place)]
            return part if tuple(args) == part.args else value.at(*args)

        return rebuilt(scalar, leaf)

    def span(self, value: Value) -> Span | None:
        """Bounds on an integer value's elements, where its layers tell them."""
        if value not in self._spans:
            self._spans[value] = self._new_span(value)
        return self._spans[value]

    def _new_span(self, value: Value) -> Span | None:
        layer = self.makers.get(value)
        if value.data is not None:
            return (int(value.data.min()), int(value.data.max())) if value.data.size else None
        if isinstance(layer, Reshape | Concat):
            return _hull(map(self.span, layer.inputs))
        if not isinstance(layer, Nest) or layer.combiner:
            return None
        spans: dict[Scalar, Span | None] = {}
        for part in layer.body.parts:
            found = self._span_of(part, [spans[arg] for arg in part.args], layer)
            low, high = limits(part.type)
            fits = found and low <= sizes.lowest(found[0]) and sizes.highest(found[1]) <= high
            spans[part] = found if fits else None
        return spans[layer.body]

    def _span_of(self, part: Scalar, args: list[Span | None], nest: Nest) -> Span | None:
        if is_floating(part.type):
            return None
        if part.size is not None:
            return part.size, part.size
        if part.op == "loop":
            return 0, nest.loops[part.loop] - 1
        if part.op == "read":
            return self.span(part.detail)
        if part.op == "arith.select":
            return _hull(args[1:])
        if (a := args[0]) is None or (b := args[-1]) is None:
            return None
        if part.op in ("arith.extsi", "arith.trunci"):
            return a
        if part.op == "arith.addi":
            return a[0] + b[0], a[1] + b[1]
        if part.op == "arith.muli" and min(sizes.lowest(a[0]), sizes.lowest(b[0])) >= 0:
            return a[0] * b[0], a[1] * b[1]
        return None

    def _evaluated(self, layer: Layer) -> list[Array]:
        evaluator = Evaluator(self._define)
        for value in layer.inputs:
            if (array := self.array(value)) is not None:
                evaluator.arrays[value] = array
        evaluator.step(layer)
        return [evaluator.arrays[value] for value in layer.results]


def exact_size(scalar: Scalar) -> Size | None:
    """An integer that floats compute from sizes, as exporters write `ceil(n / 2)`, as a size."""
    if scalar.op not in ("arith.fptosi", "arith.fptoui"):
        return scalar.size
    if (ratio := _ratio(scalar.args[0])) is None:
        return None
    return (lift(ratio[0], "i64") / ratio[1]).size


def structure(scalar: Scalar) -> Hashable:
    """Equal for scalars that are the same formula."""
    numbers = {part: number for number, part in enumerate(scalar.parts)}
    return tuple(
        (
            x.op,
            x.type,
            tuple(map(numbers.get, x.args)),
            repr(x.detail) if x.op == "number" else x.detail,
        )
        for x in scalar.parts
    )


def _ratio(x: Scalar) -> tuple[Size, int] | None:
    """A float as a size over a number, if rounding cannot move it past a whole number."""
    if x.op == "number":
        exact = float(x.detail).as_integer_ratio() if isfinite(x.detail) else None
        return exact if exact and exact[1] <= _LARGEST_EXACT_DENOMINATOR else None
    if x.op in ("arith.sitofp", "arith.uitofp") and x.type in ("f32", "f64"):
        size = exact_size(x.args[0])
        return None if size is None else (size, 1)
    parts = [_ratio(arg) for arg in x.args] if is_floating(x.type) else []
    if not parts or parts[0] is None or parts[-1] is None:
        return None
    (a, m), (b, n) = parts[0], parts[-1]
    if x.op == "arith.negf":
        return -a, m
    if x.op in ("math.floor", "math.ceil"):
        return (a // m if x.op == "math.floor" else sizes.ceil_quotient(a, m)), 1
    if x.op in ("arith.addf", "arith.subf") and 1 in (m, n):
        return a * n + (b if x.op == "arith.addf" else -b) * m, m * n
    if m.bit_count() != 1 or n.bit_count() != 1:
        return None
    if x.op == "arith.mulf":
        return a * b, m * n
    if x.op == "arith.divf" and isinstance(b, int) and b > 0:
        return a * n, m * b
    return (a, m) if x.op == "arith.extf" else None


def _hull(spans: Iterable[Span | None]) -> Span | None:
    given = list(spans)
    known = [span for span in given if span]
    if len(known) < len(given):
        return None
    return sizes.smallest(*(x for x, _ in known)), sizes.largest(*(x for _, x in known))


def _fixed(value: Value) -> list[int]:
    return [size for size in value.shape if isinstance(size, int)]


def _bytes(values: Iterable[Value]) -> float:
    counts = ((x.count, DTYPES[x.type].itemsize) for x in values)
    return sum(count * width if isinstance(count, int) else inf for count, width in counts)
