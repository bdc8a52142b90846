"""Reductions along rows, and elementwise ops alone."""

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.program import REDUCTIONS
from ....models.kernels.rows import Rows
from ....models.kernels.windows import Window
from ...iree.mlir import IrValue
from .axes import Axis, Subscript, Unsupported, leaves, ordered_like, size_of
from .layer import Layer, Operands, ProgramWriter, merged_loops
from .sizes import is_fixed
from .terms import Term
from .tracing import Scope, Tracer

# Shorter rows leave most lanes empty.
_LEAST_COLUMNS = 8
_AMPLE_COLUMNS = 64


def rows_layer(tracer: Tracer, result: IrValue, subscript: Subscript, scope: Scope) -> Layer:
    space = tuple(axis for dimension in subscript for axis in dimension)
    term = tracer.settled(result, subscript, Scope(scope.inlines, space=space))
    stored, axes = _stored_order(term), leaves(*subscript)
    reduction = next((x for x in term.parts() if x.op in REDUCTIONS), None)
    if reduction and (pooled := _pooled(tracer, term, reduction, axes)):
        return pooled
    columns = ordered_like(leaves(reduction.axes), stored) if reduction else _columns(term, axes)
    rows = ordered_like((axis for axis in axes if axis not in columns), stored)
    varies = bool(term.free_axes() & set(columns))
    if term.op == "read" or set(axes) != {*rows, *columns * varies}:
        raise Unsupported
    return _layer(tracer, [term], rows, columns, rows + columns * varies)


def _pooled(tracer: Tracer, term: Term, reduction: Term, axes: list[Axis]) -> Layer | None:
    """A reduction that is not along the innermost axes, such as a channels-last image's mean."""
    source, reduced = reduction.args[0], leaves(reduction.axes)
    stored = leaves(source.axes)
    plain = source.op == "read" and source.type == "f32" and reduction.op != "min"
    if not plain or set(stored) != {*axes, *reduced} or set(axes) & set(reduced):
        return None
    first = min(map(stored.index, reduced))
    images, channels = stored[:first], stored[first + len(reduced) :]
    if set(channels) & set(reduced) or not channels or not is_fixed(size_of(stored[first:])):
        return None
    operands, count = Operands(tracer), size_of(reduced)
    operands.add("image", source, stored)
    writer = ProgramWriter(operands, [*merged_loops([term], images), channels])
    writer.take_from_kernel(reduction)
    kernel = Channelwise(
        operation="sum" if reduction.op == "sum" else "max",
        images=operands.extent(images),
        channels=size_of(channels),
        windows=(Window(inputs=1, outputs=1, taps=1), Window(inputs=count, outputs=1, taps=count)),
        epilogue=writer.program(term),
    )
    return Layer(kernel, operands, images + channels)


def extremes_layer(tracer: Tracer, tensor: IrValue, subscript: Subscript, scope: Scope) -> Layer:
    """The maximum and the minimum of each row of a tensor, in the order in which it is stored."""
    term = tracer.settled(tensor, subscript, scope)
    columns = _columns(term, leaves(*subscript))
    rows = ordered_like((x for x in leaves(*subscript) if x not in columns), _stored_order(term))
    both = [tracer.terms.make(x, term.type, term, axes=tuple(columns)) for x in ("max", "min")]
    return _layer(tracer, both, rows, columns, rows)


def _layer(
    tracer: Tracer, terms: list[Term], rows: list[Axis], columns: list[Axis], order: list[Axis]
) -> Layer:
    if size_of(columns) < _LEAST_COLUMNS:
        raise Unsupported
    operands = Operands(tracer)
    program = ProgramWriter(operands, [*merged_loops(terms, rows), columns]).program(*terms)
    return Layer(Rows(program=program), operands, order)


def _stored_order(term: Term) -> list[Axis]:
    """That of the largest run-time tensor, which the kernel then reads without a transpose."""
    reads = [leaves(x.axes) for x in term.parts() if x.tensor is not None]
    return max(reads, key=size_of, default=list[Axis]())


def _columns(term: Term, axes: list[Axis]) -> list[Axis]:
    """The innermost axes that every operand has whole or not at all, but no more than needed."""
    columns = merged_loops([term], ordered_like(axes, _stored_order(term)))[-1]
    while size_of(columns[1:]) >= _AMPLE_COLUMNS:
        columns = columns[1:]
    return columns
