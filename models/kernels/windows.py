"""How a filter slides over an image, in a convolution or a pool."""

from collections.abc import Sequence
from math import prod

from pydantic import Field

from ..values import Value
from .description import sizes_text
from .program import Count

MAX_UNROLLED_TAPS = 49


class Window(Value):
    """How a filter slides along one axis of an image."""

    inputs: Count
    outputs: Count
    taps: Count
    stride: Count = 1
    dilation: Count = 1
    padding: int = Field(default=0, ge=0, le=2**16, description="Before the first input.")
    spacing: Count = Field(
        default=1, description="Between inputs, with zeros in the gaps: a transposed convolution."
    )

    @property
    def is_padded(self) -> bool:
        """Whether any tap falls outside the image."""
        return self.spacing > 1 or self.padding > 0 or self.reach > self.inputs

    @property
    def reach(self) -> int:
        """How many positions the taps of all outputs span, padding included."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        """The inputs with all their padding."""
        return max(self.reach, self.padding + self.inputs)

    @property
    def used_taps(self) -> int:
        """How many taps meet an input, and not a gap, for one output."""
        return -(-self.taps // self.spacing)


def filter_text(windows: Sequence[Window]) -> str:
    strides = [window.stride for window in windows]
    stride = sizes_text(*(strides if len(set(strides)) > 1 else strides[:1]))
    taps = sizes_text(*(window.taps for window in windows))
    return f"{taps} stride {stride}" if prod(strides) > 1 else taps


def outputs_text(images: int, windows: Sequence[Window]) -> str:
    return sizes_text(*([images] if images > 1 else []), *(window.outputs for window in windows))
