"""Copies of a channels-first image's planes, each inside a border of zeros. Its sides are fixed."""

from collections.abc import Sequence

from ...models.kernels.windows import Window
from .code import Code
from .fused import vectors
from .registers import Index


class PaddedPlanes:
    """Lines lie `width` floats apart. `spare` zeros follow the last plane."""

    def __init__(
        self, code: Code, windows: Sequence[Window], count: int, width: int, lanes: int, spare: int
    ) -> None:
        self._code, self._windows, self._count = code, windows, count
        self._width, self._lanes = width, lanes
        self.stride = windows[0].padded * width
        self.start = code.scratch(count * self.stride + spare, "f32")
        for at, used in vectors(code, count * self.stride + spare, lanes):
            self.start.at(at).store(code.constant(0, "f32", used))

    def copy(self, first: Index) -> None:
        """Takes the image's planes from this one on."""
        code, (down, across) = self._code, self._windows
        corner = self.start.at(
            code.extent(down.padding) * self._width + code.extent(across.padding)
        )
        for plane in code.range(0, self._count):
            source = code.input("image", "f32").at(
                (first + plane) * (down.typical_inputs * across.typical_inputs)
            )
            for y in code.range(0, down.typical_inputs):
                target = corner.at(plane * self.stride + y * self._width)
                for x, used in vectors(code, across.typical_inputs, self._lanes):
                    target.at(x).store(source.at(y * across.typical_inputs + x).load(used))
