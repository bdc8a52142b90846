"""Follows a tensor's element back through the ops that compute it, and gives it as a term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from ...iree.mlir import IrValue, Operation, block_of, children, integers, ir, maker
from .axes import Axis, Dimension, Subscript, Unsupported, leaves, regrouped, size_of
from .constants import literal
from .nests import DEQUANTIZE, QUANTIZE, RESHAPES, SOFTMAX, Nest, Ops, element_of
from .sizes import Sizes
from .terms import Term, Terms

_COMBINING = {"max": "arith.maximumf", "min": "arith.minimumf"}
_NEUTRAL = {"sum": 0, "max": -inf, "min": inf}


@dataclass(frozen=True)
class Scope:
    """How far to follow. Views and single numbers are always followed."""

    inlines: Callable[[Operation], bool]
    given: Mapping[IrValue, Callable[[Subscript], Term]] = field(default_factory=dict[IrValue, Any])
    """Tensors whose terms the caller supplies."""
    space: Dimension = ()
    """Axes that a reduction runs over if they fit, so that equal reductions give equal terms."""


VIEWS = Scope(lambda _: False)


@dataclass(frozen=True)
class Padding:
    """Where a position in a padded image lies in the image itself."""

    inner: Axis
    before: int
    spacing: int


class Tracer:
    """Traces the terms of one layer."""

    def __init__(self, ops: Ops, sizes: Sizes, extremes: Mapping[IrValue, tuple[str, IrValue]]):
        """`extremes` gives, for a whole tensor's maximum or minimum, that of each row."""
        self.ops, self.sizes, self.terms, self._extremes = ops, sizes, Terms(), extremes
        self.paddings: dict[Axis, Padding | None] = {}
        """The axes that are positions in an image, which alone are followed through padding."""
        self._bound: dict[tuple[Operation, int], Axis] = {}
        self._traced: dict[Any, Term] = {}

    def settled(self, tensor: IrValue, subscript: Subscript, scope: Scope) -> Term:
        """Traces twice: the first time splits the axes, and the second finds equal terms equal."""
        self.afresh(tensor, subscript, scope)
        return self.afresh(tensor, subscript, scope)

    def afresh(self, tensor: IrValue, subscript: Subscript, scope: Scope) -> Term:
        """Traces without what was remembered under other given tensors."""
        self._traced.clear()
        return self.trace(tensor, subscript, scope)

    def trace(self, tensor: IrValue, subscript: Subscript, scope: Scope) -> Term:
        if tensor in scope.given:
            return scope.given[tensor](subscript)
        key = (tensor, tuple(tuple(leaves(x)) for x in subscript), scope.inlines)
        if key not in self._traced:
            try:
                self._traced[key] = self._followed(tensor, subscript, scope)
            except Unsupported:
                self._traced[key] = self.read(tensor, subscript)
        return self._traced[key]

    def read(self, tensor: IrValue, subscript: Subscript, source: Any = None) -> Term:
        axes, source = tuple(leaves(*subscript)), tensor if source is None else source
        if not isinstance(tensor.type, ir.RankedTensorType):
            raise Unsupported
        return self.terms.make("read", element_of(tensor), axes=axes, detail=source)

    def bound_axis(self, op: Operation, number: int, size: int) -> Axis:
        """An axis for a loop that lies within an op, the same each time."""
        return self._bound.setdefault((op, number), Axis(size))

    def loops(self, nest: Nest, subscript: Subscript, space: Dimension = ()) -> list[Dimension]:
        """The axes of each loop, for one element of the op's result."""
        written = zip(nest.maps[len(nest.inputs)], subscript, strict=True)
        found = {loop: axes for dimension, axes in written for loop in dimension}
        sizes = [self._loop_size(nest, loop) for loop in nest.reductions]
        reduced = self._reduced_axes(nest.op, sizes, subscript, space)
        found |= zip(nest.reductions, reduced, strict=True)
        return [found[loop] for loop in range(nest.loops)]

    def scalar(
        self,
        value: IrValue,
        scope: Scope,
        nest: Nest | None = None,
        loops: list[Dimension] | None = None,
        first_subscript: Subscript | None = None,
    ) -> Term:
        """A value within an op's body, or one that the body takes from around it."""
        known: dict[IrValue, Term] = {}
        arguments = list(block_of(nest.op).arguments) if nest and nest.op.regions else []

        def term_of(x: IrValue) -> Term:
            if x not in known and nest and loops is not None and x in arguments:
                position = arguments.index(x)
                at = first_subscript if position == 0 and first_subscript else None
                known[x] = self.operand(
                    nest, position, at or nest.subscript(position, loops), scope
                )
            elif x not in known:
                known[x] = self._step(x, term_of, loops or [], scope)
            return known[x]

        return term_of(value)

    def operand(self, nest: Nest, position: int, subscript: Subscript, scope: Scope) -> Term:
        value = nest.op.operands[position]
        if isinstance(value.type, ir.RankedTensorType):
            return self.trace(value, subscript, scope)
        return self.scalar(value, scope)

    def started(self, nest: Nest, subscript: Subscript, reduced: Term, scope: Scope) -> Term:
        """A reduction's result: `reduced`, combined with what the result starts from."""
        assert nest.combiner
        kind, start = nest.combiner[0], self.operand(nest, len(nest.inputs), subscript, scope)
        if kind == "sum":
            return self.terms.binary("add", reduced, start)
        if start.is_number(_NEUTRAL[kind]):
            return reduced
        op = "arith.maxsi" if start.type.startswith("i") else _COMBINING[kind]
        return self.terms.make(op, reduced.type, reduced, start)

    def _followed(self, tensor: IrValue, subscript: Subscript, scope: Scope) -> Term:
        op, contents = maker(tensor), literal(tensor)
        if isinstance(contents, int | float):
            return self.terms.number(contents, element_of(tensor))
        if contents is not None:
            return self.read(tensor, subscript, contents)
        if tensor in self._extremes:
            kind, rows = self._extremes[tensor]
            return self.terms.make(f"overall-{kind}", element_of(tensor), detail=rows)
        if op is None:
            raise Unsupported
        if op.name in RESHAPES:
            return self.trace(op.operands[0], self._before_reshape(op, subscript), scope)
        if op.name in ("tensor.pad", "tensor.insert_slice"):
            return self._padded(op, subscript, scope)
        if op.name == SOFTMAX and scope.inlines(op):
            return self._softmax(op, subscript, scope)
        nest = self.ops.nest(op)
        if nest is None or tensor != op.results[0]:
            raise Unsupported
        single = nest.is_elementwise and self.sizes.count(tensor) == 1
        constant = not nest.reductions and self.ops.is_constant(op)
        if not (nest.is_view or single or constant or scope.inlines(op)):
            raise Unsupported
        return self._nested(nest, subscript, scope)

    def _before_reshape(self, op: Operation, subscript: Subscript) -> Subscript:
        """A dimension that passes through whole keeps its axes, whatever its size is called there.

        Two ops may have different unknowns for one size, such as that of a concatenation.
        """
        shape = self.sizes.shape(op.operands[0])
        if "reassociation" in op.attributes and len(op.attributes["reassociation"]):
            groups = [[int(i) for i in group] for group in op.attributes["reassociation"]]
            if op.name == "tensor.expand_shape":
                return tuple(tuple(axis for i in x for axis in subscript[i]) for x in groups)
            parts = (
                _split(axes, [shape[i] for i in x])
                for axes, x in zip(subscript, groups, strict=True)
            )
            return tuple(dimension for part in parts for dimension in part)
        return subscript if op.name == "tensor.cast" else regrouped(leaves(*subscript), shape)

    def _nested(self, nest: Nest, subscript: Subscript, scope: Scope) -> Term:
        loops = self.loops(nest, subscript, scope.space)
        if nest.op.name in (QUANTIZE, DEQUANTIZE):
            inputs = range(len(nest.inputs))
            operands = [self.operand(nest, i, nest.subscript(i, loops), scope) for i in inputs]
            convert = _quantized if nest.op.name == QUANTIZE else _dequantized
            return convert(self.terms, nest.op, *operands)
        if not nest.reductions:
            return self.scalar(children(nest.op)[-1].operands[0], scope, nest, loops)
        if not nest.combiner:
            raise Unsupported
        axes = tuple(leaves(*(loops[loop] for loop in nest.reductions)))
        inner = replace(scope, space=scope.space if set(axes) <= set(leaves(scope.space)) else axes)
        term = self.scalar(nest.combiner[1], inner, nest, loops)
        reduced = self.terms.make(nest.combiner[0], term.type, term, axes=axes) if axes else term
        return self.started(nest, subscript, reduced, scope)

    def _step(
        self,
        value: IrValue,
        term_of: Callable[[IrValue], Term],
        loops: list[Dimension],
        scope: Scope,
    ) -> Term:
        op, element = maker(value), element_of(value)
        if isinstance(number := literal(value), int | float):
            return self.terms.number(number, element)
        if op is None or len(op.results) != 1:
            raise Unsupported
        if op.name == "linalg.index":
            return self.terms.make("index", element, axes=loops[int(op.attributes["dim"].value)])
        if op.name == "tensor.extract":
            table, *position = op.operands
            if self.sizes.count(table) == 1:
                return self.trace(table, ((),) * len(position), scope)
            indices = [term_of(x) for x in position]
            if not all(index.is_constant for index in indices):
                raise Unsupported
            if hasattr(contents := literal(table), "dtype"):
                return self.terms.make("gather", element, *indices, detail=contents)
            return self._lookup(table, indices)
        if not op.name.startswith(("arith.", "math.")):
            raise Unsupported
        predicate = op.attributes["predicate"].value if "predicate" in op.attributes else None
        return self.terms.make(op.name, element, *map(term_of, op.operands), detail=predicate)

    def _lookup(self, table: IrValue, indices: list[Term]) -> Term:
        """An element at computed positions, as a resize takes them. Vectors stay contiguous."""
        pairs = zip(indices, self.sizes.shape(table), strict=True)
        subscript = tuple(x.axes if x.op == "index" else (Axis(size),) for x, size in pairs)
        computed = {at[0]: x for at, x in zip(subscript, indices, strict=True) if x.op != "index"}
        read = self.trace(table, subscript, VIEWS)
        stored, terms = leaves(read.axes), self.terms
        outer = max((i + 1 for i, axis in enumerate(stored) if axis in computed), default=0)
        if read.tensor is None or any(axis.parts for axis in computed) or outer == len(stored):
            raise Unsupported
        offsets: list[Term] = []
        for i, axis in enumerate(stored[:outer]):
            index = computed.get(axis) or terms.make("index", "index", axes=(axis,))
            position = terms.make("arith.index_cast", "i64", index)
            offsets.append(terms.binary("mul", position, size_of(stored[i + 1 :])))
        return terms.make(
            "lookup", read.type, *offsets, axes=tuple(stored[outer:]), detail=read.tensor
        )

    def _softmax(self, op: Operation, subscript: Subscript, scope: Scope) -> Term:
        along, make = subscript[int(op.attributes["dimension"].value)], self.terms.make
        x = self.trace(op.operands[0], subscript, scope)
        below = self.terms.binary("sub", x, make("max", x.type, x, axes=along))
        weight = make("math.exp", x.type, below)
        return make("arith.divf", x.type, weight, make("sum", x.type, weight, axes=along))

    def _padded(self, op: Operation, subscript: Subscript, scope: Scope) -> Term:
        """`tensor.pad`, or a strided insertion into a tensor of one value."""
        source, inner = op.operands[0], list[Dimension]()
        if op.name == "tensor.pad":
            befores, spacings = integers(op, "static_low"), [1] * len(subscript)
            fill = self.scalar(children(op)[-1].operands[0], scope)
        else:
            befores, spacings = integers(op, "static_offsets"), integers(op, "static_strides")
            fill = self.trace(op.operands[1], subscript, scope)
        shape, padded = self.sizes.shape(source), self.sizes.shape(op.results[0])
        if len(shape) != len(padded) or min(*befores, *spacings) < 0 or fill.free_axes():
            raise Unsupported
        changes: dict[Axis, Padding] = {}
        for axis, dimension in enumerate(subscript):
            if shape[axis] != padded[axis]:
                if len(dimension) != 1 or dimension[0] not in self.paddings:
                    raise Unsupported
                position = self.bound_axis(op, axis, shape[axis])
                changes[dimension[0]] = Padding(position, befores[axis], spacings[axis])
                dimension = (position,)
            inner.append(dimension)
        inside = self.trace(source, tuple(inner), scope)
        self.paddings |= changes
        return self.terms.make("pad", inside.type, inside, fill) if changes else inside

    def _loop_size(self, nest: Nest, loop: int) -> int:
        for operand, dimensions in zip(nest.op.operands, nest.maps, strict=True):
            if {loop: 1} in dimensions:
                return self.sizes.shape(operand)[dimensions.index({loop: 1})]
        raise Unsupported

    def _reduced_axes(
        self, op: Operation, sizes: list[int], subscript: Subscript, space: Dimension
    ) -> Subscript:
        own = tuple((self.bound_axis(op, -1 - i, size),) for i, size in enumerate(sizes))
        taken = set(leaves(*subscript))
        unused = [axis for axis in leaves(space) if axis not in taken]
        return regrouped(unused, sizes) if size_of(unused) == size_of(leaves(*own)) else own


