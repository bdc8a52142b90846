"""Turns the checks of data into one number, read at the end, so that the host waits once."""

from dataclasses import replace
from itertools import count

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.layers import DataCheck, Graph
from ..graph.rewriting import with_bodies
from ..graph.values import Scalar, lift, select

_CHECKS_A_LAYER = 12


def defer_data_checks(graph: Graph) -> Graph:
    numbers = count()

    def deferred(graph: Graph) -> Graph:
        checks = [x for x in graph.layers if isinstance(x, DataCheck)]
        layers = [with_bodies(x, deferred) for x in graph.layers if not isinstance(x, DataCheck)]
        if checks:
            layers += _checked_together(checks, f"failed{next(numbers)}.").layers
        return replace(graph, layers=tuple(layers))

    return deferred(graph)


def _checked_together(checks: list[DataCheck], prefix: str) -> Builder:
    """The number is that of the first check that fails, counted from 1."""
    build, first = Builder(prefix=prefix), lift(0, "i32")
    for number, check in reversed(list(enumerate(checks, 1))):
        build.name = check.name
        first = select(check.holds.at(), first, lift(number, "i32"))
        if number % _CHECKS_A_LAYER == 1:
            first = _stored(build, first)
    failed = build.measure(first, 0, len(checks))
    for number, check in enumerate(checks, 1):
        build.name = check.name
        build.require(1 - sizes.equal(failed, number), check.message)
    return build


def _stored(build: Builder, scalar: Scalar) -> Scalar:
    """The same, read from a layer of its own."""
    return build.compute((), lambda: scalar).at()
