"""Reads a function of linalg into a graph. What it does not recognise stays as it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...models.typical import DynamicSizes
from ..graph import sizes
from ..graph.builder import Builder, Invalid
from ..graph.elements import DTYPES, is_floating
from ..graph.layers import Graph, Kept, Nest
from ..graph.sizes import Shape, Size
from ..graph.values import Scalar, Value, lift
from ..iree.dtypes import BUFFER_ELEMENTS
from ..iree.mlir import (
    IrValue,
    Operation,
    block_of,
    children,
    integers,
    ir,
    location_names,
    maker,
    symbol,
    walk,
)
from .bodies import (
    ATTENTION,
    DEQUANTIZE,
    QUANTIZE,
    LoopNest,
    Unrecognised,
    element_of,
    scalar_step,
    softmax,
)

# These cost nothing to keep, so an op that stays goes on using them.
_SOURCES = ("arith.constant", "util.global.load", "tensor.empty", "linalg.fill")
# What these ops give where no operand is negative.
_NATURAL_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    **dict.fromkeys(("arith.divsi", "arith.divui"), lambda a, b: a // b),
    "arith.maxui": sizes.largest,
    "arith.minui": sizes.smallest,
}


@dataclass
class KeptOp:
    """What a `Kept` layer stands for: an op, or with none the function's arguments."""

    op: Operation | None
    operands: list[IrValue] = field(default_factory=list[IrValue])
    """The tensors that it must be given anew, one for each of the layer's operands."""
    results: list[IrValue] = field(default_factory=list[IrValue])
    """Those of its tensors that the graph knows."""
    numbers: dict[str, IrValue] = field(default_factory=dict[str, IrValue])
    """Its indices, by the symbols that they define."""


def read_function(function: Operation, dynamic: DynamicSizes) -> tuple[Graph, list[KeptOp]]:
    """The graph has no inputs or outputs: the ops that take and return tensors are kept."""
    reader = _Reader(function, dynamic)
    reader.keep(None, list(block_of(function).arguments), "")
    for op in children(function):
        reader.read(op)
    return reader.build.graph((), ()), reader.kept


