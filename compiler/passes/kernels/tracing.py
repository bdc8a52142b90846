"""Follows a value's element back through the layers that compute it, and gives it as a term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...graph import sizes
from ...graph.elements import limits, signless
from ...graph.layers import Layer, Nest, Pad, Reshape
from ...graph.sizes import Size
from ...graph.values import Scalar, Value
from .axes import (
    Axis,
    Dimension,
    Strides,
    Subscript,
    Unsupported,
    dense_strides,
    leaves,
    ordered_like,
    regrouped,
    size_of,
    stride_of,
)
from .kinds import REDUCTION_OF, Flow, is_formula, is_view
from .terms import Term, Terms, linear_form


@dataclass(frozen=True)
class Reach:
    """How far to follow. Views, constants and layers that read nothing are always followed."""

    inlines: Callable[[Layer], bool]
    given: Mapping[Value, Callable[[Subscript], Term]] = field(default_factory=dict[Value, Any])
    """Values whose terms the caller supplies."""
    space: Dimension = ()
    """Axes that a reduction runs over if they fit, so that equal reductions give equal terms."""


VIEWS = Reach(lambda _: False)


@dataclass(frozen=True)
class Margin:
    """Where a position in a padded image lies in the image itself."""

    inner: Axis
    before: Size
    spacing: int


class Tracer:
    """Traces the terms of one kernel."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.terms = flow, Terms()
        self.margins: dict[Axis, Margin | None] = {}
        """The axes that are positions in an image, which alone are followed through padding."""
        self._bound: dict[tuple[Any, int], Axis] = {}
        self._traced: dict[Any, Term] = {}

    def settled(self, value: Value, subscript: Subscript, reach: Reach) -> Term:
        """Traces twice: the first time splits the axes, and the second finds equal terms equal."""
        self.afresh(value, subscript, reach)
        return self.afresh(value, subscript, reach)

    def afresh(self, value: Value, subscript: Subscript, reach: Reach) -> Term:
        """Traces without what was remembered under other given values."""
        self._traced.clear()
        return self.trace(value, subscript, reach)

    def trace(self, value: Value, subscript: Subscript, reach: Reach) -> Term:
        if value in reach.given:
            return reach.given[value](subscript)
        key = (value, tuple(tuple(leaves(x)) for x in subscript), reach.inlines)
        if key not in self._traced:
            try:
                self._traced[key] = self._followed(value, subscript, reach)
            except Unsupported:
                self._traced[key] = self.read(value, subscript)
        return self._traced[key]

    def read(self, value: Value, subscript: Subscript) -> Term:
        array, element = self.flow.array(value), signless(value.type)
        if array is not None and array.size and not any(array.strides):
            return self.scalar(Value(value.type, value.shape, array).at(*[0] * value.rank), VIEWS)
        source = value if array is None else array
        return self.terms.make("read", element, axes=tuple(leaves(*subscript)), detail=source)

    def bound_axis(self, owner: Layer | Scalar, number: int, size: Size) -> Axis:
        """An axis for a loop that lies within a layer, the same each time."""
        return self._bound.setdefault((owner, number), Axis(size))

    def loops(self, nest: Nest, subscript: Subscript, space: Dimension = ()) -> list[Dimension]:
        """The axes of each loop, for one element of the nest's result."""
        own = tuple((self.bound_axis(nest, -1 - i, n),) for i, n in enumerate(nest.reduced))
        taken = set(leaves(*subscript))
        unused = [axis for axis in leaves(space) if axis not in taken]
        fits = size_of(unused) == sizes.product(nest.reduced)
        return [*subscript, *(regrouped(unused, nest.reduced) if fits else own)]

    def scalar(
        self,
        scalar: Scalar,
        reach: Reach,
        nest: Nest | None = None,
        loops: list[Dimension] | None = None,
        at: Mapping[Scalar, Subscript] | None = None,
    ) -> Term:
        """A formula of a nest's. `at` gives the subscripts of reads that slide."""
        terms, known = self.terms, dict[Scalar, Term]()
        for part in scalar.parts:
            element, args = signless(part.type), [known[arg] for arg in part.args]
            if part.op == "number":
                low, high = limits(element)
                wraps = part.type.startswith("u") and part.detail > high
                known[part] = terms.number(
                    part.detail + 2 * int(low) if wraps else part.detail, element
                )
            elif part.op == "size":
                size = terms.size(part.detail)
                known[part] = (
                    size if element == "i64" else terms.make("arith.trunci", element, size)
                )
            elif part.op == "loop":
                known[part] = terms.position(dense_strides((loops or [])[part.loop]))
            elif part.op != "read":
                known[part] = terms.make(part.op, element, *args, detail=part.detail)
            elif (subscript := (at or {}).get(part) or _plain(part, nest, loops)) is not None:
                known[part] = self.trace(part.detail, subscript, reach)
            else:
                known[part] = self._element(part, args, nest, loops or [])
        return known[scalar]

    def started(self, nest: Nest, subscript: Subscript, reduced: Term, reach: Reach) -> Term:
        """A reduction's result: `reduced`, combined with what the result starts from."""
        assert nest.combiner and nest.start is not None
        start, (low, high) = (
            self.scalar(nest.start, reach, nest, list(subscript)),
            limits(reduced.type),
        )
        if start.is_number({"sum": 0, "max": low, "min": high}[REDUCTION_OF[nest.combiner]]):
            return reduced
        return self.terms.make(nest.combiner, reduced.type, reduced, start)

    def _followed(self, value: Value, subscript: Subscript, reach: Reach) -> Term:
        flow, layer = self.flow, self.flow.makers.get(value)
        if value in flow.extremes:
            kind, rows = flow.extremes[value]
            return self.terms.make(f"overall-{kind}", signless(value.type), detail=rows)
        if isinstance(layer, Reshape):
            return self.trace(
                layer.source, regrouped(leaves(*subscript), layer.source.shape), reach
            )
        if isinstance(layer, Pad):
            return self._padded(layer, subscript, reach)
        if not isinstance(layer, Nest):
            raise Unsupported
        is_free = not layer.inputs or value.count == 1 or flow.is_constant(value)
        if not (is_view(layer) or (is_free and is_formula(layer)) or reach.inlines(layer)):
            raise Unsupported
        return self.nested(layer, subscript, reach)

    def nested(self, nest: Nest, subscript: Subscript, reach: Reach) -> Term:
        if nest.combiner is None:
            return self.scalar(nest.body, reach, nest, list(subscript))
        if nest.combiner not in REDUCTION_OF:
            raise Unsupported(f"no kernel reduces by {nest.combiner}")
        loops = self.loops(nest, subscript, reach.space)
        axes = tuple(leaves(*loops[nest.result.rank :]))
        inner = replace(reach, space=reach.space if set(axes) <= set(leaves(reach.space)) else axes)
        term = self.scalar(nest.body, inner, nest, loops)
        kind = REDUCTION_OF[nest.combiner]
        reduced = self.terms.make(kind, term.type, term, axes=axes) if axes else term
        return self.started(nest, subscript, reduced, reach)

    def _element(
        self, read: Scalar, positions: list[Term], nest: Nest | None, loops: list[Dimension]
    ) -> Term:
        """An element at computed positions, found in the tensor as that is stored."""
        value: Value = read.detail
        subscript, computed = list[Dimension](), dict[Axis, Term]()
        for axis, (at, size) in enumerate(zip(read.args, value.shape, strict=True)):
            is_plain = nest is not None and at.op == "loop" and nest.loops[at.loop] == size
            if is_plain and loops[at.loop] not in subscript:
                subscript.append(loops[at.loop])
            else:
                subscript.append((self.bound_axis(read, axis, size),))
                computed[subscript[-1][0]] = positions[axis]
        stored = self.trace(value, tuple(subscript), VIEWS)
        if not stored.free_axes() & set(leaves(computed)):
            return stored
        if stored.op != "read" or any(
            stride_of(leaves([x]), stored.strides) is None for x in computed
        ):
            stored = self.read(value, tuple(subscript))
        return self._at_offset(stored, computed)

    def _at_offset(self, stored: Term, computed: dict[Axis, Term]) -> Term:
        terms, order, strides = self.terms, leaves(stored.axes), stored.strides
        linear: Strides = {x: n for x, n in strides.items() if x not in leaves(computed)}
        constant: Size = 0
        others: list[Term] = []
        for axis, position in computed.items():
            stride = stride_of(leaves([axis]), strides)
            assert stride is not None
            moves, offset, parts = linear_form(position)
            linear |= {x: linear.get(x, 0) + n * stride for x, n in moves.items()}
            constant += offset * stride
            others += [terms.binary("mul", part, terms.size(n * stride)) for part, n in parts]
            if (first := next(iter(leaves([axis])), None)) in order:
                inner = [x for part in position.parts() for x in leaves(part.axes)]
                order[order.index(first) : order.index(first)] = ordered_like(
                    position.free_axes(), inner
                )
        args = (terms.position(linear), terms.size(constant), *others)
        free = set[Axis]().union(*(arg.free_axes() for arg in args))
        axes = tuple(axis for axis in reversed(dict.fromkeys(reversed(order))) if axis in free)
        return terms.make("element", stored.type, *args, axes=axes, detail=stored.detail)

    def _padded(self, pad: Pad, subscript: Subscript, reach: Reach) -> Term:
        fill, inner = self.scalar(pad.fill, reach), list[Dimension]()
        changes: dict[Axis, Margin] = {}
        for axis, dimension in enumerate(subscript):
            if (size := pad.source.shape[axis]) != pad.result.shape[axis]:
                if len(dimension) != 1 or dimension[0] not in self.margins:
                    raise Unsupported
                position = self.bound_axis(pad, axis, size)
                changes[dimension[0]] = Margin(position, pad.before[axis], pad.spacing[axis])
                dimension = (position,)
            inner.append(dimension)
        inside = self.trace(pad.source, tuple(inner), reach)
        self.margins |= changes
        return self.terms.make("pad", inside.type, inside, fill) if changes else inside


def _plain(read: Scalar, nest: Nest | None, loops: list[Dimension] | None) -> Subscript | None:
    if read.detail.count == 1:
        return ((),) * read.detail.rank
    plain = nest.plain_loops(read) if nest else None
    if plain is None or loops is None:
        return None
    return tuple(() if loop is None else loops[loop] for loop in plain)
