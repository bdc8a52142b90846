"""Matmuls, convolutions and pools, with the elementwise ops after them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ....models.kernels.channelwise import Channelwise, suits_planes
from ....models.kernels.description import InputType
from ....models.kernels.matmul import Matmul, suits_grouped_planes
from ....models.kernels.program import FusedProgram
from ....models.kernels.windows import Window
from ....models.scheme import divisors
from ...iree.mlir import IrValue
from .axes import Axis, Dimension, Subscript, Unsupported, leaves, ordered_like, size_of
from .constants import evaluate
from .layer import Layer, Operands, ProgramWriter, merged_loops, require_fixed
from .nests import Nest
from .quantized import Factor, factor_of
from .terms import Term
from .tracing import VIEWS, Scope, Tracer
from .weights import Weights, block_diagonal, byte_weights, float_weights

# With fewer channels than this, a kernel reads a channels-first image where it lies.
_PLANAR_CHANNELS = 8
# So many products of two centred bytes cannot overflow an i32.
_LONGEST_BYTE_SUM = 2**31 // 255**2
_UNIT_WINDOW = Window(inputs=1, outputs=1, taps=1)


def product_layer(
    tracer: Tracer, nest: Nest, result: IrValue, subscript: Subscript, scope: Scope, lanes: int
) -> Layer:
    """`result` is what the elementwise ops in `scope` make of the nest's own result."""
    seen: list[Subscript] = []

    def placeholder(at: Subscript) -> Term:
        seen.append(at)
        return tracer.read(nest.op.results[0], at)

    tracer.afresh(result, subscript, Scope(scope.inlines, {nest.op.results[0]: placeholder}))
    places = {tuple(tuple(leaves(dimension)) for dimension in at) for at in seen}
    if len(places) != 1 or set(leaves(*seen[0])) != set(leaves(*subscript)):
        raise Unsupported
    product = _read_product(tracer, nest, seen[0])
    total = tracer.started(nest, seen[0], product.sums(), scope)
    term = tracer.afresh(
        result, subscript, Scope(scope.inlines, {nest.op.results[0]: lambda _: total})
    )
    return product.layer(term, lanes)


def _read_product(tracer: Tracer, nest: Nest, subscript: Subscript) -> "_Product":
    """In integers where both operands are widened bytes, and else in floats."""
    try:
        return _Product(tracer, nest, subscript, Scope(tracer.ops.widens))
    except Unsupported:
        return _Product(tracer, nest, subscript, VIEWS)


@dataclass(frozen=True)
class _Slide:
    """The axes of one window."""

    inputs: Dimension
    outputs: Dimension
    taps: Dimension
    window: Window


