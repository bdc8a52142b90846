"""Keeps a quantized model in bytes between its products.

A quantizer puts a DequantizeLinear and a QuantizeLinear around every operator. Taken as written,
slices and concatenations would move floats, and an activation would round several times. Here bytes
are moved, and a long function of one byte becomes a table of its 256 results.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..graph.builder import Builder, definition
from ..graph.elements import DTYPES, Array, Type
from ..graph.evaluating import Evaluator
from ..graph.layers import Concat, Graph, Layer, Nest, Reshape
from ..graph.rewriting import with_bodies
from ..graph.values import Scalar, Value, rebuilt
from .moving_weights import move_stored_weights
from .simplifying import simplify

_BYTES = ("i8", "u8")
_LOOP = Scalar("loop", "i64", (), 0)
_CODES: dict[Type, Value] = {
    kind: Value(kind, (256,), np.arange(256, dtype=np.uint8).view(DTYPES[kind])) for kind in _BYTES
}
_SLOW_STEPS = ("arith.div", "math.")
_MOST_SLOW_STEPS = 2
"""One rounding to bytes has so many, and is quicker than a lookup."""
_MOST_PARTS = 2000


def stay_in_bytes(graph: Graph) -> Graph:
    if not any(x.type in _BYTES for layer in graph.walk() for x in layer.results):
        return graph
    return simplify(_in_bytes(move_stored_weights(graph)))


def _in_bytes(graph: Graph) -> Graph:
    layers = [with_bodies(layer, _in_bytes) for layer in graph.layers]
    graph = replace(graph, layers=tuple(_rounding_before_joining(layers, graph.outputs)))
    return replace(graph, layers=tuple(_Tabulator(graph).layers))


def _rounding_before_joining(layers: list[Layer], outputs: tuple[Value, ...]) -> list[Layer]:
    """A concatenation of floats that is only rounded to bytes joins its parts' bytes instead."""
    joins = {x.result: x for x in layers if isinstance(x, Concat)}
    users = _users(layers)
    found: list[Layer] = []
    for layer in layers:
        join = joins.get(layer.inputs[0]) if len(layer.inputs) == 1 else None
        is_alone = join and not users[join.result][1:] and join.result not in outputs
        if join and is_alone and isinstance(layer, Nest) and _rounds(layer):
            build = Builder(name=layer.name)
            parts = tuple(_of_each(build, layer.body, x) for x in join.parts)
            found += [*build.layers, replace(join, results=layer.results, parts=parts)]
        else:
            found.append(layer)
    return found


@dataclass(frozen=True)
class _OfBytes:
    """A value whose elements are one function of the bytes in the same places of `source`."""

    source: Value
    formula: Scalar
    """Over one of `_CODES`."""
    is_moved: bool = False

    @classmethod
    def themselves(cls, value: Value) -> "_OfBytes":
        return cls(value, _CODES[value.type].at(_LOOP))

    @property
    def table(self) -> Array:
        nest = Nest("", (Value(self.formula.type, (256,)),), self.formula)
        return np.array(Evaluator(definition).run(Graph((), (nest,), nest.results), [])[0])

    @property
    def is_slow(self) -> bool:
        return sum(x.op.startswith(_SLOW_STEPS) for x in self.formula.parts) > _MOST_SLOW_STEPS


