"""What a kernel of each family computes. With a scheme, that is all that its generator needs."""

from collections.abc import Sequence
from math import prod
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..elements import ElementType, width
from ..values import Value
from .program import Count, Extent, FusedProgram, Layout, RunTimeSize, typical

InputType = Literal["f32", "i8", "u8"]
WeightType = Literal["f32", "f16", "bf16", "i8", "u8", "u4"]
NARROW_WEIGHTS = ("f16", "bf16", "u4")
"""They are widened to f32 as the kernel runs."""
MAX_UNROLLED_TAPS = 49
LARGEST_SMALL_WEIGHT = 64
"""Two products of such a weight and a byte fit 16 bits."""
CODES_A_STEP, LONGEST_ROUNDED_RUN = 8, 32
_LEAST_PLANE_WIDTH, _MOST_PLANE_PIXELS = 12, 2**19
_MOST_GROUP_PIXELS = 2**16
Tensors = dict[str, tuple[tuple[Extent, ...], ElementType]]
"""By name, the extents and the stored type of what a kernel reads besides its program's."""


def stored_type(kind: InputType | WeightType) -> ElementType:
    """MLIR's integers have no sign."""
    return "i8" if kind in ("i8", "u8", "u4") else kind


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


def _check_epilogue(epilogue: FusedProgram, rows: tuple[Extent, ...], columns: int) -> None:
    """Signatures come from the network too, and the code trusts its sizes."""
    fits = typical(*epilogue.loops[:-1]) == typical(*rows) and epilogue.loops[-1] == columns
    if not fits or len(epilogue.results) != 1 or not epilogue.is_vector(epilogue.results[0]):
        raise ValueError("the epilogue must give one result for each of the kernel's sums")


def _check_fill(epilogue: FusedProgram, fill: int | None, element: ElementType) -> None:
    fitting = [
        i for i, x in enumerate(epilogue.steps) if x.type == element and not epilogue.varies[i]
    ]
    if fill not in (None, *fitting):
        raise ValueError("the padding must be one number of the image's type")


Windows = Annotated[tuple[Window, ...], Field(max_length=3)]


