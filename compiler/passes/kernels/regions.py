"""Divides a graph's layers among kernels. A region is an anchor and the layers that follow it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from ...graph.layers import Layer, Nest
from ...graph.sizes import product
from ...graph.values import Value
from .kinds import (
    REDUCTION_OF,
    Flow,
    factors,
    is_elementwise,
    is_lookup,
    is_view,
    window_axes,
)

Joins = Callable[[Layer], bool]
_MOST_LAYERS = 48


@dataclass(frozen=True)
class Region:
    kind: Literal["product", "attention", "rows", "extremes"]
    layers: list[Layer]
    """In program order. Other layers use the result of the last one alone, except for extremes."""
    second_anchor: Nest | None = None
    """Attention's product with the values."""

    @property
    def result(self) -> Value:
        return self.layers[-1].result


class Regions:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.claimed: set[Layer] = set()

    def starting_at(self, layer: Layer) -> list[Region]:
        """Those that a reduction could be the anchor of, the most ambitious first."""
        flow = self._flow
        if not isinstance(layer, Nest) or layer.combiner not in REDUCTION_OF:
            return []
        if flow.is_constant(layer.result):
            return []
        alone: list[Layer] = [layer]
        count = layer.result.count
        fused = self._grown(layer, lambda x: _is_pointwise(x) and x.result.count == count)
        if self._is_product(layer):
            attention = [] if window_axes(layer) else self._attention(layer)
            products = [Region("product", x) for x in (fused, alone)]
            return _distinct([*attention, *products, Region("rows", alone)])
        rows = [
            Region("rows", x) for x in (self._grown(layer, self._joins_rows(layer)), fused, alone)
        ]
        return _distinct([*self._extremes(layer), *rows])

    def _is_product(self, nest: Nest) -> bool:
        """With a matrix that cannot be packed, a matvec is a sum along each of its rows."""
        if window_axes(nest) or not (pair := factors(nest)):
            return bool(window_axes(nest))
        reduced = {i for i in range(nest.result.rank, len(nest.loops)) if nest.loops[i] != 1}
        loops = [[x for x in nest.plain_loops(read) or () if x is not None] for read in pair]
        for matrix, vector, read in ((*loops, pair[0]), (*loops[::-1], pair[1])):
            along_rows = set(vector) == reduced == set(matrix[-1:])
            if along_rows and nest.result.type == "f32" and not self._flow.is_constant(read.detail):
                return False
        return bool(reduced)

    def _attention(self, first: Nest) -> list[Region]:
        count = first.result.count

        def joins(layer: Layer) -> bool:
            reduces = isinstance(layer, Nest) and layer.combiner is not None and not factors(layer)
            return (reduces and layer.inputs[0].count == count) or _is_pointwise(layer)

        *_, steps = self._prefixes(first, joins)
        following = self._flow.users(steps[-1]) or []
        last = following[0] if len(following) == 1 else None
        softens = any(isinstance(x, Nest) and x.combiner for x in steps[1:])
        if not (softens and isinstance(last, Nest) and factors(last) and not window_axes(last)):
            return []
        fused = self._grown(
            last, lambda x: _is_pointwise(x) and x.result.count == last.result.count
        )
        return [Region("attention", steps + x, last) for x in (fused, [last])]

    def _extremes(self, nest: Nest) -> list[Region]:
        """The maximum and the minimum of a whole tensor, as dynamic quantization takes them."""
        whole = {
            REDUCTION_OF.get(user.combiner or ""): user
            for user in self._flow.users_of(nest.inputs[0] if nest.inputs else nest.result)
            if isinstance(user, Nest) and user.body.op == "read" and user.result.count == 1
            if user.result.type == "f32" and user.plain_loops(user.body) is not None
            if user.start is not None and abs(user.start.detail or 0) == float("inf")
        }
        pair: list[Layer] = [whole[kind] for kind in ("max", "min") if kind in whole]
        if len(pair) < 2 or nest not in pair or self.claimed.intersection(pair):
            return []
        return [Region("extremes", sorted(pair, key=self._flow.position.__getitem__))]

    def _joins_rows(self, anchor: Nest) -> Joins:
        rows, whole = anchor.result.count, product(anchor.loops)

        def joins(layer: Layer) -> bool:
            if not isinstance(layer, Nest) or layer.combiner is None:
                return _is_pointwise(layer) and layer.result.count in (whole, rows)
            alike = (product(layer.loops), layer.result.count) == (whole, rows)
            plain = layer.combiner in REDUCTION_OF and not self._is_product(layer)
            return alike and plain and not self._extremes(layer)

        return joins

    def _grown(self, anchor: Layer, joins: Joins) -> list[Layer]:
        """The longest run that ends in arithmetic. If some end in bytes, the longest of those:
        the layers that follow take bytes as they are."""
        runs = [x for x in self._prefixes(anchor, joins) if x[-1] is anchor or not is_view(x[-1])]
        return ([x for x in runs if x[-1].result.type in ("i8", "u8")] or runs)[-1]

    def _prefixes(self, anchor: Layer, joins: Joins) -> Iterator[list[Layer]]:
        """Ever longer runs from the anchor, of which only the last layer has users outside."""
        run = [anchor]
        waiting: dict[Layer, list[Layer]] = {}
        yield [anchor]
        while len(run) < _MOST_LAYERS and (users := self._flow.users(run[-1])):
            waiting[run[-1]] = users
            layer = self._earliest(x for each in waiting.values() for x in each)
            if layer in self.claimed or not joins(layer):
                return
            run.append(layer)
            waiting = _without(layer, waiting)
            if not waiting:
                yield list(run)

    def _earliest(self, layers: Iterable[Layer]) -> Layer:
        return min(layers, key=self._flow.position.__getitem__)


def _without(user: Layer, users: dict[Layer, list[Layer]]) -> dict[Layer, list[Layer]]:
    """The layers that have other users, with those."""
    others = {x: [y for y in each if y is not user] for x, each in users.items()}
    return {x: each for x, each in others.items() if each}


def _is_pointwise(layer: Layer) -> bool:
    return is_view(layer) or is_elementwise(layer) or is_lookup(layer)


def _distinct(regions: list[Region]) -> list[Region]:
    return list({(x.kind, len(x.layers)): x for x in regions}.values())
