"""Reads linalg's loop nests, and IREE's ops that are shorthand for some."""

import re
from collections.abc import Callable, Sequence
from math import inf
from typing import Protocol

from ...models.elements import ELEMENT_TYPES
from ...models.kernels.program import SCALAR_OPS
from ...models.signature import strides_of
from ..graph.builder import Builder, Point, Reduction
from ..graph.elements import Type, bits, is_floating
from ..graph.sizes import Shape, Size
from ..graph.values import Scalar, Value, apply, clamp, lift, select
from ..iree.mlir import IrValue, Operation, block_of, children, ir, maker
from ..iree.signatures import indexing_maps

QUANTIZE, DEQUANTIZE = "iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine"
ATTENTION = "iree_linalg_ext.attention"
_COMBINERS = {
    f"arith.{x}" for x in "addf addi maximumf maxnumf maxsi minimumf minnumf minsi".split()
}
_LINEAR = re.compile(r"0|d\d+( \* \d+)?( \+ d\d+( \* \d+)?)?")


LoopPoint = dict[int | None, Scalar]
"""The position along each loop. None stands for an axis of 1 that no loop runs over."""


class Unrecognised(Exception):
    """The op stays as it is. The text says why."""


class Known(Protocol):
    """What has been read of the function so far."""

    build: Builder

    def tensor(self, value: IrValue) -> Value: ...

    def scalar(self, value: IrValue) -> Scalar: ...


def element_of(value: IrValue) -> Type:
    name = str(getattr(value.type, "element_type", value.type))
    if name not in ELEMENT_TYPES or name == "i4" or getattr(value.type, "encoding", None):
        raise Unrecognised(f"it has elements of {name}")
    return "i64" if name == "index" else name


def scalar_step(op: Operation, args: Sequence[Scalar]) -> Scalar:
    kind = element_of(op.results[0])
    if op.name == "arith.index_castui" and bits(args[0].type) < bits(kind):
        return apply("arith.extui", args[0], to=kind)
    if op.name in ("arith.index_cast", "arith.index_castui"):
        return args[0].to(kind)
    if op.name in ("math.fpowi", "math.powf") and any(map(args[1].is_number, (1, 2, 3))):
        return [args[0], args[0] * args[0], args[0] * args[0] * args[0]][int(args[1].detail) - 1]
    if op.name not in SCALAR_OPS:
        raise Unrecognised(f"no kernel computes {op.name}")
    predicate = op.attributes["predicate"].value if "predicate" in op.attributes else None
    return apply(op.name, *args, to=kind, predicate=predicate)


