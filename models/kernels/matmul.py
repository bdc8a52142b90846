"""Matrix products and convolutions."""

from collections.abc import Sequence
from math import prod
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..elements import ElementType
from ..values import is_none
from .description import (
    RESULT_PROGRAM,
    InputType,
    KernelDescription,
    KernelTensor,
    Tensors,
    WeightType,
    check_epilogue,
    check_fill,
    results_of,
    sizes_text,
    stored_type,
)
from .program import Count, Extent, FusedProgram, typical
from .windows import Window, all_extents, filter_text, outputs_text

NARROW_WEIGHTS = ("f16", "bf16", "u4")
"""They are widened to f32 as the kernel runs."""
LARGEST_SMALL_WEIGHT = 64
"""Two products of such a weight and a byte fit 16 bits."""
CODES_A_STEP, LONGEST_ROUNDED_RUN, MIDDLE_CODE = 8, 32, 8
_MOST_GROUP_PIXELS = 2**16
Windows = Annotated[tuple[Window, ...], Field(max_length=3)]


class Matmul(KernelDescription):
    """A matrix product; with windows, a convolution.

    image    [batch, rows, window inputs…, groups, depth]
    weights  [batch, groups, window taps…, depth, columns]
    result   [batch, rows, window outputs…, groups, columns], through the epilogue
    """

    family: Literal["matmul"] = "matmul"
    batch: Extent = 1
    rows: Extent = Field(description="For a convolution, the number of images.")
    columns: Extent = Field(description="Fixed, unless two computed f32 matrices are multiplied.")
    depth: Extent = Field(description="Likewise.")
    groups: Count = 1
    windows: Windows = ()
    planar: bool = Field(
        default=False,
        description="Whether the image has its channels before its pixels; with groups, the result"
        " does too.",
    )
    input: InputType = "f32"
    weights: WeightType = "f32"
    constant_weights: bool = True
    small_weights: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether constant i8 weights all lie within -64 and 64.",
    )
    structured_weights: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether constant floats that would otherwise suit `winograd-inner` are whole"
        " numbers, or a third of some row or column is near 0.",
    )
    weight_block: Count = Field(
        default=1, description="How many 4-bit weights of a column share a scale and a zero point."
    )
    rounded_run: Literal[0, 8, 16, 32] = Field(
        default=0,
        exclude_if=not_,
        description="If inputs are rounded to bytes for 4-bit weights, how many share a scale.",
    )
    centred_codes: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether inputs are rounded, and all zero points of the 4-bit weights are 8.",
    )
    short_scales: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether the scales of centred codes fit bf16 exactly, as those of a model"
        " that was trained in it do.",
    )
    one_image: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether the rows are the pixels of one 2-D image with both sides above 1, as"
        " in a 1x1 convolution, and so never those of several samples or tokens.",
    )
    image_pixels: Extent | None = Field(
        default=None,
        exclude_if=is_none,
        description="If they are those of a batch of such images, how many each has.",
    )
    fill: int | None = Field(
        default=None, ge=0, description="The epilogue's step that gives the padding, if not 0."
    )
    epilogue: FusedProgram

    @property
    def name(self) -> str:
        return "convolution" if self.windows else "matmul"

    @property
    def programs(self) -> dict[str, FusedProgram]:
        return {RESULT_PROGRAM: self.epilogue}

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return results_of(self.epilogue)

    @property
    def taps(self) -> int:
        return prod(window.used_taps for window in self.windows)

    @property
    def is_plain_3x3(self) -> bool:
        shapes = [(w.taps, w.stride, w.dilation, w.spacing) for w in self.windows]
        return shapes == [(3, 1, 1, 1)] * 2

    @property
    def is_one_float_matrix(self) -> bool:
        """Whether it multiplies by a single matrix of constant floats, with no windows."""
        floats = self.weights in ("f32", "f16", "bf16") and self.constant_weights
        return floats and self.repeats == 1 and not self.windows

    @property
    def has_pixels(self) -> bool:
        """Whether that is what its rows are."""
        return bool(self.windows or self.one_image or self.image_pixels)

    @property
    def has_planar_result(self) -> bool:
        return self.planar and self.groups > 1

    @property
    def phases(self) -> int:
        """How many interleaved convolutions a transposed one consists of."""
        return prod(window.spacing for window in self.windows)

    @property
    def pixels(self) -> int:
        """The typical outputs of one image in one phase."""
        return prod(-(-w.typical_outputs // w.spacing) for w in self.windows)

    @property
    def has_fixed_rows(self) -> bool:
        return all(isinstance(x, int) for x in (self.rows, *(w.outputs for w in self.windows)))

    @property
    def fixed_columns(self) -> int:
        """For the code of constant weights, bytes or windows, where they cannot vary."""
        assert isinstance(self.columns, int)
        return self.columns

    @property
    def fixed_depth(self) -> int:
        assert isinstance(self.depth, int)
        return self.depth

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows, columns and depth that a scheme tiles."""
        pixels = typical(self.rows) * self.pixels
        columns, depth = typical(self.columns), typical(self.depth)
        return (columns, pixels, depth) if self.has_planar_result else (pixels, columns, depth)

    @property
    def loop_names(self) -> tuple[str, str, str]:
        if self.has_planar_result:
            return "output channels", "pixels", "input channels"
        if self.has_pixels:
            return "pixels", "output channels", "input channels"
        return super().loop_names

    @property
    def repeats(self) -> int:
        """How often those loops run."""
        return typical(self.batch) * self.groups * self.phases * self.taps

    @property
    def tensors(self) -> Tensors:
        sides, taps = [w.inputs for w in self.windows], [w.taps for w in self.windows]
        weights = (self.batch, self.groups, *taps, self.depth, self.columns)
        image = (self.batch, self.rows, *sides, self.groups, self.depth)
        return {
            "image": KernelTensor(image, self.element),
            "weights": KernelTensor(weights, stored_type(self.weights), self.constant_weights),
        }

    @property
    def element(self) -> ElementType:
        return stored_type(self.input)

    @property
    def text(self) -> str:
        weights = "" if self.weights == "f32" else f", {self.weights} weights"
        if not self.windows:
            batch = [self.repeats] if self.repeats > 1 else []
            return f"matmul {sizes_text(*batch, *self.sizes)}{weights}"
        name = "transposed convolution" if self.phases > 1 else "convolution"
        channels = (
            f"{self.groups * self.fixed_depth} to {self.groups * self.fixed_columns} channels"
        )
        groups = f" in {self.groups} groups" if self.groups > 1 else ""
        out = outputs_text(typical(self.batch, self.rows), self.windows)
        return f"{name} {filter_text(self.windows)}, {channels}{groups}, out {out}{weights}"

    @property
    def types_text(self) -> str:
        if self.has_narrow_weights:
            return f"{'i8' if self.rounded_run else 'f32'}x{self.weights}"
        return self.element

    @property
    def multiplied_type(self) -> ElementType:
        return self.element

    @property
    def weight_bytes(self) -> float:
        return self.tensors["weights"].bytes * self.constant_weights / (1 + (self.weights == "u4"))

    @property
    def activation_bytes(self) -> int:
        return self.memory_bytes - self.tensors["weights"].bytes * self.constant_weights

    @property
    def has_narrow_weights(self) -> bool:
        return self.weights in NARROW_WEIGHTS

    @property
    def rounds_inputs(self) -> bool:
        return self.rounded_run > 0

    def _extents(self) -> list[Extent]:
        return super()._extents() + all_extents(self.windows) + [self.image_pixels or 1]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (isinstance(self.columns, int) and isinstance(self.depth, int)):
            kind = (self.input, self.constant_weights, self.windows, self.groups, self.planar)
            if kind != ("f32", False, (), 1, False):
                raise ValueError(
                    "only a product of computed f32 matrices has run-time columns or depth"
                )
        outputs = [window.outputs for window in self.windows]
        channels = self.columns if self.groups == 1 else self.groups * self.fixed_columns
        *rows, columns = [channels, *outputs] if self.has_planar_result else [*outputs, channels]
        check_epilogue(self.epilogue, (self.batch, self.rows, *rows), columns)
        check_fill(self.epilogue, self.fill, self.element)
        floats, plain = self.input == "f32", self.weights == "f32"
        rules = (
            floats == (self.weights not in ("i8", "u8")),
            self.constant_weights or plain or not floats,
            not self.constant_weights or (isinstance(self.batch, int) and self.weights != "u8"),
            not self.planar or floats,
            not self.has_planar_result or (plain and self.batch == 1 and self.fill is None),
            not self.has_planar_result or suits_grouped_planes(self.windows, self.fixed_depth),
            self.phases == 1 or (self.constant_weights and not self.epilogue.has("row-sums")),
            # The gaps are skipped, so what a zero point takes off differs between the phases.
            self.phases == 1 or floats or self.fill is None or self.epilogue.has("column-sums"),
            self.weights != "u4" or (self.repeats == 1 and self.weight_block % 2 == 0),
            self.weight_block == 1
            or (self.constant_weights and self.fixed_depth % self.weight_block == 0),
            not self.small_weights or (self.weights == "i8" and self.constant_weights),
            not self.rounded_run or (self.weights == "u4" and not self.windows),
            self.weight_block % (self.rounded_run or 1) == 0,
            not (self.image_pixels and self.windows),
            self.rounds_inputs or not self.centred_codes,
            self.centred_codes or not self.short_scales,
        )
        if not all(rules):
            raise ValueError("no kernel multiplies operands of these types and layouts")
        return self


def suits_grouped_planes(windows: Sequence[Window], depth: int) -> bool:
    """Whether vectors can run along all pixels of a group's channels, which are copied whole."""
    return (
        len(windows) == 2
        and all(w.is_fixed and w.stride == w.spacing == 1 for w in windows)
        and windows[1].padded <= 2 * windows[1].typical_outputs
        and depth * prod(window.padded for window in windows) <= _MOST_GROUP_PIXELS
    )
