"""Where the taps of a window lie in an image. No patch is copied, and no padding is stored."""

from collections.abc import Iterator, Sequence
from functools import reduce

from ...models.kernels.windows import Window
from .code import Code, flat
from .fused import vectors
from .registers import Index, Pointer, Register

_FILL_LANES = 64
_WORD_BITS = 63


class Image:
    """Pixels of `channels` elements each. A tap outside the image reads a pixel of padding."""

    def __init__(
        self,
        code: Code,
        start: Pointer,
        windows: Sequence[Window],
        channels: Index,
        fill: Register | None,
        planar: bool = False,
    ) -> None:
        self._code, self._start, self._windows, self._planar = code, start, windows, planar
        self._sides = [code.extent(window.inputs) for window in windows]
        pixels = code.extent(*(window.inputs for window in windows))
        self._image_stride = pixels * channels
        self._pixel_stride = 1 if planar else channels
        self._channel_stride = pixels if planar else 1
        self._padding = start
        if any(window.is_padded for window in windows):
            assert isinstance(channels, int)
            stored = 1 if planar else channels
            self._padding = code.scratch(stored, start.element)
            fill = fill or code.constant(0, start.element)
            for at, lanes in vectors(code, stored, _FILL_LANES):
                self._padding.at(at).store(fill.broadcast(lanes))

    def holds(self, *corners: Sequence[Index]) -> Register:
        """Whether the windows at these corners lie inside, with a pixel to spare after them."""
        code, last = self._code, len(self._windows) - 1
        ends = [
            code.most(side - ((w.used_taps - 1) * w.dilation + (axis == last)), 0)
            for axis, (w, side) in enumerate(zip(self._windows, self._sides, strict=True))
        ]
        tests = [
            code.index(first).compare("<", end)
            for corner in corners
            for first, end in zip(corner, ends, strict=True)
        ]
        return reduce(Register.__and__, tests)

    def pixel(
        self, image: Index, corner: Sequence[Index], offsets: Sequence[Index], sure: bool = False
    ) -> Pointer:
        """The pixel at some offsets from the corner of a window. It is `sure` to lie inside."""
        return self.channels(image, corner, offsets, sure)[0]

    def line(
        self, image: Index, corner: Sequence[Index], down: Index, across: Sequence[int]
    ) -> Iterator[Pointer]:
        """The pixels at these offsets along one line of a 2-D image.

        A bit tells whether each lies inside. A test of its own would hold a register for each.
        """
        code, (height, width) = self._code, self._sides
        meets = code.index(corner[0] + down).compare("<", height)
        for offsets in (across[i : i + _WORD_BITS] for i in range(0, len(across), _WORD_BITS)):
            tests = (code.index(corner[1] + x).compare("<", width) for x in offsets)
            columns = sum(x.select(code.index(2**i), 0) for i, x in enumerate(tests))
            bits = meets.select(code.index(columns), 0).opaque()
            for i, x in enumerate(offsets):
                inside = (bits & code.index(2**i)).compare("!=", 0)
                yield self.pixel(image, corner, [down, x], sure=True).otherwise(
                    inside, self._padding
                )

    def channels(
        self, image: Index, corner: Sequence[Index], offsets: Sequence[Index], sure: bool = False
    ) -> tuple[Pointer, Index]:
        """That pixel, and how far apart its channels lie.

        A channels-first image's padding is one number, which all channels read.
        """
        inside: Register | None = None
        for window, side, first, offset in zip(
            self._windows, self._sides, corner, offsets, strict=True
        ):
            if window.is_padded and not sure:
                within = self._code.index(first + offset).compare("<", side)
                inside = inside & within if inside else within
        start = image * self._image_stride + flat(corner, self._sides) * self._pixel_stride
        pixel = self._start.at(start).at(flat(offsets, self._sides) * self._pixel_stride)
        stride = self._channel_stride
        if self._planar and inside:
            stride = inside.select(self._code.index(stride), 0)
        return pixel.otherwise(inside, self._padding), stride


def each_tap(
    code: Code, windows: Sequence[Window], unrolled: bool = False, done: tuple[Index, ...] = ()
) -> Iterator[tuple[Index, list[Index]]]:
    """Nested loops over a filter: each tap's number, and its offsets in the image.

    The innermost loop may be `unrolled`.
    """
    if len(done) < len(windows):
        count, innermost = windows[len(done)].used_taps, len(done) == len(windows) - 1
        for tap in range(count) if unrolled and innermost else code.range(0, count):
            yield from each_tap(code, windows, unrolled, (*done, tap))
        return
    offsets = [tap * window.dilation for tap, window in zip(done, windows, strict=True)]
    yield flat(done, [window.used_taps for window in windows]), offsets


def overhanging(window: Window, group: int) -> Window:
    """For outputs that are computed in whole groups. The last may read past the image."""
    outputs = window.outputs
    outputs = -(-outputs // group) * group if isinstance(outputs, int) else outputs
    return window.model_copy(update={"outputs": outputs, "stays_inside": False})


def corner_of(code: Code, window: Window, output: Index, phase: Index = 0) -> tuple[Index, Index]:
    """The input that an output's first tap meets, and the output's place among all phases.

    Only every `spacing`-th tap of a transposed convolution meets an input. The outputs whose
    first such tap is `phase` form an ordinary convolution, and `output` counts through those.
    """
    padding, spacing = code.extent(window.padding), window.spacing
    if spacing == 1:
        return output * window.stride - padding, output
    place = (padding + spacing - phase) % spacing
    behind = (padding + spacing - phase - place) // spacing - 1
    return output - behind, output * spacing + place
