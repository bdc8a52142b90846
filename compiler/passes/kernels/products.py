"""Matmuls, convolutions and pools, with the elementwise layers after them."""

import numpy as np

from ....models.elements import ElementType
from ....models.kernels.channelwise import Channelwise, suits_planes
from ....models.kernels.description import InputType
from ....models.kernels.matmul import Matmul, suits_grouped_planes
from ....models.kernels.program import FusedProgram
from ....models.kernels.windows import Window
from ....models.scheme import divisors
from ...graph.layers import Nest
from ...graph.sizes import is_fixed
from ...graph.values import Scalar, Value
from .axes import Axis, Dimension, Subscript, Unsupported, fixed_size, leaves, ordered_like, size_of
from .constants import evaluate
from .kinds import REDUCTION_OF, factors, image_read, window_axes
from .operands import Match, Operands
from .programs import ProgramWriter, merged_loops
from .quantized import Factor, factor_of
from .slides import Slides
from .terms import Term
from .tracing import VIEWS, Reach, Tracer
from .weights import KernelWeights, block_diagonal, byte_weights, float_weights

# With fewer channels than this, a kernel reads a channels-first image where it lies.
_PLANAR_CHANNELS = 8
_LONG_FILTER = 16
# So many products of two centred bytes cannot overflow an i32.
_LONGEST_BYTE_SUM = 2**31 // 255**2
_UNIT_WINDOW = Window(inputs=1, outputs=1, taps=1)


def match_product(
    tracer: Tracer, nest: Nest, result: Value, subscript: Subscript, reach: Reach, lanes: int
) -> Match:
    """`result` is what the elementwise layers in `reach` make of the nest's own result."""
    seen: list[Subscript] = []

    def placeholder(at: Subscript) -> Term:
        seen.append(at)
        return tracer.read(nest.result, at)

    tracer.afresh(result, subscript, Reach(reach.inlines, {nest.result: placeholder}))
    places = {tuple(tuple(leaves(dimension)) for dimension in at) for at in seen}
    if len(places) != 1 or set(leaves(*seen[0])) != set(leaves(*subscript)):
        raise Unsupported
    product = _read_product(tracer, nest, seen[0])
    total = tracer.started(nest, seen[0], product.sums(), reach)
    term = tracer.afresh(result, subscript, Reach(reach.inlines, {nest.result: lambda _: total}))
    return product.match(term, lanes)


def _read_product(tracer: Tracer, nest: Nest, subscript: Subscript) -> "_Product":
    """In integers where both operands are widened bytes, and else in floats."""
    try:
        return _Product(tracer, nest, subscript, Reach(tracer.flow.widens))
    except Unsupported:
        if nest.result.type != "f32":
            raise
        return _Product(tracer, nest, subscript, VIEWS)