class Matmul(Value):
    """A matrix product; with windows, a convolution.

    image    [batch, rows, window inputs…, groups, depth]
    weights  [batch, groups, window taps…, depth, columns]
    result   [batch, rows, window outputs…, groups, columns], through the epilogue
    """

    family: Literal["matmul"] = "matmul"
    batch: Extent = 1
    rows: Extent = Field(description="For a convolution, the number of images.")
    columns: Count
    depth: Count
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
    weight_block: Count = Field(
        default=1, description="How many 4-bit weights of a column share a scale and a zero point."
    )
    rounded_run: Literal[0, 8, 16, 32] = Field(
        default=0,
        exclude_if=not_,
        description="If inputs are rounded to bytes for 4-bit weights, how many share a scale.",
    )
    fill: int | None = Field(
        default=None, ge=0, description="The epilogue's step that gives the padding, if not 0."
    )
    epilogue: FusedProgram

    @property
    def name(self) -> str:
        return "convolution" if self.windows else "matmul"

    @property
    def program(self) -> FusedProgram:
        return self.epilogue

    @property
    def taps(self) -> int:
        return prod(window.used_taps for window in self.windows)

    @property
    def is_plain_3x3(self) -> bool:
        shapes = [(w.taps, w.stride, w.dilation, w.spacing) for w in self.windows]
        return shapes == [(3, 1, 1, 1)] * 2

    @property
    def has_planar_result(self) -> bool:
        return self.planar and self.groups > 1

    @property
    def phases(self) -> int:
        """How many interleaved convolutions a transposed one consists of."""
        return prod(window.spacing for window in self.windows)

    @property
    def pixels(self) -> int:
        """The outputs of one image in one phase."""
        return prod(window.outputs for window in self.windows) // self.phases

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows, columns and depth that a scheme tiles."""
        pixels = typical(self.rows) * self.pixels
        if self.has_planar_result:
            return self.columns, pixels, self.depth
        return pixels, self.columns, self.depth

    @property
    def repeats(self) -> int:
        """How often those loops run."""
        return typical(self.batch) * self.groups * self.phases * self.taps

    @property
    def tensors(self) -> Tensors:
        pixels, taps = prod(w.inputs for w in self.windows), [w.taps for w in self.windows]
        weights = (self.batch, self.groups, *taps, self.depth, self.columns)
        return {
            "image": ((self.batch, self.rows, pixels, self.groups, self.depth), self.element),
            "weights": (weights, stored_type(self.weights)),
        }

    @property
    def element(self) -> ElementType:
        return stored_type(self.input)

    @model_validator(mode="after")
    def _check(self) -> Self:
        outputs, channels = [window.outputs for window in self.windows], self.groups * self.columns
        *rows, columns = [channels, *outputs] if self.has_planar_result else [*outputs, channels]
        _check_epilogue(self.epilogue, (self.batch, self.rows, *rows), columns)
        _check_fill(self.epilogue, self.fill, self.element)
        floats, plain = self.input == "f32", self.weights == "f32"
        rules = (
            floats == (self.weights not in ("i8", "u8")),
            self.constant_weights or plain or not floats,
            not self.constant_weights or (isinstance(self.batch, int) and self.weights != "u8"),
            not self.planar or floats,
            not self.has_planar_result or (plain and self.batch == 1 and self.fill is None),
            not self.has_planar_result or suits_grouped_planes(self.windows, self.depth),
            all(w.outputs % w.spacing == 0 for w in self.windows),
            self.phases == 1 or (floats and self.constant_weights),
            self.weights != "u4" or (self.repeats == 1 and self.weight_block % 2 == 0),
            self.depth % self.weight_block == 0,
            not self.small_weights or (self.weights == "i8" and self.constant_weights),
            not self.rounded_run or (self.weights == "u4" and not self.windows),
            self.weight_block % (self.rounded_run or 1) == 0,
        )
        if not all(rules):
            raise ValueError("no kernel multiplies operands of these types and layouts")
        return self


def suits_planes(windows: Sequence[Window]) -> bool:
    """Whether vectors can run along the lines of one channel, which is copied whole."""
    return (
        len(windows) == 2
        and windows[1].stride == 1
        and windows[1].outputs >= _LEAST_PLANE_WIDTH
        and prod(window.taps for window in windows) <= MAX_UNROLLED_TAPS
        and prod(w.reach + w.padding + w.inputs for w in windows) <= _MOST_PLANE_PIXELS
    )


def suits_grouped_planes(windows: Sequence[Window], depth: int) -> bool:
    """Whether vectors can run along all pixels of a group's channels, which are copied whole."""
    return (
        len(windows) == 2
        and all(window.stride == window.spacing == 1 for window in windows)
        and windows[1].padded <= 2 * windows[1].outputs
        and depth * prod(window.padded for window in windows) <= _MOST_GROUP_PIXELS
    )


