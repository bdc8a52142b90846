"""Attention: as two matmuls around a softmax, or as IREE's own op."""

from dataclasses import dataclass
from math import inf

from ....models.kernels.attention import Attention
from ...iree.mlir import IrValue
from .axes import Axis, Subscript, Unsupported, leaves, ordered_like, size_of
from .layer import Layer, Operands, ProgramWriter, merged_loops, require_fixed
from .nests import Nest, element_of
from .terms import Term
from .tracing import VIEWS, Scope, Tracer

_UNEQUAL_OR_UNORDERED = (13, 14)


@dataclass(frozen=True)
class _Parts:
    queries: Term
    keys: Term
    values: Term
    scores: Term
    key_axes: list[Axis]
    masked_rows_are_zero: bool = False


def attention_layer(
    tracer: Tracer, first: Nest, last: Nest, result: IrValue, subscript: Subscript, scope: Scope
) -> Layer:
    """`first` gives the scores and `last` the sums of the values. IREE's op is both."""
    found: list[tuple[_Parts, Subscript]] = []

    def sums(at: Subscript) -> Term:
        parts = (
            _own_op(tracer, last, at) if first is last else _unfused(tracer, first, last, at, scope)
        )
        found.append((parts, at))
        total = tracer.terms.make("sums", "f32", axes=tuple(leaves(*at)))
        if first is not last:
            return tracer.started(last, at, total, scope)
        element = element_of(last.op.results[0])
        return total if element == "f32" else tracer.terms.make("arith.truncf", element, total)

    given = Scope(scope.inlines, {last.op.results[0]: sums})
    tracer.afresh(result, subscript, given)
    found.clear()
    epilogue = tracer.afresh(result, subscript, given)
    if len({tuple(leaves(*at)) for _, at in found}) != 1:
        raise Unsupported
    parts, at = found[0]
    if set(leaves(*at)) != set(leaves(*subscript)):
        raise Unsupported
    return _layer(tracer, parts, leaves(*at), epilogue)


def _unfused(tracer: Tracer, first: Nest, last: Nest, at: Subscript, scope: Scope) -> _Parts:
    factors: list[tuple[Term, ...]] = []

    def scores(at: Subscript) -> Term:
        loops, plain = tracer.loops(first, at), VIEWS
        factors.append(
            tuple(tracer.operand(first, i, first.subscript(i, loops), plain) for i in (0, 1))
        )
        return tracer.started(
            first, at, tracer.terms.make("sums", "f32", axes=tuple(leaves(*at))), scope
        )

    if any(nest.body != ["arith.mulf", "arith.addf"] for nest in (first, last)):
        raise Unsupported
    loops = tracer.loops(last, at)
    key_axes = tuple(axis for loop in last.reductions for axis in loops[loop])
    values = tracer.operand(last, 1, last.subscript(1, loops), VIEWS)
    inner = Scope(scope.inlines, {first.op.results[0]: scores}, key_axes)
    weights = tracer.operand(last, 0, last.subscript(0, loops), inner)
    weights, zeroed = _without_nan_guard(weights)
    score = _softmax_argument(weights, leaves(key_axes))
    if not factors or any(x.type != "f32" for x in (*factors[-1], values)):
        raise Unsupported
    queries, keys = sorted(factors[-1], key=lambda x: bool(x.free_axes() & set(leaves(key_axes))))
    return _Parts(queries, keys, values, score, leaves(key_axes), zeroed)


def _without_nan_guard(weights: Term) -> tuple[Term, bool]:
    """PyTorch replaces the NaN of a fully masked row by 0."""
    if weights.op == "arith.select" and weights.args[1].is_number(0):
        test, _, inner = weights.args
        if (
            test.op == "arith.cmpf"
            and test.detail in _UNEQUAL_OR_UNORDERED
            and test.args == (inner, inner)
        ):
            return inner, True
    return weights, False


