"""How a filter slides over an image, in a convolution or a pool."""

from collections.abc import Sequence
from math import prod
from operator import not_
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..values import Record
from .description import sizes_text
from .program import Count, Extent, RunTimeSize, typical

MAX_UNROLLED_TAPS = 49


class Window(Record):
    """How a filter slides along one axis of an image."""

    inputs: Extent
    outputs: Extent
    taps: Count
    stride: Count = 1
    dilation: Count = 1
    padding: Annotated[int, Field(ge=0, le=2**16)] | RunTimeSize = Field(
        default=0, description="Before the first input."
    )
    spacing: Count = Field(
        default=1, description="Between inputs, with zeros in the gaps: a transposed convolution."
    )
    stays_inside: bool = Field(
        default=False,
        exclude_if=not_,
        description="With run-time sizes, whether no tap ever falls outside the image.",
    )

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(x, int) for x in (self.inputs, self.outputs, self.padding))

    @property
    def is_padded(self) -> bool:
        """Whether any tap may fall outside the image."""
        if self.spacing > 1 or self.padding != 0:
            return True
        return self.reach > self.typical_inputs if self.is_fixed else not self.stays_inside

    @property
    def typical_inputs(self) -> int:
        return typical(self.inputs)

    @property
    def typical_outputs(self) -> int:
        return typical(self.outputs)

    @property
    def reach(self) -> int:
        """How many positions the taps of all outputs typically span, padding included."""
        return (self.typical_outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        """The typical inputs with all their padding."""
        return max(self.reach, typical(self.padding) + self.typical_inputs)

    @property
    def used_taps(self) -> int:
        """How many taps meet an input, and not a gap, for one output."""
        return -(-self.taps // self.spacing)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.spacing > 1 and (self.stride, self.dilation) != (1, 1):
            raise ValueError("a window with gaps between its inputs takes no stride or dilation")
        return self


def all_extents(windows: Sequence[Window]) -> list[Extent]:
    return [x for window in windows for x in (window.inputs, window.outputs, window.padding)]


def filter_text(windows: Sequence[Window]) -> str:
    strides = [window.stride for window in windows]
    stride = sizes_text(*(strides if len(set(strides)) > 1 else strides[:1]))
    taps = sizes_text(*(window.taps for window in windows))
    return f"{taps} stride {stride}" if prod(strides) > 1 else taps


def outputs_text(images: int, windows: Sequence[Window]) -> str:
    return sizes_text(
        *([images] if images > 1 else []), *(window.typical_outputs for window in windows)
    )
