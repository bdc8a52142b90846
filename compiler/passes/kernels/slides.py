"""How the filter of a convolution or a pool slides along each axis of its image."""

from dataclasses import dataclass

from ....models.kernels.windows import Window
from ...graph import sizes
from ...graph.layers import Nest, loop_steps
from ...graph.sizes import Size
from ...graph.values import Scalar
from .axes import Axis, Dimension, Subscript, Unsupported, fixed_size, size_of
from .kinds import factors, loops_of, window_axes
from .operands import Operands
from .tracing import Tracer


@dataclass(frozen=True)
class TracedSlide:
    inputs: Dimension
    outputs: Dimension
    taps: Dimension
    stride: int
    dilation: int
    before: Size
    spacing: int

    def window(self, operands: Operands) -> Window:
        inputs, taps = size_of(self.inputs), fixed_size(self.taps)
        reach = (size_of(self.outputs) - 1) * self.stride + (taps - 1) * self.dilation + 1
        inside = self.before == 0 and sizes.at_most(reach, inputs) == 1
        return Window(
            inputs=operands.extent(self.inputs),
            outputs=operands.extent(self.outputs),
            taps=taps,
            stride=self.stride,
            dilation=self.dilation,
            padding=operands.extent_of(self.before),
            spacing=self.spacing,
            stays_inside=inside and not sizes.is_fixed(inputs, reach),
        )


class Slides:
    """Trace the image at `subscript`, which finds its padding, and then ask what was `found`."""

    def __init__(self, tracer: Tracer, nest: Nest, image: Scalar, loops: list[Dimension]) -> None:
        self._tracer, self._nest, self._loops = tracer, nest, loops
        self._steps = [loop_steps(position) or {} for position in image.args]
        shape = image.detail.shape
        self._positions = {i: tracer.bound_axis(nest, i, shape[i]) for i in self._axes(image)}
        tracer.margins = dict.fromkeys(self._positions.values())
        self.subscript: Subscript = tuple(
            (self._positions[i],) if i in self._positions else loops[min(x)] if x else ()
            for i, x in enumerate(self._steps)
        )

    def found(self) -> list[TracedSlide]:
        return [self._slide(self._steps[i], axis) for i, axis in self._positions.items()]

    def _axes(self, image: Scalar) -> list[int]:
        """Pixels after a sliding axis slide too, with one tap, so that channels stay innermost.

        So do the lines of a group's plane, which a kernel may then read where it lies.
        """
        sliding, pair = window_axes(self._nest), factors(self._nest)
        if not sliding or (pair is None and sliding[0] < 2):
            return sliding
        weights, rank = (loops_of(pair[1]) if pair else None) or set[int](), self._nest.result.rank
        written = {i: x for i, steps in enumerate(self._steps) for x in steps if x < rank}
        pixels = [i for i, x in written.items() if x not in weights]
        group = min((i for i, x in written.items() if x in weights), default=len(self._steps))
        plane = [i for i in pixels if i > group]
        later = [i for i in pixels if i > sliding[0]]
        return sorted({*sliding, *later, *(plane if len(plane) == 2 else ())})

    def _slide(self, steps: dict[int, int], position: Axis) -> TracedSlide:
        rank = self._nest.result.rank
        output, tap = (
            next((x for x in steps if (x >= rank) == reduced), None) for reduced in (False, True)
        )
        if len(steps) != (output is not None) + (tap is not None):
            raise Unsupported
        margin = self._tracer.margins[position]
        return TracedSlide(
            inputs=(margin.inner if margin else position,),
            outputs=() if output is None else self._loops[output],
            taps=() if tap is None else self._loops[tap],
            stride=1 if output is None else steps[output],
            dilation=1 if tap is None else steps[tap],
            before=margin.before if margin else 0,
            spacing=margin.spacing if margin else 1,
        )