class _Tabulator:
    def __init__(self, graph: Graph) -> None:
        self.layers: list[Layer] = []
        self._known: dict[Value, _OfBytes] = {}
        self._users, self._outputs = _users(list(graph.layers)), set(graph.outputs)
        self._varying = {*graph.inputs, *graph.captured}
        self._varying -= {x for x in self._varying if x.data is not None}
        for layer in graph.layers:
            if isinstance(layer, Nest | Reshape) and not self._varying.intersection(layer.inputs):
                self.layers.append(layer)  # Weights keep the form in which kernels recognise them.
            else:
                self._varying.update(layer.results)
                self._take(layer)

    def _take(self, layer: Layer) -> None:
        function = self._moved(layer) or self._computed(layer)
        if function and layer.result.type in _BYTES:
            self.layers += _cheapest(layer, function)
            if not self._is_stored(layer.result):
                self._known[layer.result] = function
            return
        self.layers.append(layer)
        if function:
            self._known[layer.result] = function

    def _function_of(self, value: Value) -> _OfBytes | None:
        return self._known.get(value) or (
            _OfBytes.themselves(value) if value.type in _BYTES else None
        )

    def _moved(self, layer: Layer) -> _OfBytes | None:
        """For a slice, a reshape or another copy of floats, the same copy of their bytes."""
        copies = isinstance(layer, Nest) and not layer.combiner and layer.body.op == "read"
        if not (copies or isinstance(layer, Reshape)) or layer.result.type in _BYTES:
            return None
        source = layer.body.detail if isinstance(layer, Nest) else layer.inputs[0]
        if (function := self._known.get(source)) is None or source.type != layer.result.type:
            return None
        moved = Value(function.source.type, layer.result.shape)
        self.layers.append(
            replace(layer, results=(moved,), body=function.source.at(*layer.body.args))
            if isinstance(layer, Nest)
            else Reshape(layer.name, (moved,), function.source)
        )
        return _OfBytes(moved, function.formula, is_moved=True)

    def _computed(self, layer: Layer) -> _OfBytes | None:
        if not isinstance(layer, Nest) or not _is_function_of_elements(layer):
            return None
        inputs = {x: function for x in layer.inputs if (function := self._function_of(x))}
        if len(inputs) < len(layer.inputs) or len({x.source for x in inputs.values()}) != 1:
            return None
        formula = rebuilt(
            layer.body, lambda x, _: inputs[x.detail].formula if x.op == "read" else x
        )
        first = inputs[layer.inputs[0]]
        return replace(first, formula=formula) if len(formula.parts) <= _MOST_PARTS else None

    def _is_stored(self, codes: Value) -> bool:
        """Whether some layer besides a function of them needs these bytes or their floats."""
        pending, seen = [codes], {codes}
        while pending:
            if (value := pending.pop()) in self._outputs:
                return True
            for user in self._users.get(value, ()):
                if not (isinstance(user, Nest) and _is_function_of_elements(user)):
                    return True
                if any(not self._may_share_source(x, seen) for x in user.inputs):
                    return True
                if user.result.type not in _BYTES and user.result not in seen:
                    seen.add(user.result)
                    pending.append(user.result)
        return False

    def _may_share_source(self, value: Value, derived: set[Value]) -> bool:
        return value in derived or value in self._known or value not in self._varying


def _cheapest(layer: Layer, function: _OfBytes) -> list[Layer]:
    """The layers that give the bytes."""
    source, result, build = function.source, layer.result, Builder(name=layer.name)
    table, codes = function.table, _CODES[source.type].data
    assert codes is not None
    if source.type == result.type and np.array_equal(table, codes):
        made = source
    elif function.is_slow:
        entries = Value(result.type, (256,), table)
        made = build.compute(
            source.shape, lambda *at: entries.at(source.at(*at).to("u8").to("i64"))
        )
    elif function.is_moved:
        made = _of_each(build, function.formula, source)
    else:
        return [layer]
    made.name = made.name or result.name
    return [*build.layers, Reshape(layer.name, (result,), made)]


def _is_function_of_elements(nest: Nest) -> bool:
    """Whether each element follows from those in the same place of its inputs, and numbers."""
    in_order = [None if size == 1 else loop for loop, size in enumerate(nest.result.shape)]
    positions = {x for read in nest.reads for x in read.args}
    computed = {arg for x in nest.body.parts if x.op != "read" for arg in x.args}
    return (
        not nest.combiner
        and bool(nest.reads)
        and all(x.detail.shape == nest.result.shape for x in nest.reads)
        and all(nest.plain_loops(x) == in_order for x in nest.reads)
        and all(x.op != "size" for x in nest.body.parts)
        and not any(x.op == "loop" for x in computed)
        and not any(x.op == "read" for x in positions)
    )


def _rounds(nest: Nest) -> bool:
    return nest.result.type in _BYTES and _is_function_of_elements(nest)


def _of_each(build: Builder, formula: Scalar, source: Value) -> Value:
    """The formula, with an element of `source` in the place of every read."""

    def element(*at: Scalar) -> Scalar:
        read = source.at(*at)
        return rebuilt(formula, lambda x, _: read if x.op == "read" else x)

    return build.compute(source.shape, element)


def _users(layers: list[Layer]) -> dict[Value, list[Layer]]:
    users: dict[Value, list[Layer]] = {}
    for layer in layers:
        for value in dict.fromkeys(layer.inputs):
            users.setdefault(value, []).append(layer)
    return users
