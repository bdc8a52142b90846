"""Where the taps of a window lie in an image. No patch is copied, and no padding is stored."""

from collections.abc import Sequence
from functools import reduce
from math import prod

from ...models.kernels.families import Window
from .code import Code, Index, Pointer, Value, flat
from .fused import vectors

_FILL_LANES = 64


class Image:
    """Pixels of `channels` elements each. A tap outside the image reads a pixel of padding."""

    def __init__(
        self,
        code: Code,
        start: Pointer,
        windows: Sequence[Window],
        channels: int,
        fill: Value | None,
        planar: bool = False,
    ) -> None:
        self._code, self._start, self._windows = code, start, windows
        self._sides = [window.inputs for window in windows]
        self._image_stride = prod(self._sides) * channels
        self._pixel_stride = 1 if planar else channels
        self.channel_stride = prod(self._sides) if planar else 1
        self._padding = start
        if any(window.is_padded for window in windows):
            self._padding = code.scratch(channels * self.channel_stride, start.element)
            fill = fill or code.constant(0, start.element)
            for at, lanes in vectors(code, channels, 1 if planar else _FILL_LANES):
                self._padding.at(at * self.channel_stride).store(fill.broadcast(lanes))

    def holds(self, corners: Sequence[Sequence[Index]]) -> Value | None:
        """Whether the windows at these corners lie inside, with a pixel to spare after them.

        None if there is no padding.
        """
        tests = [
            self._code.index(first).compare(
                "<", max(w.inputs - (w.used_taps - 1) * w.dilation - 1, 0)
            )
            for corner in corners
            for w, first in zip(self._windows, corner, strict=True)
            if w.is_padded
        ]
        return reduce(lambda a, b: a.apply("arith.andi", b), tests) if tests else None

    def pixel(
        self, image: Index, corner: Sequence[Index], offsets: Sequence[Index], sure: bool = False
    ) -> Pointer:
        """The pixel at some offsets from the corner of a window. It is `sure` to lie inside."""
        inside: Value | None = None
        for window, first, offset in zip(self._windows, corner, offsets, strict=True):
            if window.is_padded and not sure:
                within = self._code.index(first + offset).compare("<", window.inputs)
                inside = inside.apply("arith.andi", within) if inside else within
        start = image * self._image_stride + flat(corner, self._sides) * self._pixel_stride
        pixel = self._start.at(start).at(flat(offsets, self._sides) * self._pixel_stride)
        return pixel.otherwise(inside, self._padding)


def corner_of(window: Window, output: Index, phase: Index = 0) -> tuple[Index, Index]:
    """The input that an output's first tap meets, and the output's place among all phases.

    Only every `spacing`-th tap of a transposed convolution meets an input. The outputs whose
    first such tap is `phase` form an ordinary convolution, and `output` counts through those.
    """
    if window.spacing == 1:
        return output * window.stride - window.padding, output
    spacing = window.spacing
    place = (window.padding + spacing - phase) % spacing
    behind = (window.padding + spacing - phase - place) // spacing - 1
    return output - behind, output * spacing + place
