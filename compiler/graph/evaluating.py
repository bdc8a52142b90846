"""Computes a graph in NumPy. That folds constants, and tests a graph with no compiler."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .elements import DTYPES, Array, compute, is_floating
from .layers import (
    Branch,
    Check,
    Concat,
    CountRuns,
    DataCheck,
    Graph,
    Layer,
    Measure,
    Nest,
    Pad,
    Reshape,
    Routine,
    While,
)
from .sizes import Shape, Size, Substitution, as_atom
from .values import Scalar, Value

_REDUCERS: dict[str, np.ufunc] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("maximumf", "maxsi", "maxui"), np.maximum),
    **dict.fromkeys(("minimumf", "minsi", "minui"), np.minimum),
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}


class CheckFailed(Exception):
    """A check of the graph's does not hold, so a call with these inputs fails."""


class Evaluator:
    def __init__(self, define: Callable[[Routine], Graph], runs: int = 0) -> None:
        """`define` gives a routine's definition. `runs` is the number of earlier calls."""
        self.arrays: dict[Value, Array] = {}
        self.symbols: dict[str, int] = {}
        self._define, self._runs = define, runs
        self._counted: dict[Layer, int] = {}
        self._substitution = Substitution(self.symbols)

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        self._bind(graph.inputs, inputs)
        for layer in graph.layers:
            self.step(layer)
        return list(map(self.array, graph.outputs))

    def step(self, layer: Layer) -> None:
        self._bind(layer.results, self._results(layer))

    def array(self, value: Value) -> Array:
        return self.arrays[value] if value.data is None else value.data

    def size(self, size: Size) -> int:
        number = self._substitution(size)
        assert isinstance(number, int), f"nothing has told {number}"
        return number

    def _shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def _set(self, name: str, number: int) -> None:
        if self.symbols.get(name) != number:
            self.symbols[name] = number
            self._substitution = Substitution(self.symbols)

    def _bind(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.arrays[value] = array = np.asarray(array).view(DTYPES[value.type])
            for size, number in zip(value.shape, array.shape, strict=True):
                if (atom := as_atom(size)) and atom.op == "symbol":
                    self._set(atom.name, number)
            assert self._shape(value.shape) == array.shape, f"{array.shape} is not {value.shape}"

    def _results(self, layer: Layer) -> Sequence[Array]:
        match layer:
            case Nest():
                return [self._nest(layer)]
            case Reshape():
                return [self.array(layer.source).reshape(self._shape(layer.result.shape))]
            case Concat():
                return [np.concatenate(list(map(self.array, layer.parts)), layer.axis)]
            case Pad():
                return [self._padded(layer)]
            case Routine():
                shapes = [self._shape(x.shape) for x in layer.results]
                quick = layer.evaluate(list(map(self.array, layer.operands)), shapes)
                return self.run(self._define(layer), []) if quick is None else quick
            case Branch():
                return self.run(layer.then if self.size(layer.condition) else layer.otherwise, [])
            case While():
                return self._looped(layer)
            case Measure():
                self._set(layer.defines[0], int(self._scalar(layer.scalar, ())))
            case CountRuns():
                self._counted[layer] = self._counted.get(layer, self._runs - 1) + 1
                self._set(layer.defines[0], self._counted[layer])
            case Check() | DataCheck():
                is_size = isinstance(layer, Check)
                if not (self.size(layer.condition) if is_size else self.array(layer.holds)):
                    raise CheckFailed(f"layer {layer.name}: {layer.message}")
            case _:
                raise KeyError(f"NumPy cannot compute the layer {layer.name}")
        return []

    def _looped(self, loop: While) -> list[Array]:
        carried, runs, goes_on = list(map(self.array, loop.initial)), 0, self.size(loop.enters)
        while goes_on:
            self._set(loop.counter, runs)
            carried = self.run(loop.body, carried)
            runs, goes_on = runs + 1, self.size(loop.repeats)
        return carried

    def _padded(self, pad: Pad) -> Array:
        source, fill = self.array(pad.source), self._scalar(pad.fill, ())
        result = np.full(self._shape(pad.result.shape), fill, source.dtype)
        axes = zip(self._shape(pad.before), source.shape, pad.spacing, strict=True)
        result[tuple(slice(first, first + n * step, step) for first, n, step in axes)] = source
        return result

    def _nest(self, nest: Nest) -> Array:
        loops, rank, kind = self._shape(nest.loops), nest.result.rank, nest.result.type
        if 0 in loops[:rank]:
            return np.zeros(loops[:rank], DTYPES[kind])
        if nest.combiner is None or nest.start is None:
            return np.broadcast_to(self._scalar(nest.body, loops), loops)
        total = self._scalar(nest.start, loops[:rank])
        if 0 not in loops:
            total = compute(nest.combiner, kind, [total, self._reduced(nest, loops)])
        return np.broadcast_to(total, loops[:rank])

    def _reduced(self, nest: Nest, loops: tuple[int, ...]) -> Array:
        """A sum of products never holds all its terms at once."""
        assert nest.combiner
        rank, dtype, every = nest.result.rank, DTYPES[nest.result.type], list(range(len(loops)))
        if nest.combiner.startswith("arith.add") and nest.body.op.startswith("arith.mul"):
            factors = [self._scalar(x, loops) for x in nest.body.args]
            full = np.broadcast_shapes(*(x.shape for x in factors))
            if full[rank:] == loops[rank:]:
                wide = np.float64 if is_floating(nest.result.type) else dtype
                a, b = (x.astype(wide) for x in factors)
                return np.einsum(a, every, b, every, every[:rank], optimize=True).astype(dtype)
        terms = np.broadcast_to(self._scalar(nest.body, loops), loops)
        reducer = _REDUCERS[nest.combiner.removeprefix("arith.")]
        with np.errstate(all="ignore"):
            return np.asarray(reducer.reduce(terms, tuple(every[rank:]))).astype(dtype)

    def _scalar(self, scalar: Scalar, loops: tuple[int, ...]) -> Array:
        """Its values, with an axis for each loop: of size 1 where it does not vary."""
        known: dict[Scalar, Array] = {}
        last_use = {arg: part for part in scalar.parts for arg in part.args}
        for part in scalar.parts:
            known[part] = self._part(part, known, loops)
            for arg in {arg for arg in part.args if last_use[arg] is part}:
                del known[arg]
        return known[scalar]

    def _part(self, part: Scalar, known: Mapping[Scalar, Array], loops: tuple[int, ...]) -> Array:
        dtype, ones = DTYPES[part.type], [1] * len(loops)
        if part.op == "number":
            return np.full(ones, part.detail, dtype)
        if part.op == "size":
            return np.full(ones, self.size(part.detail)).astype(dtype)
        if part.op == "loop":
            ones[part.loop] = loops[part.loop]
            return np.arange(loops[part.loop]).reshape(ones).view(dtype)
        if part.op == "read":
            return _elements(self.array(part.detail), part, known, loops).view(dtype)
        return compute(part.op, part.type, [known[arg] for arg in part.args], part.detail)


def _elements(
    array: Array, read: Scalar, known: Mapping[Scalar, Array], loops: tuple[int, ...]
) -> Array:
    """A read that only transposes copies nothing. One outside its value raises IndexError."""
    pairs = list(zip(read.args, array.shape, strict=True))
    own = [x.detail for x, n in pairs if n != 1 and x.op == "loop" and loops[x.detail] == n]
    if len(set(own)) == sum(n != 1 for n in array.shape):
        turned = array.squeeze().transpose(np.argsort(own).astype(int))
        return np.expand_dims(turned, [i for i in range(len(loops)) if i not in own])
    positions: list[Any] = [known[x] for x in read.args]
    if reduce(min, (x.min() for x in positions), 0) < 0:
        raise IndexError("a layer reads before the start of a value")
    return np.asarray(array[tuple(positions)])