class LoopNest:
    """An op with indexing maps. Its loops are its result's axes, and then those that it reduces."""

    def __init__(self, known: Known, op: Operation) -> None:
        self._known, self._op, self.build = known, op, known.build
        own = op.name in (QUANTIZE, DEQUANTIZE, ATTENTION)
        maps = [x.value for x in op.attributes["indexing_maps"]] if own else indexing_maps(op)
        texts = [[str(result) for result in each.results] for each in maps]
        if not all(_LINEAR.fullmatch(text) for each in texts for text in each):
            raise Unrecognised("its indexing maps are not linear")
        self._maps = [[strides_of(text) for text in each] for each in texts]
        self._first_result = len(op.operands) - len(op.results)
        written = self._maps[self._first_result]
        if any(list(axis.values()) not in ([], [1]) for axis in written):
            raise Unrecognised("it writes at computed positions")
        self.written = [next(iter(axis), None) for axis in written]
        places = zip(self.written, op.results[0].type.shape, strict=True)
        if any(n != 1 and (x is None or self.written.count(x) > 1) for x, n in places):
            raise Unrecognised("it writes only a part of its result")
        self.reduced = [x for x in range(maps[0].n_dims) if x not in self.written]
        self._sizes: dict[int, Size] = {}
        order = [self._first_result, *range(len(op.operands))]
        self._operands = {number: self._fitted(number) for number in order}
        self.shape = self.sizes(self.written)

    def sizes(self, loops: Sequence[int | None]) -> Shape:
        return tuple(1 if loop is None else self._sizes[loop] for loop in loops)

    def loops_of(self, operand: int) -> list[int]:
        return [loop for axis in self._maps[operand] for loop in axis]

    def operand(self, number: int, at: LoopPoint) -> Scalar:
        if isinstance(value := self._operands[number], Scalar):
            return value
        zero = lift(0, "i64")
        return value.at(
            *(sum((at[x] * n for x, n in axis.items()), zero) for axis in self._maps[number])
        )

    def result(self) -> Value:
        op = self._op
        if op.name == ATTENTION:
            return self._attention()
        if op.name in (QUANTIZE, DEQUANTIZE):
            convert = _quantized if op.name == QUANTIZE else _dequantized
            inputs = range(self._first_result)
            return self._computed(lambda at: convert(op, *(self.operand(i, at) for i in inputs)))
        yielded = children(op)[-1].operands[0]
        if not self.reduced:
            return self._computed(lambda at: self._in_body(yielded, at))
        total, step = block_of(op).arguments[self._first_result], maker(yielded)
        if step is None or step.name not in _COMBINERS or list(step.operands).count(total) != 1:
            raise Unrecognised("its reduction is no sum, maximum or minimum")
        [term] = (x for x in step.operands if x != total)

        def body(at: Point, over: Point) -> Scalar:
            return self._in_body(term, self._point(at) | dict(zip(self.reduced, over, strict=True)))

        def start(at: Point) -> Scalar:
            return self.operand(self._first_result, self._point(at))

        return self.build.accumulate(step.name, self.shape, self.sizes(self.reduced), body, start)

    def _point(self, at: Point) -> LoopPoint:
        return dict(zip(self.written, at, strict=True))

    def _computed(self, element: Callable[[LoopPoint], Scalar]) -> Value:
        return self.build.compute(self.shape, lambda *at: element(self._point(at)))

    def _fitted(self, number: int) -> Value | Scalar:
        """An operand whose axes have the very sizes of the loops that run over them."""
        operand = self._op.operands[number]
        if not isinstance(operand.type, ir.RankedTensorType):
            return self._known.scalar(operand)
        value, shape = self._known.tensor(operand), list[Size]()
        for size, axis in zip(value.shape, self._maps[number], strict=True):
            if list(axis.values()) == [1]:
                loop = self._sizes.setdefault(min(axis), size)
                self.build.same(loop, size, message="its operands differ in size")
                size = loop
            shape.append(size)
        return self.build.reshape(value, shape)

    def _in_body(self, root: IrValue, at: LoopPoint) -> Scalar:
        block, known = block_of(self._op), dict[IrValue, Scalar]()
        arguments = list(block.arguments)

        def scalar(value: IrValue) -> Scalar:
            if value not in known:
                known[value] = read(value)
            return known[value]

        def read(value: IrValue) -> Scalar:
            if value in arguments:
                if self.reduced and arguments.index(value) >= self._first_result:
                    raise Unrecognised("its terms depend on its running total")
                return self.operand(arguments.index(value), at)
            op = maker(value)
            if op is None or op.block != block or op.name == "arith.constant":
                return self._known.scalar(value)
            if op.name == "linalg.index":
                return at[int(op.attributes["dim"].value)]
            if op.name == "tensor.extract":
                table, *position = op.operands
                return self._known.tensor(table).at(*map(scalar, position))
            return scalar_step(op, list(map(scalar, op.operands)))

        return scalar(root)

    def _attention(self) -> Value:
        """As two products around a softmax, in f32. A row with every key masked gives 0."""
        build, kind, masks = (
            self.build,
            element_of(self._op.results[0]),
            range(4, self._first_result),
        )
        if len(children(self._op)) > 1 or kind == "f64":
            raise Unrecognised("its scores have a formula of their own, or 64 bits")
        for number in range(3):
            x = self._operands[number]
            assert isinstance(x, Value)
            self._operands[number] = _as_f32(build, x)
        depth = [x for x in self.reduced if x in self.loops_of(0)]
        keys = [x for x in self.reduced if x not in depth]
        rows = [x for x in self.written if x in self.loops_of(0)]

        def over(
            loops: Sequence[int | None],
            summed: list[int],
            term: Callable[[LoopPoint], Scalar],
        ) -> Value:
            return build.reduce(
                "sum",
                self.sizes(loops),
                self.sizes(summed),
                lambda at, inner: term(dict(zip([*loops, *summed], [*at, *inner], strict=True))),
            )

        def score(*at: Scalar) -> Scalar:
            point: LoopPoint = dict(zip([*rows, *keys], at, strict=True))
            scaled = products.at(*at) * self.operand(3, point).to("f32")
            for mask in (self.operand(number, point) for number in masks):
                if mask.type != "i1" and not is_floating(mask.type):
                    raise Unrecognised("its mask holds integers")
                scaled = (
                    select(mask, scaled, -inf) if mask.type == "i1" else scaled + mask.to("f32")
                )
            return scaled

        products = over([*rows, *keys], depth, lambda at: self.operand(0, at) * self.operand(1, at))
        shares = softmax(
            build, build.compute(products.shape, score), range(len(rows), products.rank)
        )
        weights = (
            build.compute(shares.shape, lambda *at: _nan_as_zero(shares.at(*at)))
            if masks
            else shares
        )
        sums = over(
            self.written,
            keys,
            lambda at: weights.at(*(at[x] for x in (*rows, *keys))) * self.operand(2, at),
        )
        return build.compute(sums.shape, lambda *at: sums.at(*at).to(kind))