class _Product:
    def __init__(self, tracer: Tracer, nest: Nest, subscript: Subscript, reach: Reach) -> None:
        self.tracer, self.nest, self.terms = tracer, nest, tracer.terms
        self.kind, self.subscript = REDUCTION_OF[nest.combiner or ""], subscript
        self.loops, self.operands = tracer.loops(nest, subscript), Operands(tracer.flow)
        read = image_read(nest)
        assert read is not None
        for weights in () if window_axes(nest) else filter(self._is_encoded, nest.reads):
            tracer.scalar(weights, reach, nest, self.loops)  # Their blocks split the depth first.
        slides = Slides(tracer, nest, read, self.loops)
        term = tracer.scalar(nest.body, reach, nest, self.loops, {read: slides.subscript})
        self.slides = slides.found()
        self.type: ElementType = term.type
        is_second = factors(nest) is not None and read in nest.body.args[1].parts
        image, self.weight_term = self._factors(term, is_second)
        self.reduced = leaves(*self.loops[nest.result.rank :])
        reduced = {*self.reduced, *leaves(*(x.inputs for x in self.slides))}
        self.image = factor_of(image, self.terms, reduced)
        self.weight_factor: Factor | None = None
        if self.weight_term and self.input != "f32":
            self.weight_factor = factor_of(self.weight_term, self.terms, reduced)
        self._sort_axes(leaves(*slides.subscript[:1]))
        self.weights = self._add_weights()
        shape, along = read.detail.shape, slides.subscript
        is_plane = len(shape) == 4 and 1 not in shape[2:] and self.depth == leaves(along[1])
        self.pixels = leaves(*along[2:]) if is_plane and self.weights.constant else []

    def _is_encoded(self, read: Scalar) -> bool:
        return read.detail.data is None and self.tracer.flow.is_constant(read.detail)

    @property
    def input(self) -> InputType:
        """A maximum of bytes that were never widened compares them as signed."""
        return self.image.kind or "i8"

    def sums(self) -> Term:
        """The reduction's value, from what the kernel computes."""
        terms, axes = self.terms, tuple(leaves(*self.subscript))
        if self.input == "f32":
            return terms.make("sums", "f32", axes=axes)
        if self.type != "i32" and fixed_size(self.depth + self.taps) > _LONGEST_BYTE_SUM:
            raise Unsupported("its sums of bytes could overflow")
        whole = terms.binary("sub", terms.make("sums", "i32", axes=axes), self._correction(axes))
        if self.type == "f32":
            scale = self.image.scale
            scale = terms.binary("mul", scale, self.weights.scale) if self.weights.scale else scale
            return terms.binary("mul", terms.make("arith.sitofp", "f32", whole), scale)
        if self.type == "i32":
            return whole
        return terms.make("arith.extsi" if self.type == "i64" else "arith.trunci", self.type, whole)

    def match(self, epilogue: Term, lanes: int) -> Match:
        """The axes are read again, since tracing the epilogue may have split them."""
        inputs, outputs = (
            leaves(*(getattr(x, part) for x in self.slides)) for part in ("inputs", "outputs")
        )
        batch, rows, groups = map(leaves, (self.batch, self.rows, self.groups))
        depth, columns = leaves(self.depth), leaves(self.columns)
        windows = tuple(slide.window(self.operands) for slide in self.slides)
        planar = self._is_planar(order := rows + groups + depth + inputs, windows)
        order = order if planar else batch + rows + inputs + groups + depth
        self.operands.add("image", self.image.stored, order)
        result_rows, result_columns = batch + rows + outputs, groups + columns
        if planar and (self.is_channelwise or size_of(groups) != 1):
            down, across = (leaves(slide.outputs) for slide in self.slides)
            result_rows, result_columns = rows + groups + columns + down, across
        loops = [*merged_loops([epilogue], result_rows), result_columns]
        writer = ProgramWriter(self.operands, self.terms, loops)
        fill = self._fill_step(writer)
        kernel = self._kernel(writer.program(epilogue), windows, fill, planar, lanes)
        return Match(kernel, self.operands, result_rows + result_columns)

    def _kernel(
        self,
        epilogue: FusedProgram,
        windows: tuple[Window, ...],
        fill: int | None,
        planar: bool,
        lanes: int,
    ) -> Matmul | Channelwise:
        extent = self.operands.extent
        if self.is_channelwise:
            *_, down, across = _UNIT_WINDOW, *windows
            pooling = "sum" if self.kind == "sum" else "max"
            return Channelwise(
                operation="weighted" if self.weight_term else pooling,
                images=extent(self.rows),
                channels=fixed_size(self.groups),
                windows=(down, across),
                planar=planar,
                input=self.input,
                fill=fill,
                epilogue=epilogue,
            )
        merged = 1 if planar else self._merge_groups(lanes)
        columns, depth = ([*axes, Axis(merged)] for axes in (self.columns, self.depth))
        rows, pixels = leaves(self.rows), leaves(self.pixels)
        by_image = pixels and not windows and set(rows[-len(pixels) :]) == set(pixels)
        one_image = bool(by_image) and size_of(rows) == size_of(pixels)
        is_batch = by_image and not one_image and self.input == "f32"
        return Matmul(
            batch=extent(self.batch),
            rows=extent(self.rows),
            columns=extent(columns),
            depth=extent(depth),
            groups=fixed_size(self.groups) // merged,
            windows=windows,
            planar=planar,
            input=self.input,
            weights=self.weights.kind,
            constant_weights=self.weights.constant,
            small_weights=self.weights.small,
            weight_block=self.weights.block,
            one_image=one_image,
            image_pixels=extent(pixels) if is_batch else None,
            fill=fill,
            epilogue=epilogue,
        )

    def _merge_groups(self, lanes: int) -> int:
        """Joins narrow groups into ones that fill a vector, and returns how many make one."""
        if not self.groups or not self.weights.constant or self.weights.zero is not None:
            return 1
        groups, depth, columns = map(fixed_size, (self.groups, self.depth, self.columns))
        if (count := max(divisors(groups, lanes // columns), default=1)) > 1:
            weights = self.operands.arrays["weights"].reshape(groups, -1, depth, columns)
            self.operands.arrays["weights"] = block_diagonal(weights, count)
        return count

    def _factors(self, term: Term, is_second: bool) -> tuple[Term, Term | None]:
        """The image, and the weights unless it is a pool. Of a matmul's, constants are weights."""
        if factors(self.nest) is None:
            return term, None
        if term.op not in ("arith.mulf", "arith.muli"):
            raise Unsupported
        a, b = reversed(term.args) if is_second else term.args
        if self.slides:
            return a, b
        last = leaves(*self.subscript)[-1:]
        swap = a.is_constant or (not b.is_constant and not set(last) <= b.free_axes())
        return (b, a) if swap and not (a.is_constant and b.is_constant) else (a, b)

    def _sort_axes(self, images: list[Axis]) -> None:
        """By which of the operands and the result change along them."""
        stored = leaves(self.image.stored.axes)
        weights = self.weight_term.free_axes() if self.weight_term else set[Axis]()
        self.taps = leaves(*(slide.taps for slide in self.slides))
        outputs = leaves(*(slide.outputs for slide in self.slides))
        result = [axis for axis in leaves(*self.subscript) if axis not in outputs]
        self.depth = ordered_like((x for x in self.reduced if x not in self.taps), stored)
        if self.weight_term is None:
            weights = {axis for axis in result if axis not in images and is_fixed(axis.size)}
        shared = [axis for axis in result if axis in stored and axis in weights]
        self.batch, self.groups = (
            ([], shared) if self.slides else (ordered_like(shared, stored), [])
        )
        self.rows = ordered_like((axis for axis in result if axis not in weights), stored)
        self.columns = [axis for axis in result if axis in weights and axis not in stored]
        self.is_channelwise = bool(self.slides) and not self.depth and not self.columns
        self.is_channelwise &= not self._is_long_filter()
        if any(slide.spacing > 1 for slide in self.slides) and not self._suits_spacing():
            raise Unsupported("no kernel computes this transposed convolution")
        if self.is_channelwise and (len(self.slides) > 2 or self.kind == "min"):
            raise Unsupported("no kernel pools over three axes, or takes a window's minimum")
        if not self.is_channelwise and (self.weight_term is None or len(self.slides) > 3):
            raise Unsupported

    def _is_long_filter(self) -> bool:
        """Of a single channel. Vectors can then run along its taps."""
        weights, last = self.weight_term, self.slides[-1:]
        is_plain = weights and weights.is_constant and self.input == "f32" and not self.groups
        is_dense = [(x.dilation, x.spacing) for x in last] == [(1, 1)]
        return bool(is_plain and is_dense and fixed_size(leaves(last[0].taps)) >= _LONG_FILTER)

    def _suits_spacing(self) -> bool:
        """The kernel skips the gaps, so they must add nothing to a sum."""
        fill, zero = self.image.fill, self.terms.make("arith.trunci", "i8", self.image.zero)
        is_neutral = fill is not None and (
            fill.is_number(0) if self.input == "f32" else fill is zero
        )
        constant = self.weight_term is not None and self.weight_term.is_constant
        return is_neutral and constant and not self.is_channelwise

    def _add_weights(self) -> KernelWeights:
        order = self.batch + self.groups + self.taps + self.depth + self.columns
        if self.weight_term is None:
            return self._no_weights()
        if self.is_channelwise:
            return self._channel_weights(self.taps + self.groups)
        if self.weight_factor:
            return byte_weights(self.operands, self.terms, self.weight_factor, order)
        return float_weights(self.operands, self.weight_term, order, self.depth)

    def _no_weights(self) -> KernelWeights:
        """The largest byte is the largest number only under a positive scale."""
        scale = self.image.scale
        if self.kind == "max" and not (
            scale.is_constant and evaluate(scale, [*scale.free_axes()]).min() > 0
        ):
            raise Unsupported
        return KernelWeights("f32", True)

    def _channel_weights(self, order: list[Axis]) -> KernelWeights:
        assert self.weight_term
        factor = self.weight_factor
        if factor is None:
            self.operands.add("weights", self.weight_term, order)
            return KernelWeights("f32", True)
        is_constant = factor.stored.is_constant and factor.zero.is_constant
        if not is_constant or factor.kind not in ("i8", "u8"):
            raise Unsupported
        stored = evaluate(factor.stored, order)
        values = (stored.view(np.uint8) if factor.kind == "u8" else stored).astype(np.int32)
        self.operands.arrays["weights"] = values - evaluate(factor.zero, order)
        return KernelWeights("i8", True, None, factor.scale)

    def _correction(self, axes: Dimension) -> Term:
        """What the zero points add to the sum of the stored bytes' products."""
        terms, zero, count = self.terms, self.image.zero, fixed_size(self.depth + self.taps)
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

    def _is_planar(self, order: list[Axis], windows: tuple[Window, ...]) -> bool:
        """Whether the kernel reads a channels-first image where it lies."""
        as_stored, fill = leaves(self.image.stored.axes) == order, self.image.fill
        if not windows:
            return False
        if self.is_channelwise or self.groups:
            weights, is_pool = self.weight_term, self.weight_term is None
            plain = weights is None or (weights.is_constant and (not fill or fill.is_number(0)))
            fits = (
                bool(self.groups) and suits_planes(windows, is_pool)
                if self.is_channelwise
                else suits_grouped_planes(windows, fixed_size(self.depth))
            )
            return as_stored and self.input == self.weights.kind == "f32" and plain and fits
        few = 1 < fixed_size(self.depth) < _PLANAR_CHANNELS and self.input == "f32"
        return few and as_stored and any(window.inputs != 1 for window in windows)