class _Product:
    def __init__(self, tracer: Tracer, nest: Nest, subscript: Subscript, scope: Scope) -> None:
        assert nest.combiner
        self.tracer, self.nest, self.terms = tracer, nest, tracer.terms
        self.kind, self.subscript = nest.combiner[0], subscript
        self.loops = tracer.loops(nest, subscript)
        positions = self._positions()
        image_subscript = tuple(
            (positions[i],) if i in positions else self.loops[next(iter(x))] if x else ()
            for i, x in enumerate(nest.maps[0])
        )
        term = tracer.scalar(nest.combiner[1], scope, nest, self.loops, image_subscript)
        self.type = term.type
        image, self.weight_term = self._factors(term)
        self.slides = [self._slide(dimension, axis) for dimension, axis in positions.items()]
        self.first_dimension = image_subscript[0] if image_subscript else ()
        reduced = {
            *leaves(*(self.loops[x] for x in nest.reductions), *(x.inputs for x in self.slides))
        }
        self.image = factor_of(image, self.terms, reduced)
        self.weight_factor: Factor | None = None
        if self.weight_term and self.input != "f32":
            self.weight_factor = factor_of(self.weight_term, self.terms, reduced)
        self._sort_axes()
        self.operands = Operands(tracer)
        self.weights = self._add_weights()

    @property
    def input(self) -> InputType:
        """A maximum of bytes that were never widened compares them as signed."""
        return self.image.kind or "i8"

    def sums(self) -> Term:
        """The reduction's value, from what the kernel computes."""
        terms, axes = self.terms, tuple(leaves(*self.subscript))
        if self.input == "f32":
            return terms.make("sums", "f32", axes=axes)
        if self.type != "i32" and size_of(self.depth + self.taps) > _LONGEST_BYTE_SUM:
            raise Unsupported
        whole = terms.binary("sub", terms.make("sums", "i32", axes=axes), self._correction(axes))
        if self.type == "f32":
            scale = self.image.scale
            scale = terms.binary("mul", scale, self.weights.scale) if self.weights.scale else scale
            return terms.binary("mul", terms.make("arith.sitofp", "f32", whole), scale)
        if self.type == "i32":
            return whole
        return terms.make("arith.extsi" if self.type == "i64" else "arith.trunci", self.type, whole)

    def layer(self, epilogue: Term, lanes: int) -> Layer:
        """The axes are read again, since tracing the epilogue may have split them."""
        inputs, outputs = (
            leaves(*(getattr(x, part) for x in self.slides)) for part in ("inputs", "outputs")
        )
        batch, rows, groups = map(leaves, (self.batch, self.rows, self.groups))
        depth, columns = leaves(self.depth), leaves(self.columns)
        planar = self._is_planar(order := rows + groups + depth + inputs)
        order = order if planar else batch + rows + inputs + groups + depth
        self.operands.add("image", self.image.stored, order)
        result_rows, result_columns = batch + rows + outputs, require_fixed(groups + columns)
        if planar and (self.is_channelwise or size_of(groups) > 1):
            down, across = (leaves(slide.outputs) for slide in self.slides)
            result_rows, result_columns = rows + groups + columns + down, across
        loops = [*merged_loops([epilogue], result_rows), result_columns]
        writer = ProgramWriter(self.operands, loops)
        fill = self._fill_step(writer)
        kernel = self._kernel(writer.program(epilogue), fill, planar, lanes)
        return Layer(kernel, self.operands, result_rows + result_columns)

    def _kernel(
        self, epilogue: FusedProgram, fill: int | None, planar: bool, lanes: int
    ) -> Matmul | Channelwise:
        extent, windows = self.operands.extent, tuple(slide.window for slide in self.slides)
        if self.is_channelwise:
            *_, down, across = _UNIT_WINDOW, *windows
            return Channelwise(
                operation="weighted"
                if self.weight_term
                else "sum"
                if self.kind == "sum"
                else "max",
                images=extent(self.rows),
                channels=size_of(self.groups),
                windows=(down, across),
                planar=planar,
                input=self.input,
                fill=fill,
                epilogue=epilogue,
            )
        # A 1x1 convolution that visits every pixel needs no addresses of its own.
        plain = all(
            w.taps == w.stride == 1 and w.inputs == w.outputs and not w.is_padded for w in windows
        )
        plain = plain and not planar
        pixels = leaves(*(slide.outputs for slide in self.slides)) if plain else []
        merged = 1 if planar else self._merge_groups(lanes)
        return Matmul(
            batch=extent(self.batch),
            rows=extent(self.rows + pixels),
            columns=size_of(self.columns) * merged,
            depth=size_of(self.depth) * merged,
            groups=size_of(self.groups) // merged,
            windows=() if plain else windows,
            planar=planar,
            input=self.input,
            weights=self.weights.kind,
            constant_weights=self.weights.constant,
            small_weights=self.weights.small,
            weight_block=self.weights.block,
            fill=fill,
            epilogue=epilogue,
        )

    def _merge_groups(self, lanes: int) -> int:
        """Joins narrow groups into ones that fill a vector, and returns how many make one."""
        groups, depth, columns = map(size_of, (self.groups, self.depth, self.columns))
        count = max(divisors(groups, lanes // columns), default=1)
        if count == 1 or not self.weights.constant or self.weights.zero is not None:
            return 1
        arrays = self.operands.arrays
        arrays["weights"] = block_diagonal(
            arrays["weights"].reshape(groups, -1, depth, columns), count
        )
        return count

    def _positions(self) -> dict[int, Axis]:
        """For each dimension that a filter slides along, the position in the padded image."""
        shape, op = self.tracer.sizes.shape(self.nest.inputs[0]), self.nest.op
        positions = {i: self.tracer.bound_axis(op, i, shape[i]) for i in self.nest.windows}
        self.tracer.paddings = dict.fromkeys(require_fixed(list(positions.values())))
        return positions

    def _factors(self, term: Term) -> tuple[Term, Term | None]:
        """The image, and the weights unless it is a pool. Of a matmul's, constants are weights."""
        if not self.nest.is_contraction:
            return term, None
        if term.op not in ("arith.mulf", "arith.muli"):
            raise Unsupported
        a, b = term.args
        if self.nest.windows:
            return a, b
        last = leaves(*self.subscript)[-1:]
        swap = a.is_constant or (not b.is_constant and not set(last) <= b.free_axes())
        return (b, a) if swap else (a, b)

    def _slide(self, dimension: int, position: Axis) -> _Slide:
        steps = self.nest.maps[0][dimension]
        output, tap = (
            next((loop for loop in steps if (loop in self.nest.reductions) == reduces), None)
            for reduces in (False, True)
        )
        if len(steps) != (output is not None) + (tap is not None):
            raise Unsupported
        outputs, taps = (self.loops[x] if x is not None else () for x in (output, tap))
        padding = self.tracer.paddings[position]
        inputs = padding.inner if padding else position
        window = Window(
            inputs=inputs.size,
            outputs=size_of(outputs),
            taps=size_of(taps),
            stride=steps[output] if output is not None else 1,
            dilation=steps[tap] if tap is not None else 1,
            padding=padding.before if padding else 0,
            spacing=padding.spacing if padding else 1,
        )
        return _Slide((inputs,), outputs, taps, window)

    def _sort_axes(self) -> None:
        """By which of the operands and the result change along them."""
        stored = leaves(self.image.stored.axes)
        weights = self.weight_term.free_axes() if self.weight_term else set[Axis]()
        self.taps = leaves(*(slide.taps for slide in self.slides))
        outputs = leaves(*(slide.outputs for slide in self.slides))
        result = [axis for axis in leaves(*self.subscript) if axis not in outputs]
        reduced = leaves(*(self.loops[loop] for loop in self.nest.reductions))
        self.depth = require_fixed(ordered_like((x for x in reduced if x not in self.taps), stored))
        if self.weight_term is None:
            weights = set(result) - set(leaves(self.first_dimension))
        shared = [axis for axis in result if axis in stored and axis in weights]
        self.batch, self.groups = (
            ([], shared) if self.slides else (ordered_like(shared, stored), [])
        )
        self.rows = ordered_like((axis for axis in result if axis not in weights), stored)
        self.columns = [axis for axis in result if axis in weights and axis not in stored]
        self.is_channelwise = bool(self.slides) and not self.depth and not self.columns
        spaced = [slide.window for slide in self.slides if slide.window.spacing > 1]
        interleaves = all(
            w.stride == w.dilation == 1 and w.typical_outputs % w.spacing == 0 for w in spaced
        )
        if spaced and not (interleaves and self._suits_spacing()):
            raise Unsupported
        if self.is_channelwise and (len(self.slides) > 2 or self.kind == "min"):
            raise Unsupported
        if not self.is_channelwise and (self.weight_term is None or len(self.slides) > 3):
            raise Unsupported

    def _suits_spacing(self) -> bool:
        zeros = self.image.fill is not None and self.image.fill.is_number(0)
        constant = self.weight_term is not None and self.weight_term.is_constant
        return zeros and constant and self.input == "f32" and not self.is_channelwise

    def _add_weights(self) -> Weights:
        order = self.batch + self.groups + self.taps + self.depth + self.columns
        if self.weight_term is None:
            return self._no_weights()
        if self.is_channelwise:
            return self._channel_weights(self.taps + self.groups)
        if self.weight_factor:
            return byte_weights(self.operands, self.weight_factor, order)
        return float_weights(self.operands, self.weight_term, order, self.depth)

    def _no_weights(self) -> Weights:
        """The largest byte is the largest number only under a positive scale."""
        scale = self.image.scale
        if self.kind == "max" and not (
            scale.is_constant and evaluate(scale, [*scale.free_axes()]).min() > 0
        ):
            raise Unsupported
        return Weights("f32", True)

    def _channel_weights(self, order: list[Axis]) -> Weights:
        assert self.weight_term
        factor = self.weight_factor
        if factor is None:
            self.operands.add("weights", self.weight_term, order)
            return Weights("f32", True)
        if not (factor.stored.is_constant and factor.zero.is_constant and factor.kind):
            raise Unsupported
        stored = evaluate(factor.stored, require_fixed(order))
        values = (stored.view(np.uint8) if factor.kind == "u8" else stored).astype(np.int32)
        self.operands.arrays["weights"] = values - evaluate(factor.zero, order)
        return Weights("i8", True, None, factor.scale)

    def _correction(self, axes: Dimension) -> Term:
        """What the zero points add to the sum of the stored bytes' products."""
        terms, zero, count = self.terms, self.image.zero, size_of(self.depth + self.taps)
        if self.weight_term is None:
            return terms.binary("mul", zero, count if self.kind == "sum" else 1)
        if self.is_channelwise:
            by_channel = self.operands.arrays["weights"].reshape(count, -1).sum(0, dtype=np.int32)
            column_sums = terms.make("read", "i32", axes=tuple(self.groups), detail=by_channel)
        else:
            column_sums = terms.make("column-sums", "i32", axes=axes)
        correction = terms.binary("mul", column_sums, zero)
        if self.weights.zero is None:
            return correction
        centred = terms.binary(
            "sub", terms.make("row-sums", "i32", axes=axes), terms.binary("mul", zero, count)
        )
        return terms.binary("add", correction, terms.binary("mul", centred, self.weights.zero))

    def _fill_step(self, writer: ProgramWriter) -> int | None:
        fill = self.image.fill
        if fill and fill.free_axes():
            raise Unsupported
        return None if fill is None or fill.is_number(0) else writer.step(fill)

    def _is_planar(self, order: list[Axis]) -> bool:
        """Whether the kernel reads a channels-first image where it lies."""
        as_stored, fill = leaves(self.image.stored.axes) == order, self.image.fill
        windows = [slide.window for slide in self.slides]
        if self.is_channelwise or size_of(self.groups) > 1:
            weighted = self.weight_term is not None and self.weight_term.is_constant
            plain = self.input == self.weights.kind == "f32" and (fill is None or fill.is_number(0))
            fits = (
                size_of(self.groups) > 1 and suits_planes(windows)
                if self.is_channelwise
                else suits_grouped_planes(windows, size_of(self.depth))
            )
            return as_stored and weighted and plain and fits
        few = 1 < size_of(self.depth) < _PLANAR_CHANNELS and self.input == "f32"
        single = not self.groups and prod(window.typical_inputs for window in windows) > 1
        return few and single and as_stored