def softmax(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    kept = [axis for axis in range(x.rank) if axis not in axes]

    def along(reduction: Reduction, source: Value) -> Callable[[Point], Scalar]:
        def term(at: Point, over: Point) -> Scalar:
            point = dict(zip([*kept, *axes], [*at, *over], strict=True))
            return source.at(*(point[axis] for axis in range(x.rank)))

        total = build.reduce(
            reduction, [x.shape[i] for i in kept], [x.shape[i] for i in axes], term
        )
        return lambda at: total.at(*(at[axis] for axis in kept))

    top = along("max", x)
    powers = build.compute(x.shape, lambda *at: apply("math.exp", x.at(*at) - top(at)))
    total = along("sum", powers)
    return build.compute(x.shape, lambda *at: powers.at(*at) / total(at))


def _as_f32(build: Builder, x: Value) -> Value:
    return build.compute(x.shape, lambda *at: x.at(*at).to("f32"))


def _nan_as_zero(x: Scalar) -> Scalar:
    return select(x.is_nan(), lift(0, x.type), x)


def _quantized(op: Operation, x: Scalar, scale: Scalar, *zero: Scalar) -> Scalar:
    if x.type != "f32" or scale.type != "f32":
        raise Unrecognised("it quantizes no f32")
    whole = apply("math.roundeven", x / scale)
    for point in zero:
        whole += _as_i32(point, "zp_unsigned" in op.attributes).to("f32")
    whole = clamp(whole, *(op.attributes[bound].value for bound in ("quant_min", "quant_max")))
    sign = "u" if "storage_unsigned" in op.attributes else "s"
    return apply(f"arith.fpto{sign}i", whole, to=element_of(op.results[0]))


def _dequantized(op: Operation, x: Scalar, scale: Scalar, *zero: Scalar) -> Scalar:
    if scale.type != "f32" or element_of(op.results[0]) != "f32":
        raise Unrecognised("it gives no f32")
    whole = _as_i32(x, "input_unsigned" in op.attributes)
    for point in zero:
        whole -= _as_i32(point, "zp_unsigned" in op.attributes)
    return whole.to("f32") * scale


def _as_i32(x: Scalar, unsigned: bool) -> Scalar:
    return (
        apply("arith.extui", x, to="i32") if unsigned and x.type in ("i8", "i16") else x.to("i32")
    )
