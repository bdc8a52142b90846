"""Stores a decoder's f32 weights in 16 bits, where that changes none of them.

Most language models are trained in bf16 or f16 and only exported in f32. A next token waits for its
weights, and so takes about half as long. Other models would spend more on widening than they save.
"""

from dataclasses import replace

import numpy as np

from ..graph.elements import DTYPES, Array, type_of
from ..graph.layers import Graph, Layer, Nest
from ..graph.rewriting import with_bodies
from ..graph.values import Scalar, Value, rebuilt
from .kernels.appends import grows_cache
from .kernels.kinds import Flow, window_axes

_LEAST_BYTES = 2**16
_CHUNK = 2**16


def narrow_weights(graph: Graph) -> Graph:
    return _Narrower().narrowed(graph) if _is_decoder(graph, None) else graph


def _is_decoder(graph: Graph, around: Flow | None) -> bool:
    flow = Flow(graph, lambda _: 1, around)
    return any(
        grows_cache(flow, x) or any(_is_decoder(body, flow) for body in x.bodies)
        for x in graph.layers
    )


class _Narrower:
    def __init__(self) -> None:
        self._values: dict[Value, Value | None] = {}
        self._memory: dict[tuple[int, int], Array | None] = {}
        """By address and size, so that tied weights stay tied."""

    def narrowed(self, graph: Graph) -> Graph:
        return replace(graph, layers=tuple(map(self._layer, graph.layers)))

    def _layer(self, layer: Layer) -> Layer:
        if isinstance(layer, Nest) and not window_axes(layer):
            is_changed = any(self._narrow(x) for x in layer.inputs)
            return replace(layer, body=rebuilt(layer.body, self._leaf)) if is_changed else layer
        return with_bodies(layer, self.narrowed)

    def _leaf(self, leaf: Scalar, args: list[Scalar]) -> Scalar:
        if leaf.op != "read":
            return leaf
        return (self._narrow(leaf.detail) or leaf.detail).at(*args).to(leaf.type)

    def _narrow(self, value: Value) -> Value | None:
        if value not in self._values:
            is_large = value.data is not None and value.data.nbytes >= _LEAST_BYTES
            data = self._array(np.asarray(value.data)) if is_large and value.type == "f32" else None
            kind = None if data is None else type_of(data.dtype)
            self._values[value] = kind and Value(kind, value.shape, data)
        return self._values[value]

    def _array(self, array: Array) -> Array | None:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if not (dense := array.transpose(order)).flags.c_contiguous:
            return None
        if (key := (dense.ctypes.data, dense.size)) not in self._memory:
            self._memory[key] = _in_16_bits(dense.reshape(-1))
        flat = self._memory[key]
        return None if flat is None else flat.reshape(dense.shape).transpose(np.argsort(order))


def _in_16_bits(floats: Array) -> Array | None:
    """A chunk at a time, so that most other weights are given up at once."""
    for kind in ("bf16", "f16"):
        narrow = np.empty(floats.size, DTYPES[kind])
        for part in (slice(x, x + _CHUNK) for x in range(0, floats.size, _CHUNK)):
            with np.errstate(over="ignore", invalid="ignore"):
                narrow[part] = floats[part]
            if not np.array_equal(narrow[part].astype(np.float32), floats[part]):
                break
        else:
            return narrow
    return None