class _Reader:
    def __init__(self, function: Operation, dynamic: DynamicSizes) -> None:
        self.build, self.kept = Builder(), list[KeptOp]()
        self._function, self._dynamic = function, dynamic
        self._tensors: dict[IrValue, Value] = {}
        self._scalars: dict[IrValue, Scalar] = {}
        self._rewritten: set[IrValue] = set()
        self._input_sizes: set[str] = set()

    def tensor(self, value: IrValue) -> Value:
        if value not in self._tensors:
            raise Unrecognised(f"it takes a {value.type}")
        return self._tensors[value]

    def scalar(self, value: IrValue) -> Scalar:
        if value in self._scalars:
            return self._scalars[value]
        contents = _contents(maker(value))
        if not isinstance(contents, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
            raise Unrecognised("it takes a number that only the host knows")
        return lift(contents.value, element_of(value))

    def read(self, op: Operation) -> None:
        outer, self.build = self.build, Builder(self.build)
        self.build.name = outer.name = next(iter(location_names(op.location)), "")
        try:
            result, reason = self._meaning(op), ""
        except (Unrecognised, Invalid, IndexError, KeyError) as why:
            result, reason = None, str(why)
        else:
            outer.adopt(self.build)
        self.build = outer
        if result is None:
            return self.keep(op, list(op.results), reason)
        if isinstance(result, Scalar):
            self._scalars[op.results[0]] = result
            asks_size = op.name == "tensor.dim" and op.operands[0] in self._rewritten
            return self.keep(op, [], "", result.size if asks_size else None)
        self._tensors[op.results[0]] = result
        if op.name in _SOURCES and not self._rewritten.intersection(op.operands):
            return self.keep(op, [], "")
        return self._rewritten.add(op.results[0])

    def keep(
        self, op: Operation | None, given: list[IrValue], reason: str, size: Size | None = None
    ) -> None:
        """With a `size`, the op only asks for that of a tensor which will be gone."""
        kept, results, defined = KeptOp(op), list[Value](), list[str]()
        used = (
            x for each in ([op, *walk(op)] if op and size is None else []) for x in each.operands
        )
        kept.operands += dict.fromkeys(x for x in used if x in self._rewritten)
        for value in given:
            if str(value.type) == "index":  # Other integers may exceed every size.
                name = self._input_size(op) or str(self.build.new_symbol())
                low = 0 if op and op.name.endswith(".dim") else -sizes.LARGEST
                self._scalars[value] = lift(sizes.symbol(name, low), "i64")
                kept.numbers |= {name: value} if name not in self._input_sizes else {}
                self._input_sizes.add(name)
            elif (result := self._result(op, value, defined)) is not None:
                self._tensors[value] = result
                kept.results.append(value)
                results.append(result)
        operands, asked = tuple(map(self.tensor, kept.operands)), () if size is None else (size,)
        layer = Kept(
            self.build.name,
            tuple(results),
            operands,
            asked,
            len(self.kept),
            reason,
            defines=(*kept.numbers, *defined),
        )
        self.build.layers.append(layer)
        self.kept.append(kept)

    def _input_size(self, op: Operation | None) -> str | None:
        arguments = list(block_of(self._function).arguments)
        if op is None or op.name != "hal.buffer_view.dim" or op.operands[0] not in arguments:
            return None
        place = f"arg{arguments.index(op.operands[0])}.{op.attributes['index'].value}"
        return self._dynamic.names.get(place, place)

    def _result(self, op: Operation | None, value: IrValue, defined: list[str]) -> Value | None:
        if (
            not isinstance(value.type, ir.RankedTensorType)
            or str(value.type.element_type) == "index"
        ):
            return None
        try:
            kind = element_of(value)
        except Unrecognised:
            return None
        if op and op.name == "hal.tensor.import":
            return Value(kind, self._mixed(value.type.shape, iter(list(op.operands)[1:])))
        shape = tuple(size if size >= 0 else self.build.new_symbol() for size in value.type.shape)
        defined += sorted(sizes.symbols_of(*shape))
        return Value(kind, shape)

    def _size(self, value: IrValue) -> Size:
        if (size := self.scalar(value).size) is None:
            raise Unrecognised("a size of its follows from data")
        return size

    def _mixed(self, static: Sequence[int], dynamic: Iterator[IrValue]) -> Shape:
        """MLIR lists fixed sizes in an attribute or a type, and passes the others as operands."""
        return tuple(n if n > -(2**62) else self._size(next(dynamic)) for n in static)

    def _meaning(self, op: Operation) -> Value | Scalar:
        if not op.results or any(list(result.uses) for result in list(op.results)[1:]):
            raise Unrecognised("it has no result, or several")
        if not isinstance(op.results[0].type, ir.RankedTensorType):
            return self._host_scalar(op)
        build, kind, operands = self.build, element_of(op.results[0]), list(op.operands)
        typed, rest = op.results[0].type.shape, iter(operands[1:])
        if str(op.results[0].type.element_type) == "index":
            raise Unrecognised("it gives a tensor of indices")
        match op.name:
            case "arith.constant" | "util.global.load":
                return self._constant(op)
            case "tensor.empty":
                return build.full(self._mixed(typed, iter(operands)), 0, kind)
            case "linalg.softmax":
                return softmax(
                    build, self.tensor(operands[0]), [int(op.attributes["dimension"].value)]
                )
            case "tensor.concat":
                return build.concat(list(map(self.tensor, operands)), op.attributes["dim"].value)
            case "tensor.extract_slice":
                return self._slice(op, self.tensor(operands[0]), typed, rest)
            case "tensor.pad":
                source, fill = self.tensor(operands[0]), self.scalar(children(op)[-1].operands[0])
                low, high = (
                    self._mixed(integers(op, f"static_{x}"), rest) for x in ("low", "high")
                )
                if min(map(sizes.lowest, (*low, *high))) < 0:
                    raise Unrecognised("it may pad by less than nothing")
                return build.pad(
                    source,
                    low,
                    list(map(sizes.total_of, zip(low, source.shape, high, strict=True))),
                    fill,
                )
            case "tensor.insert_slice":
                return self._insertion(op)
            case _ if op.name in (QUANTIZE, DEQUANTIZE, ATTENTION) or (
                op.name.startswith("linalg.") and op.regions
            ):
                return LoopNest(self, op).result()
            case _:
                return build.reshape(self.tensor(operands[0]), self._new_shape(op, typed, rest))

    def _new_shape(self, op: Operation, typed: Sequence[int], rest: Iterator[IrValue]) -> Shape:
        old = self.tensor(op.operands[0]).shape
        match op.name:
            case "tensor.cast":
                return tuple(n if n >= 0 else own for n, own in zip(typed, old, strict=True))
            case "tensor.collapse_shape":
                groups = op.attributes["reassociation"]
                return tuple(sizes.product(old[int(i)] for i in group) for group in groups)
            case "tensor.expand_shape":
                return self._mixed(integers(op, "static_output_shape"), rest)
            case "flow.tensor.reshape":
                return self._mixed(
                    typed, iter(list(op.operands)[len(op.operands) - sum(n < 0 for n in typed) :])
                )
            case "tensor.reshape" if min(typed, default=0) >= 0:
                return tuple(typed)
            case "tensor.reshape" if (
                listed := maker(op.operands[1])
            ) and listed.name == "tensor.from_elements":
                return tuple(map(self._size, listed.operands))
            case _:
                raise Unrecognised(f"the graph has no layer for {op.name}")

    def _host_scalar(self, op: Operation) -> Scalar:
        if op.name == "tensor.dim":
            axis = self._size(op.operands[1])
            if isinstance(axis, int):
                return lift(self.tensor(op.operands[0]).shape[axis], "i64")
        if op.name == "tensor.extract":
            table = self.tensor(op.operands[0])
            if table.count == 1 and (is_floating(table.type) or table.data is not None):
                return table.at(*[0] * table.rank)
        if op.name == "affine.apply":
            return lift(
                _applied(op.attributes["map"].value, list(map(self._size, op.operands))), "i64"
            )
        if op.name == "arith.floordivsi":
            dividend, divisor = map(self._size, op.operands)
            return lift(dividend // divisor, element_of(op.results[0]))
        if op.name in _NATURAL_ARITHMETIC:
            a, b = map(self._size, op.operands)
            if min(sizes.lowest(a), sizes.lowest(b)) < 0:
                raise Unrecognised("an operand may be negative")
            return lift(_NATURAL_ARITHMETIC[op.name](a, b), element_of(op.results[0]))
        if op.name == "arith.constant":
            return self.scalar(op.results[0])
        step = scalar_step(op, list(map(self.scalar, op.operands)))
        if step.type == "i64" and step.size is None:
            raise Unrecognised("it gives a size that the graph has no formula for")
        return step

    def _constant(self, op: Operation) -> Value:
        contents, result = _contents(op), op.results[0]
        if not isinstance(contents, ir.DenseElementsAttr):
            raise Unrecognised("its contents are not in the module")
        if contents.is_splat:
            return self.build.full(
                result.type.shape, contents.get_splat_value().value, element_of(result)
            )
        if element_of(result) not in BUFFER_ELEMENTS:
            raise Unrecognised("NumPy cannot read its contents")
        return self.build.constant(np.asarray(contents).view(DTYPES[element_of(result)]))

    def _places(self, op: Operation, dynamic: Iterator[IrValue]) -> list[Shape]:
        return [
            self._mixed(integers(op, f"static_{x}"), dynamic)
            for x in ("offsets", "sizes", "strides")
        ]

    def _slice(
        self, op: Operation, x: Value, typed: Sequence[int], rest: Iterator[IrValue]
    ) -> Value:
        starts, shape, steps = self._places(op, rest)
        part = self.build.compute(
            shape,
            lambda *at: x.at(
                *(i * n + first for i, n, first in zip(at, steps, starts, strict=True))
            ),
        )
        if len(shape) == len(typed):
            return part
        kept = iter(
            n for n, fixed in zip(shape, integers(op, "static_sizes"), strict=True) if fixed != 1
        )
        return self.build.reshape(part, [1 if n == 1 else next(kept) for n in typed])

    def _insertion(self, op: Operation) -> Value:
        """Into a tensor of one number, as a transposed convolution spreads its inputs."""
        source, target = map(self.tensor, list(op.operands)[:2])
        starts, shape, steps = self._places(op, iter(list(op.operands)[2:]))
        layer, spacing = (
            self.build.contents.makers.get(target),
            [n for n in steps if isinstance(n, int) and n > 0],
        )
        if isinstance(layer, Nest) and not layer.combiner:
            fill = layer.body
        else:
            fill = target.at(*map(self._anywhere, target.shape))
        if fill.op != "number" or len(spacing) != target.rank:
            raise Unrecognised("it writes into a tensor that is computed")
        return self.build.pad(
            self.build.reshape(source, shape), starts, target.shape, fill, spacing
        )

    def _anywhere(self, _: Size) -> Scalar:
        return Scalar("loop", "i64", (), 0)


def _applied(affine_map: Any, operands: list[Size]) -> Size:
    def value(part: Any) -> Size:
        if isinstance(part, ir.AffineConstantExpr):
            return part.value
        if isinstance(part, ir.AffineDimExpr | ir.AffineSymbolExpr):
            first: int = affine_map.n_dims if isinstance(part, ir.AffineSymbolExpr) else 0
            return operands[first + int(part.position)]
        a, b = value(part.lhs), value(part.rhs)
        results = {
            ir.AffineAddExpr: a + b,
            ir.AffineMulExpr: a * b,
            ir.AffineFloorDivExpr: a // (1 if b == 0 else b),
            ir.AffineCeilDivExpr: -(-a // (1 if b == 0 else b)),
        }
        return results[type(part)]

    return value(affine_map.results[0])


def _contents(op: Operation | None) -> Any:
    if op is not None and op.name == "util.global.load" and "is_immutable" in op.attributes:
        name = op.attributes["global"].value
        variables = (x for x in children(op.parent.parent) if x.name == "util.global")
        variable = next(x for x in variables if symbol(x) == name)
        is_set = "initial_value" in variable.attributes
        return variable.attributes["initial_value"] if is_set else None
    return op.attributes["value"] if op is not None and op.name == "arith.constant" else None
