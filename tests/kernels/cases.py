"""Kernels with run-time sizes, each with inputs and NumPy's result for any sizes."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tests.kernels.guarded import run_guarded
from tiletune.compiler.iree.executables import packed
from tiletune.compiler.kernels.families import family_of
from tiletune.compiler.kernels.ranking import violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.models.kernels.attention import Attention
from tiletune.models.kernels.channelwise import Channelwise
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.kernels.program import FusedOperand, FusedProgram, FusedStep, RunTimeSize
from tiletune.models.kernels.windows import Window

DTYPES = {"f32": np.float32, "i8": np.int8, "u8": np.uint8}
ZERO_POINT = 7


def size(number, typical):
    return RunTimeSize(argument=number, typical=typical)


def values(random, shape, kind="f32"):
    if kind == "f32":
        return random.standard_normal(shape, np.float32)
    return random.integers(0, 256, shape, np.uint8).view(DTYPES[kind])


def epilogue(loops, kind, *layouts, centred=False):
    """Adds an operand of each layout to the sums. Its first step is the padding of bytes.

    If `centred`, the inputs count from their zero point.
    """
    steps = [FusedStep(op="literal", type="i8", number=ZERO_POINT), FusedStep(op="sums", type=kind)]
    if centred:
        steps += [
            FusedStep(op="column-sums", type="i32"),
            FusedStep(op="literal", type="i32", number=-ZERO_POINT),
            FusedStep(op="arith.muli", type="i32", args=(2, 3)),
            FusedStep(op="arith.addi", type="i32", args=(1, 4)),
        ]
    add = "arith.addf" if kind == "f32" else "arith.addi"
    for number in range(len(layouts)):
        steps.append(FusedStep(op="read", type=kind, number=number))
        steps.append(FusedStep(op=add, type=kind, args=(len(steps) - 2, len(steps) - 1)))
    operands = [FusedOperand(type=kind, layout=tuple(layout)) for layout in layouts]
    return FusedProgram(loops=loops, operands=operands, steps=steps, results=[len(steps) - 1])


def with_operands(random, program, arrays, sums):
    """Adds those operands to the arrays, and returns the result."""
    for number, operand in enumerate(program.operands):
        shape = [n if loop in operand.layout else 1 for loop, n in enumerate(sums.shape)]
        added = (9 * values(random, shape)).astype("f4" if operand.type == "f32" else "i4")
        arrays[f"fused{number}"], sums = added, sums + added
    return sums


@dataclass(frozen=True)
class Slide:
    """One axis of a filter. Padding is before and after, or `same` as ONNX's SAME_UPPER."""

    taps: int
    padding: tuple[int, int] | str = (0, 0)
    stride: int = 1
    dilation: int = 1
    spacing: int = 1

    def sizes(self, inputs):
        """The inputs, the outputs and the padding before them."""
        span = (self.taps - 1) * self.dilation + 1
        if self.padding == "same":
            outputs = -(-inputs // self.stride)
            return inputs, outputs, max((outputs - 1) * self.stride + span - inputs, 0) // 2
        length = (inputs - 1) * self.spacing + 1 + sum(self.padding)
        return inputs, max((length - span) // self.stride + 1, 0), self.padding[0]

    def window(self, axis, side, is_fixed):
        found = self.sizes(side)
        varying = [size(1 + 3 * axis + i, max(n, 1)) for i, n in enumerate(found)]
        inputs, outputs, padding = found if is_fixed else varying
        return Window(
            inputs=inputs,
            outputs=outputs,
            padding=padding if self.padding == "same" else found[2],
            stays_inside=self.padding == (0, 0) and not is_fixed,
            **{name: getattr(self, name) for name in ("taps", "stride", "dilation", "spacing")},
        )

    def gathered(self, image, axis, tap, fill):
        """What one tap meets, for every output."""
        inputs, outputs, padding = self.sizes(image.shape[axis])
        index, gap = divmod(
            np.arange(outputs) * self.stride + tap * self.dilation - padding, self.spacing
        )
        widths = [(0, int(i == axis)) for i in range(image.ndim)]
        inside = (gap == 0) & (index >= 0) & (index < inputs)
        return np.pad(image, widths, constant_values=fill).take(
            np.where(inside, index, inputs), axis
        )


class Sliding:
    """A convolution; with an `operation`, a window over each channel alone."""

    def __init__(self, slides, depth, columns=1, variant="direct", side=20, fixed=False, **fields):
        self.slides, self.variant, self.side, self.fixed = slides, variant, side, fixed
        self.kind = fields.get("input", "f32")
        self.groups = depth if "operation" in fields else fields.get("groups", 1)
        self.depth, self.columns = 1 if "operation" in fields else depth, columns
        self.centred = self.kind != "f32" and "operation" not in fields
        windows = [slide.window(i, side, fixed) for i, slide in enumerate(slides)]
        images = fields.pop("images", size(0, 2))
        loops = [images, *(window.outputs for window in windows), self.groups * columns]
        layouts = range(len(loops)), (0, len(loops) - 1)
        fields |= {
            "windows": windows,
            "epilogue": epilogue(
                loops, "f32" if self.kind == "f32" else "i32", *layouts, centred=self.centred
            ),
            "fill": None if self.kind == "f32" else 0,
        }
        self.images = images if isinstance(images, int) else None
        if "operation" in fields:
            self.kernel = Channelwise(images=images, channels=depth, **fields)
        else:
            weights = "f32" if self.kind == "f32" else "i8"
            self.kernel = Matmul(
                rows=images, depth=depth, columns=columns, weights=weights, **fields
            )

    def call(self, random, images, *sides, image=None):
        sides = [self.side if self.fixed else n for n in sides[-len(self.slides) :]]
        images, taps = self.images or images, [slide.taps for slide in self.slides]
        shape = (images, *sides, self.groups, self.depth)
        image = values(random, shape, self.kind) if image is None else image.reshape(shape)
        weights = values(
            random,
            (self.groups, *taps, self.depth, self.columns),
            "f32" if self.kind == "f32" else "i8",
        )
        operation = getattr(self.kernel, "operation", "weighted")
        terms = []
        for tap in product(*map(range, taps)):
            met = image.astype(float)
            for axis, (slide, k) in enumerate(zip(self.slides, tap, strict=True), 1):
                met = slide.gathered(met, axis, k, 0 if self.kind == "f32" else ZERO_POINT)
            factors = (
                weights[(slice(None), *tap)]
                if operation == "weighted"
                else np.ones((self.groups, 1, 1))
            )
            terms.append(np.einsum("...gd,gdc->...gc", met - ZERO_POINT * self.centred, factors))
        sums = np.max(terms, 0) if operation == "max" else np.sum(terms, 0)
        if isinstance(self.kernel, Channelwise):
            weights = np.moveaxis(weights, 0, -1).astype("f4" if self.kind == "f32" else "i4")
        arrays = {
            "image": np.moveaxis(image, -1, 1) if self.kernel.planar else image,
            "weights": weights,
        }
        sums = sums.reshape(*sums.shape[:-2], self.groups * self.columns)
        sizes = [
            n for slide, side in zip(self.slides, sides, strict=True) for n in slide.sizes(side)
        ]
        return [images, *sizes], arrays, with_operands(random, self.kernel.epilogue, arrays, sums)


class Product:
    """Of computed matrices. A size that is not given varies."""

    variant = "direct"

    def __init__(self, **fixed):
        typical = {"batch": 2, "rows": 20, "columns": 40, "depth": 30}
        self.extents = {name: size(i, n) for i, (name, n) in enumerate(typical.items())} | fixed
        program = epilogue(list(self.extents.values())[:3], "f32", (0, 1, 2), (0, 2))
        self.kernel = Matmul(constant_weights=False, epilogue=program, **self.extents)

    def call(self, random, *sizes):
        pairs = zip(self.extents.values(), sizes, strict=True)
        batch, rows, columns, depth = (x if isinstance(x, int) else n for x, n in pairs)
        a, b = values(random, (batch, rows, depth)), values(random, (batch, depth, columns))
        arrays = {"image": a, "weights": b}
        return (
            sizes,
            arrays,
            with_operands(random, self.kernel.epilogue, arrays, a.astype(float) @ b),
        )


class Attending:
    variant = "direct"

    def __init__(self):
        heads, queries, keys = size(0, 2), size(1, 20), size(2, 20)
        self.kernel = Attention(
            heads=[heads],
            queries=queries,
            keys=keys,
            depth=5,
            value_depth=9,
            query_layout=(0, 1, 3),
            key_layout=(0, 2, 3),
            value_layout=(0, 2, 4),
            scores=epilogue([heads, keys, queries], "f32"),
            epilogue=epilogue([heads, queries, 9], "f32"),
        )

    def call(self, random, heads, queries, keys):
        q, k, v = (values(random, (heads, *x)) for x in ((queries, 5), (keys, 5), (keys, 9)))
        weights = np.exp(q.astype(float) @ k.swapaxes(1, 2))
        result = weights / weights.sum(-1, keepdims=True) @ v
        return [heads, queries, keys], {"queries": q, "keys": k, "values": v}, result


def assert_close(pairs, backend, calls):
    """Each call has sizes, arrays and the expected result for each kernel."""
    for call, results in zip(calls, results_of(pairs, backend, calls), strict=True):
        for (kernel, scheme), (sizes, _, expected), got in zip(pairs, call, results, strict=True):
            allowed = 3e-5 * np.abs(expected).max(initial=0) * (got.dtype.kind == "f")
            about = f"{kernel.text} at {sizes} under {scheme}"
            np.testing.assert_allclose(got, expected, 0, allowed, err_msg=about)


def with_schemes(cases, processor, random):
    """Each kernel with any candidate of its case's variant, shared by two workgroups."""
    pairs = []
    for case in cases:
        family, of_variant = family_of(case.kernel), (case.kernel, case.variant)
        tiles = family.tiles(*of_variant, processor)
        tile = tiles[random.integers(len(tiles))]
        blocks = family.blocks(*of_variant, tile, processor)
        scheme = unshared_scheme(case.variant, tile, blocks[random.integers(len(blocks))])
        scheme = scheme.model_copy(update={"workgroups": 2})
        assert not violation(case.kernel, scheme, processor)
        pairs.append((case.kernel, scheme))
    return pairs


def results_of(pairs, backend, calls):
    """Each call has sizes and arrays for each kernel, and gets each kernel's result."""

    def ready(kernel, scheme, sizes, arrays, *_):
        return sizes, packed(arrays, kernel, scheme, backend.processor)

    calls = [[ready(*pair, *own) for pair, own in zip(pairs, x, strict=True)] for x in calls]
    return [[result for [result] in found] for found in run_guarded(pairs, backend, calls)]
