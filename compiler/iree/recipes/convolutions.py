"""Moves convolutions and pools to channels-last."""

from ..builder import MlirValue
from ..mlir import IrValue, integers, made_by
from .rewriting import MatchedOp, comes_from_constants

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


def convolution(match: MatchedOp) -> MlirValue | None:
    """IREE fuses an argument's transpose into the convolution, and then cannot vectorize that."""
    op, build = match.op, match.build
    if op.name not in _CONVOLUTIONS or {x.element for x in match.operands} != {"f32"}:
        return None
    is_constant = comes_from_constants(op.operands[1])
    if is_constant and not _is_argument(op.operands[0]):
        return None
    (channels_first, filter_order), (image, weights, init) = _CONVOLUTIONS[op.name], match.operands
    image = build.barrier(build.transpose(image, _TO_NHWC) if channels_first else image)
    weights = build.transpose(weights, filter_order) if filter_order else weights
    shape = tuple(init.shape[axis] for axis in _TO_NHWC) if channels_first else init.shape
    steps = [integers(op, name) or (1, 1) for name in ("strides", "dilations")]
    operands = [image, weights if is_constant else build.barrier(weights)]
    result = build.named(
        f"linalg.conv_2d_nhwc_hwcf {_window(*steps)}", operands, build.zeros(shape, "f32")
    )
    result = build.transpose(result, _TO_NCHW) if channels_first else result
    return build.elementwise([result, init], "f32", "%y = arith.addf %x0, %x1 : f32")


def per_channel(match: MatchedOp) -> MlirValue | None:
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
