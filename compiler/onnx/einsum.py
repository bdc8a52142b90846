"""Einsum, as products of two operands at a time from left to right."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..graph.builder import Builder, Point
from ..graph.moves import broadcast_shape, stretched
from ..graph.sizes import Size
from ..graph.values import Scalar, Value
from .node import Node, Operator

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    value: Value
    labels: Sequence[str]
    """One for each axis: a letter, or for an axis of the ellipsis its distance from its end."""


def _einsum(node: Node) -> Value:
    build, operands = node.build, node.inputs()
    left, arrow, right = node.attribute("equation").replace(" ", "").partition("->")
    node.require(left.count(",") + 1 == len(operands), "its equation needs a term for each input")
    given = [
        _Factor(x, _labels(node, term, x.rank - sum(map(str.isalpha, term))))
        for x, term in zip(operands, left.split(","), strict=True)
    ]
    node.require(all(len(x.labels) == x.value.rank for x in given), "a term does not fit its input")
    uses = Counter(label for x in given for label in x.labels)
    once = "".join(sorted(x for x in uses if x.isalpha() and uses[x] == 1))
    wanted = _labels(node, right if arrow else f"...{once}", sum(map(str.isdigit, uses)))
    is_valid = len(set(wanted) & set(uses)) == len(wanted)
    node.require(is_valid, "its result repeats a letter, or has one that no input has")

    extents = {label: _extent(build, given, label) for label in uses}
    factors = [_Factor(stretched(build, x, [extents[i] for i in own]), own) for x, own in given]
    total, rest = factors[0], factors[1:]
    while rest:
        factor, *rest = rest
        later = [*wanted, *(label for x in rest for label in x.labels)]
        pair = [
            _contracted(build, [x], _among(x.labels, [*later, *other.labels]), extents)
            for x, other in ((total, factor), (factor, total))
        ]
        kept = _among([*total.labels, *factor.labels], later) if rest else wanted
        total = _contracted(build, pair, kept, extents)
    return _contracted(build, [total], wanted, extents).value


def _labels(node: Node, term: str, hidden: int) -> list[str]:
    """An ellipsis stands for `hidden` axes."""
    parts = _TERM.fullmatch(term)
    node.require(parts is not None, f"its equation has the malformed term {term!r}")
    assert parts
    return [*parts[1], *map(str, range(hidden if parts[2] else 0, 0, -1)), *parts[3]]


def _extent(build: Builder, factors: Sequence[_Factor], label: str) -> Size:
    """A label's sizes broadcast between inputs, and must be equal within one."""
    found = [
        build.same(*own, message="it takes a diagonal of axes that differ")
        for x, labels in factors
        if (own := [size for size, name in zip(x.shape, labels, strict=True) if name == label])
    ]
    return broadcast_shape(build, *([size] for size in found))[0]


def _among(labels: Sequence[str], others: Sequence[str]) -> list[str]:
    return [label for label in dict.fromkeys(labels) if label in others]


def _contracted(
    build: Builder, factors: Sequence[_Factor], kept: Sequence[str], extents: Mapping[str, Size]
) -> _Factor:
    """One factor, or the product of two, summed over the labels that are not kept."""
    summed = list(dict.fromkeys(label for x in factors for label in x.labels if label not in kept))

    def term(at: Point, over: Point) -> Scalar:
        place = dict(zip([*kept, *summed], [*at, *over], strict=True))
        first, *others = (x.at(*(place[label] for label in labels)) for x, labels in factors)
        return first * others[0] if others else first

    shape = [extents[label] for label in kept]
    if not summed:
        return _Factor(build.compute(shape, lambda *at: term(at, ())), kept)
    return _Factor(build.reduce("sum", shape, [extents[label] for label in summed], term), kept)


OPERATORS: dict[str, Operator] = {"Einsum": _einsum}
