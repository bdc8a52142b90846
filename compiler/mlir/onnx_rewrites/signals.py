"""Operators on signals that IREE does not lower."""

import numpy as np

from .expansion import Expansion, Rule

# The weights grow with the square of a frame's length.
_LONGEST_FRAME = 4096


def _stft(e: Expansion) -> list[str] | None:
    """A convolution, for a real signal with a constant step and window."""
    signal, *settings = e.inputs(4)
    step, window, length = (e.graph.constant(name) for name in settings)
    if window is None and length is not None and not settings[1]:
        window = np.ones(length.item())
    if step is None or window is None or len(window) > _LONGEST_FRAME:
        return None
    if e.shape(signal)[2:] not in ([], [1]):
        return None
    taps = np.diag(window.astype(np.float64))
    spectra = np.fft.rfft(taps) if e.attributes.get("onesided", 1) else np.fft.fft(taps)
    filters = np.stack([spectra.real, spectra.imag], axis=-1).reshape(len(window), 1, -1).T
    rows = e.op("Reshape", signal, [0, 1, -1])
    frames = e.op("Conv", rows, filters.astype(e.dtype(signal)), strides=[step.item()])
    by_frame = e.op("Transpose", frames, perm=[0, 2, 1])
    return [e.op("Reshape", by_frame, [0, 0, spectra.shape[1], 2])]


def _resize(e: Expansion) -> list[str] | None:
    """IREE interpolates only images, so a signal becomes an image of one row."""
    x, _, scales, sizes = e.inputs(4)
    crops = e.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if e.attributes.get("mode") != "linear" or len(e.shape(x)) != 3:
        return None
    if crops or "axes" in e.attributes:
        return None
    vector, one = (sizes, np.ones(1, np.int64)) if sizes else (scales, np.ones(1, np.float32))
    with_row = e.op("Concat", e.sliced(vector, 0, 2), one, e.sliced(vector, 2, 3), axis=0)
    targets = (None, with_row) if sizes else (with_row,)
    image = e.op("Resize", e.op("Unsqueeze", x, [2]), None, *targets, **e.attributes)
    return [e.op("Squeeze", image, [2])]


def _depthwise_transposed(e: Expansion) -> list[str] | None:
    """A plain convolution with the filter reversed, over the signal with zeros put between."""
    x, weights, bias = e.inputs(3)
    filters, group = e.graph.constant(weights), e.attributes.get("group", 1)
    if filters is None or group == 1 or filters.shape[:-1] != (group, 1):
        return None
    if "output_shape" in e.attributes or e.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    [stride], [dilation] = (e.attributes.get(name, [1]) for name in ("strides", "dilations"))
    [before, after], [extra] = (
        e.attributes.get("pads", [0, 0]),
        e.attributes.get("output_padding", [0]),
    )
    reach = dilation * (filters.shape[-1] - 1)
    # The last sample is followed by stride - 1 zeros already.
    pads = [reach - before, reach - after + extra - (stride - 1)]
    if min(pads) < 0:
        return None
    spread = e.op("Pad", e.op("Unsqueeze", x, [3]), [0] * 7 + [stride - 1])
    row = e.op("Reshape", spread, [0, 0, 1, -1])
    window = {"group": group, "dilations": [1, dilation], "pads": [0, pads[0], 0, pads[1]]}
    return [e.op("Squeeze", e.op("Conv", row, filters[:, :, None, ::-1], bias, **window), [2])]


def _reflecting_pad(e: Expansion) -> list[str] | None:
    """IREE cannot mirror the ends of a signal whose length is dynamic."""
    x, pads, _, axes = e.inputs(4)
    if e.attributes.get("mode") != "reflect" or axes or e.shape(x)[-1] is not None:
        return None
    counts, last = e.constant(pads).reshape(2, -1), len(e.shape(x)) - 1
    if counts[:, :last].any() or counts.min() < 0:
        return None
    ends = list(range(counts[0, last], 0, -1)), [-2 - i for i in range(counts[1, last])]
    before, after = ([e.op("Gather", x, end, axis=last)] if end else [] for end in ends)
    return [e.op("Concat", *before, x, *after, axis=last)]


RULES: dict[str, Rule] = {
    "Pad": _reflecting_pad,
    "STFT": _stft,
    "Resize": _resize,
    "ConvTranspose": _depthwise_transposed,
}
