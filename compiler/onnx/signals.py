"""Fourier transforms, as products with a matrix of sines and cosines, and the mel scale."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.elements import Type
from ..graph.moves import sliced, transposed
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, select
from .axes import by_axis, counted_from_start, picked
from .convolutions import correlated
from .functions import cos, expm1, floor, log1p, sin
from .node import Node, Operator
from .products import matmul
from .sampling import as_position
from .sliding import Slide
from .tensors import Tensor, converted, dtype_of, held_as

_LARGEST_STORED_MATRIX = 2**25
"""In elements. A matrix grows with the square of the length, so a larger one is never held."""
_ROUNDING_OF_ZERO = 1e-14
_TILT = 1e-18
"""What stands for the sine of 0, unless the length is a power of two.

Models take a bin's phase with `atan2`, which PyTorch exports so that a negative real bin gets -pi
where its imaginary part is exactly 0, and NaN where both parts are. With this it gets pi, as in
training. ONNX Runtime gives an exact 0 only at those lengths, and rounding noise at others.
"""
_MEL_BREAK_HERTZ = 700


@dataclass(frozen=True)
class _Fourier:
    """A transform of signals whose last axis holds a real part, and perhaps an imaginary one."""

    length: Size
    onesided: bool
    inverse: bool = False

    @property
    def gives_reals(self) -> bool:
        return self.onesided and self.inverse

    @property
    def result(self) -> tuple[Size, int]:
        bins = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        return bins, 1 if self.gives_reals else 2

    def coefficients(self, build: Builder, kind: Type) -> Callable[..., Scalar]:
        """What a part of a sample adds to a part of a bin."""
        circle, n = _unit_circle(build, self.length, kind), self.length

        def coefficient(sample: Scalar, given: Scalar, bin_: Scalar, part: Scalar) -> Scalar:
            turn = sample * bin_ - sample * bin_ / n * n
            found = circle.at(turn, given ^ part)
            found = select(given > part if self.inverse else given < part, -found, found)
            if self.gives_reals:  # A sample stands for its mirror image too, unless it is its own.
                found = select(sample.equals(0) | (2 * sample).equals(n), found, 2 * found)
            return found / n if self.inverse else found

        return coefficient

    def is_stored(self, samples: Size, parts: int) -> bool:
        count = sizes.product((samples, parts, *self.result))
        return isinstance(count, int) and count <= _LARGEST_STORED_MATRIX

    def applied(self, build: Builder, x: Value, parts: int) -> Value:
        """For an `x` of [outer, inner, samples, parts]. Missing samples are zeros."""
        read = self.length // 2 + 1 if self.gives_reals else self.length
        samples, shape = sizes.smallest(x.shape[2], read), (*x.shape[:2], *self.result)
        x, coefficient = sliced(build, x, 2, 0, samples), self.coefficients(build, x.type)
        if not self.is_stored(samples, parts):
            return build.reduce(
                "sum",
                shape,
                (samples, parts),
                lambda at, over: x.at(*at[:2], *over) * coefficient(*over, *at[2:]),
            )
        matrix = _stored(build, build.compute((samples, parts, *self.result), coefficient))
        matrix = build.reshape(matrix, (samples * parts, sizes.product(self.result)))
        rows = build.reshape(x, (*x.shape[:2], samples * parts))
        return build.reshape(matmul(build, rows, matrix), shape)


def _unit_circle(build: Builder, count: Size, kind: Type) -> Value:
    """The cosine and the sine of each of `count` equal steps around it."""

    tilt = _TILT if isinstance(count, int) and count & (count - 1) else 0.0

    def coordinate(step: Scalar, part: Scalar) -> Scalar:
        angle = step.to("f64") * (2 * pi) / count
        found = select(part.equals(0), cos(angle), sin(angle))
        zero = select(part.equals(0), 0, cos(angle) * tilt)
        return select(abs(found) < _ROUNDING_OF_ZERO, zero, found).to(kind)

    return _stored(build, build.compute((count, 2), coordinate))


def _stored(build: Builder, x: Value) -> Value:
    """A constant is computed now, although it is larger than what it is made of."""
    return x if (array := build.array(x)) is None else build.constant(array)


def _parts(node: Node, x: Value, fourier: _Fourier) -> int:
    parts = node.fixed(x.shape[-1], "last axis, of real and imaginary parts,")
    allowed = (2,) if fourier.gives_reals else (1, 2)
    node.require(parts in allowed, f"its input's last axis cannot have the size {parts}")
    node.require(sizes.less(0, fourier.length), "its length must be positive")
    return parts


def _dft(node: Node) -> Value:
    build, x = node.build, node.input(0)
    node.require(x.rank >= 2, "its input has no axis to transform")
    given = node.integers(2, "axis") or [1 if node.opset < 20 else -2]
    [axis], sides = counted_from_start(node, given, x.rank), x.shape[:-1]
    node.require(sizes.less(axis, len(sides)), "it cannot transform the last axis")
    onesided, inverse = (bool(node.choice(name, 0, 1)) for name in ("onesided", "inverse"))
    samples = picked(axis, sides)
    [length] = node.integers(1) or [2 * (samples - 1) if onesided and inverse else samples]
    fourier = _Fourier(length, onesided, inverse)
    parts, (bins, result_parts) = _parts(node, x, fourier), fourier.result
    node.require(inverse or not onesided or parts == 1, "a onesided transform needs a real input")
    outer = picked(axis, [sizes.product(sides[:i]) for i in range(len(sides))])
    inner = picked(axis, [sizes.product(sides[i + 1 :]) for i in range(len(sides))])
    lines = transposed(build, build.reshape(x, (outer, samples, inner, parts)), (0, 2, 1, 3))
    y = transposed(build, fourier.applied(build, lines, parts), (0, 2, 1, 3))
    return build.reshape(y, (*by_axis([axis], [bins], sides), result_parts))


def _stft(node: Node) -> Value:
    build, x, window = node.build, node.input(0), node.optional(2)
    node.require(x.rank in (2, 3), "its signal must be [batch, samples, parts]")
    x = x if x.rank == 3 else build.reshape(x, (*x.shape, 1))
    lengths = [*(node.integers(3) or ()), *(window.shape if window else ())] or [x.shape[1]]
    length = build.same(*lengths, message="its window's size is not its frame_length")
    weights = build.reshape(window, [length]) if window else build.full([length], 1, x.type)
    fourier = _Fourier(length, bool(node.choice("onesided", 1, 0)))
    parts, [step] = _parts(node, x, fourier), build.sizes_of(node.input(1))
    node.require(sizes.less(0, step), "its frame_step must be positive")
    node.require(sizes.at_most(length, x.shape[1]), "its signal is shorter than a frame")
    shape = (x.shape[0], (x.shape[1] - length) // step + 1)
    if not (
        isinstance(step, int)
        and build.contents.is_constant(weights)
        and fourier.is_stored(length, parts)
    ):
        frames = build.compute(
            (*shape, length, parts),
            lambda *at: x.at(at[0], at[1] * step + at[2], at[3]) * weights.at(at[2]),
        )
        return fourier.applied(build, frames, parts)
    coefficient = fourier.coefficients(build, x.type)

    def tap(bin_: Scalar, part: Scalar, given: Scalar, sample: Scalar) -> Scalar:
        return coefficient(sample, given, bin_, part) * weights.at(sample)

    filters = build.compute((*fourier.result, parts, length), tap)
    filters = build.reshape(
        _stored(build, filters), (1, sizes.product(fourier.result), parts, length)
    )
    y = correlated(
        build, transposed(build, x, (0, 2, 1)), filters, [Slide(length, step, stops=shape[1])]
    )
    return build.reshape(transposed(build, y, (0, 2, 1)), (*shape, *fourier.result))


def _mel_weight_matrix(node: Node) -> Tensor:
    build, dtype = node.build, dtype_of(node.attribute("output_datatype", 1))
    [bands], [length], [rate] = (build.sizes_of(node.input(i)) for i in range(3))
    [lower], [upper] = (build.scalars(node.input(i)) for i in (3, 4))
    node.require(sizes.less(0, sizes.smallest(bands + 1, length, rate)), "a count is not positive")
    bins = length // 2 + 1

    def bin_of(hertz: Scalar) -> Scalar:
        return as_position(floor(hertz.to("f64") * (length + 1) / rate))

    for end in map(bin_of, (lower, upper)):
        node.require(build.measure((end >= 0) & (end < bins)), "an edge lies outside the spectrum")
    # The mel scale's own factor cancels on the way back to hertz.
    low, high = (log1p(x.to("f64") / _MEL_BREAK_HERTZ) for x in (lower, upper))
    step = (high - low) / (bands + 2)
    edges = build.compute(
        [bands + 2],
        lambda *at: bin_of(_MEL_BREAK_HERTZ * expm1(low + at[0].to("f64") * step)),
    )
    edges = _stored(build, edges)

    def weight(row: Scalar, band: Scalar) -> Scalar:
        at, (left, peak, right) = row.to("f64"), (edges.at(band + i).to("f64") for i in range(3))
        slope = select(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        return select(at.equals(peak), 1, select((at > left) & (at < right), slope, 0))

    matrix = converted(build, build.compute((bins, bands), weight), held_as(dtype))
    return Tensor(_stored(build, matrix), dtype)


OPERATORS: dict[str, Operator] = {
    "DFT": _dft,
    "MelWeightMatrix": _mel_weight_matrix,
    "STFT": _stft,
}