def _split(dimension: Dimension, shape: list[int]) -> Subscript:
    if sum(size != 1 for size in shape) == 1:
        return tuple(dimension if size != 1 else () for size in shape)
    return regrouped(dimension, shape)


def _quantized(terms: Terms, op: Operation, x: Term, scale: Term, *zero: Term) -> Term:
    if x.type != "f32" or scale.type != "f32":
        raise Unsupported
    whole = terms.make("math.roundeven", "f32", terms.make("arith.divf", "f32", x, scale))
    for point in zero:
        whole = terms.binary(
            "add", whole, terms.make("arith.sitofp", "f32", _zero(terms, op, point))
        )
    for name, bound in (("arith.maximumf", "quant_min"), ("arith.minimumf", "quant_max")):
        whole = terms.make(name, "f32", whole, terms.number(op.attributes[bound].value, "f32"))
    unsigned = "storage_unsigned" in op.attributes
    return terms.make(f"arith.fpto{'u' if unsigned else 's'}i", element_of(op.results[0]), whole)


def _dequantized(terms: Terms, op: Operation, x: Term, scale: Term, *zero: Term) -> Term:
    if scale.type != "f32" or element_of(op.results[0]) != "f32":
        raise Unsupported
    whole = _as_i32(terms, x, "input_unsigned" in op.attributes)
    for point in zero:
        whole = terms.binary("sub", whole, _zero(terms, op, point))
    return terms.binary("mul", terms.make("arith.sitofp", "f32", whole), scale)


def _zero(terms: Terms, op: Operation, point: Term) -> Term:
    return _as_i32(terms, point, "zp_unsigned" in op.attributes)


def _as_i32(terms: Terms, x: Term, unsigned: bool) -> Term:
    if x.type == "i64":
        return terms.make("arith.trunci", "i32", x)
    return x if x.type == "i32" else terms.make(f"arith.ext{'u' if unsigned else 's'}i", "i32", x)
