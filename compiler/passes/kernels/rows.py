"""Reductions along rows or columns, and formulas alone."""

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

from ....models.kernels.columns import Columns
from ....models.kernels.program import REDUCTIONS, Reduction
from ....models.kernels.rows import Rows
from ...graph.values import Value
from .axes import Axis, Subscript, Unsupported, leaves, ordered_like, size_of
from .operands import Match, Operands
from .programs import ProgramWriter, merged_loops
from .terms import Term
from .tracing import Reach, Tracer

# Shorter rows leave most lanes empty.
_LEAST_COLUMNS = 8
_AMPLE_COLUMNS = 64


def match_rows(tracer: Tracer, result: Value, subscript: Subscript, reach: Reach) -> Match:
    space = tuple(axis for dimension in subscript for axis in dimension)
    term = tracer.settled(result, subscript, Reach(reach.inlines, space=space))
    stored, axes = _stored_order(tracer, term), leaves(*subscript)
    reductions = [x for x in term.parts() if x.op in REDUCTIONS]
    if not reductions:
        columns = _columns(tracer, term, axes)
    else:
        reduced = leaves(reductions[0].axes)
        kept = [axis for axis in axes if axis not in reduced]
        innermost = list(takewhile(kept.__contains__, reversed(stored)))
        columns = ordered_like(reduced, stored)
        is_even = len(merged_loops([term], columns)) == 1
        if tracer.flow.typical(size_of(innermost)) >= _LEAST_COLUMNS or not is_even:
            return _match_columns(tracer, term, reductions, axes)
    rows = _around(axes, columns, stored)
    varies = set(columns) <= set(axes)
    if set(axes) != {*rows, *columns * varies}:
        raise Unsupported
    return _match(tracer, [term], rows, columns, varies)


def match_extremes(tracer: Tracer, value: Value, subscript: Subscript, reach: Reach) -> Match:
    """The maximum and the minimum of each row of a tensor, in the order in which it is stored."""
    term, axes = tracer.settled(value, subscript, reach), leaves(*subscript)
    columns = _columns(tracer, term, axes)
    both = [tracer.terms.make(x, term.type, term, axes=tuple(columns)) for x in ("max", "min")]
    return _match(tracer, both, _around(axes, columns, _stored_order(tracer, term)), columns, False)


def _match(
    tracer: Tracer, terms: list[Term], rows: list[Axis], columns: list[Axis], varies: bool
) -> Match:
    operands = Operands(tracer.flow)
    writer = ProgramWriter(operands, tracer.terms, [*merged_loops(terms, rows), columns])
    program = writer.program(*terms, spread=varies)
    return Match(Rows(program=program), operands, rows + columns * varies)


def _match_columns(tracer: Tracer, term: Term, reductions: list[Term], axes: list[Axis]) -> Match:
    """A reduction that is not along the innermost axes, such as a channels-last image's mean."""
    reduction, *others = reductions
    source, stored = reduction.args[0], _stored_order(tracer, term)
    if others or set(axes) & set(leaves(reduction.axes)):
        raise Unsupported
    *rows, columns = merged_loops([term], ordered_like(axes, stored))
    reduced = merged_loops([source], ordered_like(leaves(reduction.axes), stored))
    operands, rows = Operands(tracer.flow), rows or [[]]
    terms = ProgramWriter(operands, tracer.terms, [*rows, *reduced, columns], "terms")
    epilogue = ProgramWriter(operands, tracer.terms, [*rows, columns])
    epilogue.take_from_kernel(reduction)
    kernel = Columns(
        reduction=cast(Reduction, reduction.op),
        reduced_loops=len(reduced),
        terms=terms.program(source),
        epilogue=epilogue.program(term),
    )
    return Match(kernel, operands, leaves(*rows, columns))


def _stored_order(tracer: Tracer, term: Term) -> list[Axis]:
    """That of the largest run-time tensor, which the kernel then reads without a transpose.

    A table that the kernel looks rows up in counts too, if nothing else is as large.
    """
    reads = [x for x in term.parts() if x.tensor is not None or x.op == "element"]
    largest = max(
        reads,
        key=lambda x: (len(leaves(x.axes)), tracer.flow.typical(size_of(x.axes)), x.op == "read"),
        default=None,
    )
    return leaves(largest.axes) if largest else []


def _around(axes: list[Axis], columns: Sequence[Axis], stored: list[Axis]) -> list[Axis]:
    return [axis for axis in _in_order(axes, stored) if axis not in columns]


def _in_order(axes: list[Axis], stored: list[Axis]) -> list[Axis]:
    """As stored. An axis that is only broadcast follows the one that it follows in the result."""
    ordered = [axis for axis in stored if axis in axes]
    for place, axis in enumerate(axes):
        if axis not in ordered:
            ordered.insert(ordered.index(axes[place - 1]) + 1 if place else 0, axis)
    return ordered


def _columns(tracer: Tracer, term: Term, axes: list[Axis]) -> list[Axis]:
    """The innermost axes along which every operand moves evenly, but no more than needed."""
    columns = merged_loops([term], _in_order(axes, _stored_order(tracer, term)))[-1]
    while tracer.flow.typical(size_of(columns[1:])) >= _AMPLE_COLUMNS:
        columns = columns[1:]
    return columns
