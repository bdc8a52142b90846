"""Moves convolutions and pools to channels-last, and picks a way to compute each convolution."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from ..builder import Builder, Tensor
from ..mlir import IrValue, integers, made_by
from .rewriting import Match, Rule, comes_from_constants
from .weights import panelled_product

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
# For each op, whether it is channels-first, and what takes its filter to height, width, in, out.
_CONVOLUTIONS = {
    "linalg.conv_2d_nchw_fchw": (True, (2, 3, 1, 0)),
    "linalg.conv_2d_nhwc_fhwc": (False, (1, 2, 3, 0)),
    "linalg.conv_2d_nhwc_hwcf": (False, None),
}
_REARRANGING = (
    "linalg.transpose",
    "linalg.pack",
    "tensor.collapse_shape",
    "tensor.expand_shape",
    "tensor.cast",
)
_PER_CHANNEL = {
    "linalg.pooling_nchw_max": "linalg.pooling_nhwc_max",
    "linalg.pooling_nchw_sum": "linalg.pooling_nhwc_sum",
    "linalg.depthwise_conv_2d_nchw_chw": "linalg.depthwise_conv_2d_nhwc_hwc",
}


@dataclass(frozen=True)
class Convolution:
    """A convolution of an NHWC image with an HWCF filter, starting from zero."""

    build: Builder
    image: Tensor
    filter: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    constant_filter: bool
    image_is_argument: bool
    panel: int


Method = Callable[[Convolution], Tensor | None]


def convolution_rule(*methods: Method) -> Rule:
    """A rule that computes each f32 convolution by the first method that takes it."""

    def rule(match: Match) -> Tensor | None:
        if match.op.name not in _CONVOLUTIONS or {x.element for x in match.operands} != {"f32"}:
            return None
        channels_first, filter_order = _CONVOLUTIONS[match.op.name]
        build, (image, kernel, init) = match.build, match.operands
        convolution = Convolution(
            build,
            build.transpose(image, _TO_NHWC) if channels_first else image,
            build.transpose(kernel, filter_order) if filter_order else kernel,
            tuple(init.shape[axis] for axis in _TO_NHWC) if channels_first else init.shape,
            integers(match.op, "strides") or (1, 1),
            integers(match.op, "dilations") or (1, 1),
            comes_from_constants(match.op.operands[1]),
            _is_argument(match.op.operands[0]),
            match.panel,
        )
        result = next(filter(None, (method(convolution) for method in methods)), None)
        if result is None:
            return None
        result = build.transpose(result, _TO_NCHW) if channels_first else result
        return build.elementwise([result, init], "f32", "%y = arith.addf %x0, %x1 : f32")

    return rule


def direct(c: Convolution) -> Tensor | None:
    """IREE fuses an argument's transpose into the convolution, and then cannot vectorize that."""
    if c.constant_filter and not c.image_is_argument:
        return None
    build, op = c.build, f"linalg.conv_2d_nhwc_hwcf {_window(c.strides, c.dilations)}"
    kernel = c.filter if c.constant_filter else build.barrier(c.filter)
    return build.named(op, [build.barrier(c.image), kernel], build.zeros(c.shape, "f32"))


def pointwise(c: Convolution) -> Tensor | None:
    """A 1x1 convolution is a matmul of pixels and channels."""
    if c.filter.shape[:2] != (1, 1) or not c.constant_filter or c.shape[3] % c.panel:
        return None
    pixels = c.build.slice(c.image, [*c.shape[:3], c.image.shape[3]], steps=[1, *c.strides, 1])
    weights, zeros = c.build.merge(c.filter, 3, 1), c.build.zeros(c.shape, "f32")
    return panelled_product(c.build, pixels, weights, zeros, c.panel, [], ["b", "h", "w"])


def unfolded(c: Convolution) -> Tensor | None:
    """A matmul of patches and panels, where the filter outweighs the patches."""
    *window, channels, features = c.filter.shape
    # Few channels are copied one by one, which pays only where each pixel is copied once.
    cheap = channels >= c.panel or tuple(window) == c.strides
    if not (cheap and c.constant_filter) or features % c.panel or prod(c.shape[:3]) > features:
        return None
    build, (down, across) = c.build, zip(c.strides, c.dilations, strict=True)
    places = [
        f"affine.apply affine_map<(d0, d1) -> (d0 * {step} + d1 * {gap})>"
        for step, gap in (down, across)
    ]
    body = [
        *(f"%i{loop} = linalg.index {loop} : index" for loop in range(6)),
        f"%row = {places[0]}(%i1, %i3)",
        f"%column = {places[1]}(%i2, %i4)",
        f"%y = tensor.extract {c.image.name}[%i0, %row, %column, %i5] : {c.image.type}",
    ]
    loops = ["b", "h", "w", "i", "j", "c"]
    patches = build.generic(
        loops, [], (build.empty([*c.shape[:3], *window, channels], "f32"), loops), "\n".join(body)
    )
    rows, zeros = (
        build.merge(build.barrier(patches), 3, 3),
        build.zeros([prod(c.shape[:3]), features], "f32"),
    )
    product = panelled_product(build, rows, build.merge(c.filter, 3, 1), zeros, c.panel, [], ["m"])
    return build.split(product, c.shape[:3], [features])


def per_channel(match: Match) -> Tensor | None:
    """Pools and depthwise convolutions follow, so that no transposes remain between layers."""
    if match.op.name not in _PER_CHANNEL:
        return None
    build, (image, window, init) = match.build, match.operands
    window = build.transpose(window, (1, 2, 0)) if len(window.shape) == 3 else window
    steps = [integers(match.op, name) or (1, 1) for name in ("strides", "dilations")]
    op = f"{_PER_CHANNEL[match.op.name]} {_window(*steps)}"
    inputs = [build.transpose(image, _TO_NHWC), window]
    return build.transpose(build.named(op, inputs, build.transpose(init, _TO_NHWC)), _TO_NCHW)


def _window(strides: tuple[int, ...], dilations: tuple[int, ...]) -> str:
    step, gap = (f"dense<{list(pair)}> : tensor<2xi64>" for pair in (strides, dilations))
    return f"{{strides = {step}, dilations = {gap}}}"


def _is_argument(value: IrValue) -> bool:
    while op := made_by(value, *_REARRANGING):
        value = op.operands[0]
    return made_by(value, "hal.tensor.import") is not None