class Channelwise(Value):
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
    def program(self) -> FusedProgram:
        return self.epilogue

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The pixels, channels and taps that a scheme tiles."""
        down, across = self.windows
        pixels = typical(self.images) * down.outputs * across.outputs
        return pixels, self.channels, down.taps * across.taps

    @property
    def repeats(self) -> int:
        return 1

    @property
    def tensors(self) -> Tensors:
        pixels = prod(window.inputs for window in self.windows)
        found: Tensors = {"image": ((self.images, pixels, self.channels), self.element)}
        if self.operation == "weighted":
            found["weights"] = ((self.sizes[2], self.channels), self.sum_type)
        return found

    @property
    def element(self) -> ElementType:
        return stored_type(self.input)

    @property
    def sum_type(self) -> ElementType:
        return "f32" if self.input == "f32" else "i32"

    @model_validator(mode="after")
    def _check(self) -> Self:
        pixels = [window.outputs for window in self.windows]
        *rows, columns = [self.channels, *pixels] if self.planar else [*pixels, self.channels]
        _check_epilogue(self.epilogue, (self.images, *rows), columns)
        floats = (self.operation, self.input, self.fill) == ("weighted", "f32", None)
        if self.planar and not (floats and suits_planes(self.windows)):
            raise ValueError("no kernel computes this window over a channels-first image")
        _check_fill(self.epilogue, self.fill, self.element)
        if any(window.spacing > 1 for window in self.windows):
            raise ValueError("no kernel computes a transposed depthwise convolution")
        return self


class Attention(Value):
    """softmax(scores(queries x keys)) x values, in f32.

    The layouts number the loops thus: those of `heads`, query, key, depth, value depth.
    """

    family: Literal["attention"] = "attention"
    heads: tuple[Extent, ...] = Field(max_length=4, description="The batch and the heads.")
    queries: Extent
    keys: Extent
    depth: Count
    value_depth: Count
    query_layout: Layout
    key_layout: Layout
    value_layout: Layout
    scores: FusedProgram = Field(description="Scale and mask, over the heads, keys and queries.")
    masked_rows_are_zero: bool = Field(
        default=False, description="Whether a query with every key masked gives 0, and not NaN."
    )
    epilogue: FusedProgram = Field(description="Its rows are in the order of the queries' layout.")

    @property
    def name(self) -> str:
        return "attention"

    @property
    def program(self) -> FusedProgram:
        return self.epilogue

    @property
    def loops(self) -> tuple[Extent, ...]:
        return (*self.heads, self.queries, self.keys, self.depth, self.value_depth)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The keys, queries and depth of both products, which a scheme tiles."""
        return typical(self.keys), typical(self.queries), self.depth + self.value_depth

    @property
    def repeats(self) -> int:
        return typical(*self.heads)

    @property
    def layouts(self) -> dict[str, tuple[int, ...]]:
        return {"queries": self.query_layout, "keys": self.key_layout, "values": self.value_layout}

    @property
    def tensors(self) -> Tensors:
        return {name: (tuple(self.loops[i] for i in x), "f32") for name, x in self.layouts.items()}

    @property
    def element(self) -> ElementType:
        return "f32"

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_epilogue(self.epilogue, (*self.heads, self.queries), self.value_depth)
        query, key, depth, value_depth = range(len(self.heads), len(self.heads) + 4)
        wanted = {"queries": {query, depth}, "keys": {key, depth}, "values": {key, value_depth}}
        for name, layout in self.layouts.items():
            longer = {loop for loop in wanted[name] if self.loops[loop] != 1}
            longer |= set(range(query)) if name == "queries" else set[int]()
            allowed = wanted[name] | set(range(query))
            if len(set(layout)) < len(layout) or not longer <= set(layout) <= allowed:
                raise ValueError(f"the layout of the {name} names the wrong loops")
        if self.query_layout[-1:] != (depth,):
            raise ValueError("the queries must have their depth innermost")
        if self.scores.loops != (*self.heads, self.keys, self.queries):
            raise ValueError("the scores' loops are the heads, the keys and the queries")
        return self


class Rows(Value):
    """Elementwise steps and reductions along rows: a norm, a softmax or a quantization."""

    family: Literal["rows"] = "rows"
    program: FusedProgram

    @property
    def name(self) -> str:
        steps = self.program
        if steps.has("exp-nonpositive"):
            return "softmax"
        if not steps.is_vector(steps.results[0]):
            return "row reduction"
        if steps.has("lookup"):
            return "resize"
        if steps.has("sum"):
            return "norm"
        return "quantization" if steps.has("math.roundeven") else "elementwise"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(*self.program.loops[:-1]), typical(self.program.loops[-1]), 1

    @property
    def repeats(self) -> int:
        return 1

    @property
    def tensors(self) -> Tensors:
        return {}

    @property
    def element(self) -> ElementType:
        return self.program.steps[self.program.results[0]].type


Kernel = Annotated[Matmul | Channelwise | Attention | Rows, Field(discriminator="family")]


def types_text(kernel: Kernel) -> str:
    """That of the inputs, and of weights that are stored in another."""
    if isinstance(kernel, Matmul) and kernel.weights in NARROW_WEIGHTS:
        return f"{'i8' if kernel.rounded_run else 'f32'}x{kernel.weights}"
    return kernel.element


def run_time_sizes(kernel: Kernel) -> list[RunTimeSize]:
    own = [size for extents, _ in kernel.tensors.values() for size in extents]
    programs = programs_of(kernel).values()
    fused = [size for x in programs for size in (*x.loops, *(y.elements for y in x.operands))]
    return list(dict.fromkeys(x for x in (*own, *fused) if isinstance(x, RunTimeSize)))


def programs_of(kernel: Kernel) -> dict[str, FusedProgram]:
    """By the name with which their operands' names begin."""
    scores = {"scores": kernel.scores} if isinstance(kernel, Attention) else {}
    return scores | {"fused": kernel.program}


def memory_bytes(kernel: Kernel) -> int:
    """The least that a kernel must load and store."""
    own = sum(typical(*extents) * width(element) for extents, element in kernel.tensors.values())
    return own + kernel.program.memory_bytes