def _softmax_argument(weights: Term, axes: list[Axis]) -> Term:
    if weights.op == "arith.divf":
        power, total = weights.args
        if power.op == "exp-nonpositive" and total.op == "sum" and total.args == (power,):
            score, maximum = power.args[0].args
            if leaves(total.axes) == leaves(maximum.axes) == axes:
                return score
    raise Unsupported


def _own_op(tracer: Tracer, nest: Nest, at: Subscript) -> _Parts:
    terms, loops = tracer.terms, tracer.loops(nest, at)
    queries, keys, values, scale, *masks = (
        tracer.operand(nest, i, nest.subscript(i, loops), VIEWS) for i in range(len(nest.inputs))
    )
    reduced = leaves(*(loops[loop] for loop in nest.reductions))
    if nest.body or element_of(nest.op.results[0]) == "f64":
        raise Unsupported

    def as_f32(x: Term) -> Term:
        return x if x.type == "f32" else terms.make("arith.extf", "f32", x)

    depth = queries.free_axes() & keys.free_axes() & set(reduced)
    axes = tuple((queries.free_axes() | keys.free_axes()) - depth)
    scores = terms.binary("mul", terms.make("sums", "f32", axes=axes), as_f32(scale))
    for mask in masks:
        if mask.type == "i1":
            scores = terms.make("arith.select", "f32", mask, scores, terms.number(-inf, "f32"))
        elif not mask.type.startswith("i"):
            scores = terms.binary("add", scores, as_f32(mask))
        else:
            raise Unsupported
    return _Parts(
        queries, keys, values, scores, [x for x in reduced if x not in depth], bool(masks)
    )


def _layer(tracer: Tracer, parts: _Parts, result: list[Axis], epilogue: Term) -> Layer:
    in_queries, in_keys, in_values = (
        leaves(x.axes) for x in (parts.queries, parts.keys, parts.values)
    )
    keys = leaves(parts.key_axes)
    depth = require_fixed([axis for axis in in_queries if axis not in result])
    value_depth = require_fixed([axis for axis in result if axis not in in_queries])
    rows = [axis for axis in in_queries if axis in result]
    queries = [axis for axis in result if axis in rows and axis not in in_keys + in_values][-1:]
    heads = [axis for axis in rows if axis not in queries]
    loops = [*([axis] for axis in heads), queries, keys, depth, value_depth]

    operands, layouts = Operands(tracer), dict[str, tuple[int, ...]]()
    query_order = [*rows, *depth]
    for name, term in (("queries", parts.queries), ("keys", parts.keys), ("values", parts.values)):
        stored = query_order if name == "queries" else leaves(term.axes)
        used = ordered_like((axes[0] for axes in loops if set(axes) & set(stored)), stored)
        layouts[name] = tuple(next(i for i, x in enumerate(loops) if first in x) for first in used)
        if term.op != "read" or term.is_constant:
            raise Unsupported
        operands.add(name, term, [axis for loop in layouts[name] for axis in loops[loop]], "f32")
    if not (depth and value_depth) or set(value_depth) & (set(in_keys) | _fused_axes(parts.scores)):
        raise Unsupported
    scoring = ProgramWriter(operands, [*loops[: len(heads)], keys, queries], "scores")
    writer = ProgramWriter(operands, [*merged_loops([epilogue], rows), value_depth])
    kernel = Attention(
        heads=tuple(operands.extent([axis]) for axis in heads),
        queries=operands.extent(queries),
        keys=operands.extent(keys),
        depth=size_of(depth),
        value_depth=size_of(value_depth),
        query_layout=layouts["queries"],
        key_layout=layouts["keys"],
        value_layout=layouts["values"],
        scores=scoring.program(parts.scores),
        masked_rows_are_zero=parts.masked_rows_are_zero,
        epilogue=writer.program(epilogue),
    )
    return Layer(kernel, operands, rows + value_depth)


def _fused_axes(scores: Term) -> set[Axis]:
    if any(x.op in ("sum", "max", "min") for x in scores.parts()):
        raise Unsupported
    return scores.free_axes()
