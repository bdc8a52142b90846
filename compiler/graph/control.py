"""Builds branches and loops."""

from collections.abc import Callable, Sequence

from . import sizes
from .builder import Builder, Invalid
from .layers import Branch, While
from .sizes import Size, symbols_of
from .values import Value

Body = Callable[[Builder], Sequence[Value]]
Step = Callable[[Builder, Size, Sequence[Value]], tuple[Size, Sequence[Value]]]
"""From the counter and the carried values to whether the loop goes on, and their next values."""


class RanksDiffer(Exception):
    """The two sides of a branch give results of different ranks, which no value can stand for."""

    def __init__(self, condition: Size, of_single_numbers: bool) -> None:
        self.condition, self.of_single_numbers = condition, of_single_numbers


def branch(build: Builder, condition: Size, then: Body, otherwise: Body) -> Sequence[Value]:
    """If one side is invalid, the other takes the branch's place, and a call must choose it."""
    if isinstance(condition, int):
        return (then if condition else otherwise)(build)
    name, sides = build.name, list[tuple[Builder, Sequence[Value]]]()
    for body, other, avoids in ((then, otherwise, 1 - condition), (otherwise, then, condition)):
        try:
            sides.append((inner := Builder(build), body(inner)))
        except Invalid as error:
            build.name = error.layer
            build.require(avoids, error.message)
            if not sides:
                return other(build)
            build.adopt(sides[0][0])
            return sides[0][1]
    pairs = list(zip(sides[0][1], sides[1][1], strict=True))
    if differing := [x for a, b in pairs if a.rank != b.rank for x in (a, b)]:
        raise RanksDiffer(condition, all(x.count == 1 for x in differing))
    build.require(int(all(a.type == b.type for a, b in pairs)), "its branches differ in type")
    graphs = [inner.graph((), outputs) for inner, outputs in sides]
    inside = {name for graph in graphs for layer in graph.layers for name in layer.defines}

    def size(a: Size, b: Size) -> Size:
        return build.new_symbol() if symbols_of(a, b) & inside else sizes.choose(condition, a, b)

    results = tuple(Value(a.type, tuple(map(size, a.shape, b.shape))) for a, b in pairs)
    known = symbols_of(condition, *(n for pair in pairs for x in pair for n in x.shape))
    new = symbols_of(*(n for x in results for n in x.shape)) - known
    return build.add(Branch(name, results, condition, *graphs, defines=tuple(sorted(new))))


def loop(build: Builder, enters: Size, initial: Sequence[Value], step: Step) -> Sequence[Value]:
    """A carried value may change its sizes, but neither its rank nor its type."""
    if enters == 0:
        return initial
    name, counter = build.name, build.new_symbol()
    varying: set[tuple[int, int]] = set()

    def like_initial() -> tuple[Value, ...]:
        return tuple(
            Value(
                x.type,
                tuple(
                    build.new_symbol() if (i, axis) in varying else n
                    for axis, n in enumerate(x.shape)
                ),
            )
            for i, x in enumerate(initial)
        )

    while True:
        inner, carried = Builder(build), like_initial()
        repeats, following = step(inner, counter, carried)
        pairs = list(zip(carried, following, strict=True))
        alike = all((a.type, a.rank) == (b.type, b.rank) for a, b in pairs)
        build.require(int(alike), "a value that it carries changes its type or its rank")
        changed = {
            (i, x)
            for i, (a, b) in enumerate(pairs)
            for x in range(a.rank)
            if a.shape[x] != b.shape[x]
        }
        if changed <= varying:
            body = inner.graph(carried, following)
            results = like_initial()
            new = tuple(sorted(symbols_of(*(results[i].shape[axis] for i, axis in varying))))
            return build.add(
                While(
                    name, results, enters, tuple(initial), str(counter), body, repeats, defines=new
                )
            )
        varying |= changed
