"""Removes the layers that change nothing, that repeat an earlier one, or that nothing needs."""

from collections import ChainMap
from collections.abc import Hashable, Iterable
from dataclasses import fields, replace
from typing import Any

from ..graph.contents import structure
from ..graph.layers import (
    Branch,
    Check,
    Concat,
    DataCheck,
    Graph,
    Kept,
    Layer,
    Nest,
    Pad,
    Reshape,
    Routine,
    While,
)
from ..graph.rewriting import Rewriter, sizes_in, with_bodies
from ..graph.sizes import symbols_of
from ..graph.values import Scalar, Value

_MOST_COMPARED_BYTES = 2**16


def simplify(graph: Graph) -> Graph:
    return prune(_Merger(Rewriter(), ChainMap()).merged(graph))


def prune(graph: Graph, needed_sizes: Iterable[str] = ()) -> Graph:
    """The graph less what neither an output nor a check follows from."""
    values, symbols, kept = set(graph.outputs), set(needed_sizes), list[Layer]()
    symbols |= symbols_of(*sizes_in(graph.outputs))
    for layer in reversed(graph.layers):
        has_effect = isinstance(layer, Check | DataCheck | Kept)
        if has_effect or values.intersection(layer.results) or symbols.intersection(layer.defines):
            last = symbols_of(layer.repeats) if isinstance(layer, While) else set[str]()
            kept.append(with_bodies(layer, lambda body, last=last: prune(body, last)))
            values.update(kept[-1].inputs)
            symbols |= symbols_of(*sizes_in(kept[-1]))
    return replace(graph, layers=tuple(reversed(kept)))


class _Merger:
    def __init__(self, rewrite: Rewriter, seen: ChainMap[Hashable, tuple[Value, ...]]) -> None:
        self._rewrite, self._seen, self._layers = rewrite, seen, list[Layer]()
        self._reshaped: dict[Value, Value] = {}

    def merged(self, graph: Graph) -> Graph:
        for layer in graph.layers:
            self._take(layer)
        return Graph(graph.inputs, tuple(self._layers), self._rewrite(graph.outputs))

    def _take(self, layer: Layer) -> None:
        if isinstance(layer, Branch) and isinstance(layer.condition, int):
            body = layer.then if layer.condition else layer.otherwise
            if not layer.defines:
                pairs = zip(layer.results, body.outputs, strict=True)
                for each in (*body.layers, *(Reshape(layer.name, (x,), y) for x, y in pairs)):
                    self._take(each)
                return
        for value in layer.inputs:
            self._share_constant(value)
        layer = with_bodies(self._rewrite(layer), self._merged_body)
        if isinstance(layer, Reshape) and layer.source in self._reshaped:
            layer = replace(layer, source=self._reshaped[layer.source])
        same = _unchanged(layer)
        if same is None and isinstance(layer, Nest | Reshape | Pad | Concat | Routine | DataCheck):
            key = (type(layer), *(_key(getattr(layer, x.name)) for x in fields(layer)[2:]))
            key += tuple((x.type, x.shape) for x in layer.results)
            same = self._seen.get(key)
            self._seen.setdefault(key, layer.results)
        if same is not None:
            self._rewrite.values.update(zip(layer.results, same, strict=True))
            return
        if isinstance(layer, Reshape):
            self._reshaped[layer.result] = layer.source
        self._layers.append(layer)

    def _merged_body(self, body: Graph) -> Graph:
        return _Merger(self._rewrite, self._seen.new_child()).merged(body)

    def _share_constant(self, value: Value) -> None:
        data = value.data
        if data is not None and data.nbytes <= _MOST_COMPARED_BYTES:
            key = (value.type, value.shape, data.tobytes())
            [self._rewrite.values[value]] = self._seen.setdefault(key, (value,))


def _unchanged(layer: Layer) -> tuple[Value, ...] | None:
    is_copy = isinstance(layer, Nest) and layer.is_copy
    keeps_shape = isinstance(layer, Reshape | Pad) and layer.source.shape == layer.result.shape
    return layer.inputs[:1] if is_copy or keeps_shape else None


def _key(field: Any) -> Hashable:
    return structure(field) if isinstance(field, Scalar) else field
