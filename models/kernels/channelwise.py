"""Depthwise convolutions and pools."""

from collections.abc import Sequence
from math import prod
from operator import not_
from typing import Literal, Self

from pydantic import Field, model_validator

from ..elements import ElementType
from .description import (
    RESULT_PROGRAM,
    InputType,
    KernelDescription,
    KernelTensor,
    Tensors,
    check_epilogue,
    check_fill,
    results_of,
    stored_type,
)
from .program import Count, Extent, FusedProgram, typical
from .windows import MAX_UNROLLED_TAPS, Window, all_extents, filter_text, outputs_text

_LEAST_PLANE_WIDTH, _MOST_PLANE_PIXELS = 12, 2**19


class Channelwise(KernelDescription):
    """A depthwise convolution or a pool: a window over each channel alone.

    image    [images, window inputs…, channels]
    weights  [window taps…, channels], constant, in the type of the sums
    result   [images, window outputs…, channels], through the epilogue
    """

    family: Literal["channelwise"] = "channelwise"
    operation: Literal["weighted", "sum", "max"]
    images: Extent
    channels: Count
    windows: tuple[Window, Window]
    planar: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether the image and the result have their channels before their pixels.",
    )
    input: InputType = "f32"
    fill: int | None = Field(default=None, ge=0, description="As for a matmul.")
    epilogue: FusedProgram

    @property
    def name(self) -> str:
        return "depthwise convolution" if self.operation == "weighted" else "pooling"

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {RESULT_PROGRAM: self.epilogue}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return results_of(self.epilogue)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The pixels, channels and taps that a scheme tiles."""
        down, across = self.windows
        pixels = typical(self.images, down.outputs, across.outputs)
        return pixels, self.channels, down.taps * across.taps

    @property
    def loop_names(self) -> tuple[str, str, str]:
        return "pixels", "channels", "taps"

    @property
    def tensors(self) -> Tensors:
        sides = [window.inputs for window in self.windows]
        found = {"image": KernelTensor((self.images, *sides, self.channels), self.element)}
        if self.operation == "weighted":
            found["weights"] = KernelTensor((self.sizes[2], self.channels), self.sum_type, True)
        return found

    @property
    def element(self) -> ElementType:
        return stored_type(self.input)

    @property
    def text(self) -> str:
        name = "max pooling" if self.operation == "max" else self.name
        out = outputs_text(typical(self.images), self.windows)
        return f"{name} {filter_text(self.windows)}, {self.channels} channels, out {out}"

    @property
    def sum_type(self) -> ElementType:
        return "f32" if self.input == "f32" else "i32"

    def _extents(self) -> list[Extent]:
        return super()._extents() + all_extents(self.windows)

    @model_validator(mode="after")
    def _check(self) -> Self:
        pixels = [window.outputs for window in self.windows]
        *rows, columns = [self.channels, *pixels] if self.planar else [*pixels, self.channels]
        check_epilogue(self.epilogue, (self.images, *rows), columns)
        is_pool = self.operation != "weighted"
        floats = self.input == "f32" and (is_pool or self.fill is None)
        if self.planar and not (floats and suits_planes(self.windows, is_pool)):
            raise ValueError("no kernel computes this window over a channels-first image")
        check_fill(self.epilogue, self.fill, self.element)
        if any(window.spacing > 1 for window in self.windows):
            raise ValueError("no kernel computes a transposed depthwise convolution")
        return self


def suits_planes(windows: Sequence[Window], is_pool: bool) -> bool:
    """Whether vectors can run along the lines of one channel, which is copied whole."""
    return (
        len(windows) == 2
        and all(window.is_fixed for window in windows)
        and windows[1].stride <= 1 + is_pool
        and windows[1].typical_outputs >= _LEAST_PLANE_WIDTH
        and prod(window.taps for window in windows) <= MAX_UNROLLED_TAPS
        and prod(w.reach + typical(w.padding) + w.typical_inputs for w in windows)
        <= _MOST_PLANE_PIXELS
    )
