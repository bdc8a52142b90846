"""Attention: two matmuls around a softmax."""

from dataclasses import dataclass

from ....models.kernels.attention import Attention
from ....models.kernels.program import REDUCTIONS
from ...graph.layers import Layer, Nest
from ...graph.values import Value
from .axes import Axis, Subscript, Unsupported, fixed_size, leaves, ordered_like
from .kinds import is_elementwise
from .operands import Match, Operands
from .programs import ProgramWriter, merged_loops
from .terms import Term
from .tracing import VIEWS, Reach, Tracer

_UNEQUAL_OR_UNORDERED = (13, 14)


def _scales(layer: Layer) -> bool:
    """Whether it multiplies a tensor by a number of moderate size."""
    if not (isinstance(layer, Nest) and is_elementwise(layer) and layer.body.op == "arith.mulf"):
        return False
    tensor, factor = layer.body.args
    return tensor.op == "read" and factor.op == "number" and 2**-10 < abs(factor.detail) < 2**10


_SCALINGS = Reach(_scales)
"""PyTorch scales the keys, which would be a pass over the whole cache. We scale the scores."""


@dataclass(frozen=True)
class _Parts:
    queries: Term
    keys: Term
    values: Term
    scores: Term
    key_axes: list[Axis]
    masked_rows_are_zero: bool


def match_attention(
    tracer: Tracer, first: Nest, last: Nest, result: Value, subscript: Subscript, reach: Reach
) -> Match:
    """`first` gives the scores and `last` the sums of the values."""
    found: list[tuple[_Parts, Subscript]] = []

    def sums(at: Subscript) -> Term:
        found.append((_parts(tracer, first, last, at, reach), at))
        return tracer.started(
            last, at, tracer.terms.make("sums", "f32", axes=tuple(leaves(*at))), reach
        )

    given = Reach(reach.inlines, {last.result: sums})
    tracer.afresh(result, subscript, given)
    found.clear()
    epilogue = tracer.afresh(result, subscript, given)
    if len({tuple(leaves(*at)) for _, at in found}) != 1:
        raise Unsupported
    parts, at = found[0]
    if set(leaves(*at)) != set(leaves(*subscript)):
        raise Unsupported
    return _match(tracer, parts, leaves(*at), epilogue)


def _parts(tracer: Tracer, first: Nest, last: Nest, at: Subscript, reach: Reach) -> _Parts:
    factors: list[list[Term]] = []

    def scores(at: Subscript) -> Term:
        loops = tracer.loops(first, at)
        sums, pair = tracer.terms.make("sums", "f32", axes=tuple(leaves(*at))), list[Term]()
        for read in first.body.args:
            term = tracer.scalar(read, _SCALINGS, first, loops)
            while term.op == "arith.mulf" and term.args[1].op == "number":
                term, sums = term.args[0], tracer.terms.binary("mul", sums, term.args[1])
            pair.append(term)
        factors.append(pair)
        return tracer.started(first, at, sums, reach)

    if any(x.op != "read" or x.type != "f32" for nest in (first, last) for x in nest.body.args):
        raise Unsupported
    loops = tracer.loops(last, at)
    key_axes = tuple(axis for dimension in loops[last.result.rank :] for axis in dimension)
    values = tracer.scalar(last.body.args[1], VIEWS, last, loops)
    inner = Reach(reach.inlines, {first.result: scores}, key_axes)
    weights, zeroed = _without_nan_guard(tracer.scalar(last.body.args[0], inner, last, loops))
    score = _softmax_argument(weights, leaves(key_axes))
    if not factors:
        raise Unsupported
    queries, keys = sorted(factors[-1], key=lambda x: bool(x.free_axes() & set(leaves(key_axes))))
    return _Parts(queries, keys, values, score, leaves(key_axes), zeroed)


def _without_nan_guard(weights: Term) -> tuple[Term, bool]:
    """PyTorch replaces the NaN of a fully masked row by 0."""
    if weights.op == "arith.select" and weights.args[1].is_number(0):
        test, _, inner = weights.args
        is_nan = test.op == "arith.cmpf" and test.detail in _UNEQUAL_OR_UNORDERED
        if is_nan and test.args == (inner, inner):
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


def _match(tracer: Tracer, parts: _Parts, result: list[Axis], epilogue: Term) -> Match:
    in_queries, in_keys, in_values = (
        leaves(x.axes) for x in (parts.queries, parts.keys, parts.values)
    )
    keys = leaves(parts.key_axes)
    depth = [axis for axis in in_queries if axis not in result]
    value_depth = [axis for axis in result if axis not in in_queries]
    rows = [axis for axis in in_queries if axis in result]
    queries = [axis for axis in result if axis in rows and axis not in in_keys + in_values][-1:]
    heads = [axis for axis in rows if axis not in queries]
    loops = [*([axis] for axis in heads), queries, keys, depth, value_depth]

    operands, layouts = Operands(tracer.flow), dict[str, tuple[int, ...]]()
    query_order = [*rows, *depth]
    for name, term in (("queries", parts.queries), ("keys", parts.keys), ("values", parts.values)):
        stored = query_order if name == "queries" else leaves(term.axes)
        used = ordered_like((axes[0] for axes in loops if set(axes) & set(stored)), stored)
        layouts[name] = tuple(next(i for i, x in enumerate(loops) if first in x) for first in used)
        if term.op != "read" or term.is_constant:
            raise Unsupported
        operands.add(name, term, [axis for loop in layouts[name] for axis in loops[loop]])
    if any(x.op in REDUCTIONS for x in parts.scores.parts()) or not (depth and value_depth):
        raise Unsupported
    if set(value_depth) & {*in_keys, *parts.scores.free_axes()}:
        raise Unsupported
    scoring = ProgramWriter(operands, tracer.terms, [*loops[: len(heads)], keys, queries], "scores")
    writer = ProgramWriter(operands, tracer.terms, [*merged_loops([epilogue], rows), value_depth])
    kernel = Attention(
        heads=tuple(operands.extent([axis]) for axis in heads),
        queries=operands.extent(queries),
        keys=operands.extent(keys),
        depth=fixed_size(depth),
        value_depth=fixed_size(value_depth),
        query_layout=layouts["queries"],
        key_layout=layouts["keys"],
        value_layout=layouts["values"],
        scores=scoring.program(parts.scores),
        masked_rows_are_zero=parts.masked_rows_are_zero,
        epilogue=writer.program(epilogue),
    )
    return Match(kernel, operands, rows + value_depth)
